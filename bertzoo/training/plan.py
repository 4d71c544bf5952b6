"""What `fit` chooses from the size of the data, where the user has not said."""

import math
from typing import NamedTuple

PAPER_EPOCHS, PAPER_BATCH_SIZE = 3, 32
# Fine-tuning needs about 200 updates, however few the examples are.
_EXAMPLES_TO_SEE = 200 * PAPER_BATCH_SIZE
_EXAMPLES_FOR_A_LABEL = 200  # from which a random head finds it in the paper's three epochs
FEW_FOR_A_LABEL = 30  # under which each further example counts
_TOKENS_IN_EXAMPLE = 128  # a longer example teaches as much as several
_TOKENS_IN_BATCH = PAPER_BATCH_SIZE * 512


class Plan(NamedTuple):
    epochs: int = PAPER_EPOCHS
    batch_size: int = PAPER_BATCH_SIZE
    is_small: bool = False  # then the learning rate is higher, and a new head starts from the data


def is_small(examples: int, labels: int) -> bool:
    """Whether the paper's recipe would have too few updates, in all or for each label."""
    return examples < max(_EXAMPLES_TO_SEE / PAPER_EPOCHS, _EXAMPLES_FOR_A_LABEL * labels)


def probed_examples(labels: int) -> int:
    """How many are enough to start a head from."""
    return min(max(512, 50 * labels), 20_000)


def spare_share(examples: int, labels: int) -> float:
    """The share to hold out for calibration: a tenth, up to 500, where it is hardly missed."""
    return min(0.1, 500 / examples) if examples >= max(1000, 50 * labels) else 0


def plan_for(examples: int, tokens: int, labels: int, from_embedder: bool) -> Plan:
    """A sentence embedder starts near its best, and gains nothing after ten epochs."""
    epochs = math.ceil(_EXAMPLES_TO_SEE / max(examples, tokens / _TOKENS_IN_EXAMPLE))
    size = PAPER_BATCH_SIZE
    while size > 1 and size * tokens / examples > _TOKENS_IN_BATCH:
        size //= 2
    epochs = min(max(epochs, PAPER_EPOCHS), 10 if from_embedder else 20)
    return Plan(epochs, size, is_small(examples, labels))
