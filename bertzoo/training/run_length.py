"""How long a run is, from the several ways that `fit` can be told."""

from dataclasses import dataclass

from bertzoo.text.inputs import check_count
from bertzoo.training.plan import PAPER_EPOCHS


@dataclass(frozen=True)
class RunLength:
    epochs: int | None
    steps: int | None  # updates, each of `accumulate` batches
    steps_per_epoch: int | None  # batches, as in Keras
    initial_epoch: int
    accumulate: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                check_count(name, value, least=0 if name == "initial_epoch" else 1)
        if self.epochs and self.steps:
            raise ValueError("Pass either `epochs` or `steps`, not both.")

    @property
    def most_batches(self) -> int | None:
        """The run's length in batches, where that does not depend on the data."""
        if self.steps:
            return self.steps * self.accumulate
        return self.steps_per_epoch and self.steps_per_epoch * (self.epochs or PAPER_EPOCHS)

    def in_batches(self, batches_in_data: int) -> tuple[int, int, int]:
        """The batches in an epoch, the first batch of the run, and the one after its last."""
        per_epoch = self.steps_per_epoch or batches_in_data
        first = per_epoch * self.initial_epoch
        last = self.most_batches or per_epoch * (self.epochs or PAPER_EPOCHS)
        if first >= last:
            raise ValueError(f"initial_epoch={self.initial_epoch} is past the end of the run.")
        return per_epoch, first, last
