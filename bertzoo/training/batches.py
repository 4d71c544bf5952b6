"""What `fit` needs of its data, be that labelled examples or a corpus."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bertzoo.text.inputs import check_count

Batch = tuple[dict[str, np.ndarray], Any, Any]  # inputs, targets and weights


@dataclass(frozen=True)
class Batching:
    size: int  # over all replicas
    accumulate: int = 1
    shuffle: bool = True
    seed: int = 0
    replicas: int = 1

    def __post_init__(self) -> None:
        check_count("batch_size", self.size)
        check_count("seed", self.seed, least=0)

    def batches_for(self, count: float) -> int:
        """How many batches, in whole updates, hold this many examples."""
        return self.accumulate * math.ceil(count / (self.size * self.accumulate))


class Batches:
    """The batch for every step of a run, as a pure function of the seed and the step.

    So a run can resume anywhere, and Keras may fetch batches ahead or to probe them.
    """

    batching: Batching
    per_epoch: int
    tokens_per_batch: float  # on average
    is_divisible = False  # whether the parts of a batch add up to the same gradient
    longest = 0  # tokens in a sequence, if it is divisible
    description: str
    digest: str  # changes when the data does

    def plan(self, count: int) -> None:
        """Choose the shapes for a run of `count` batches."""

    def share(self, step: int, replica: int) -> Batch:
        """One replica's part of a step's batch. All parts of a batch have one shape."""
        raise NotImplementedError


class Data(NamedTuple):
    """Data as `fit` and `evaluate` were given it."""

    x: Any
    y: Any = None
    sample_weight: Any = None
    steps: int | None = None  # the most batches to use
    batch_size: int | None = None
    holdout_seed: int | None = 0  # None for a run that was stored in format 1


# Parts of (targets, logits, weights) for the compiled loss and metrics, and any other scores.
Evaluation = tuple[Iterable[Any], dict[str, float]]
