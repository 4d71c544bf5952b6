"""The devices that Keras computes on, and data-parallel training on several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
from keras import ops

from bertzoo.backends import Tensor, for_this_backend


class Accelerator(NamedTuple):
    name: str
    has_bfloat16: bool


@dataclass(frozen=True)
class Replicas:
    """The copies of a model that train together, one a device."""

    count: int = 1
    process: int = 0  # this one's number. Process 0 writes and prints.
    processes: int = 1
    share_one_array: bool = False  # or each is called on a batch of its own

    @property
    def local(self) -> range:
        each = self.count // self.processes
        return range(self.process * each, (self.process + 1) * each)


class Distribution:
    def dataset(self, batches: keras.utils.PyDataset) -> Any:
        """`batches`, whose shapes vary, in a form that `keras.Model.fit` takes."""
        return batches

    def accelerators(self) -> Sequence[Accelerator]:
        """The GPUs or TPUs that Keras computes on: none if the user chose the CPU."""
        return []

    def cpu_was_chosen(self) -> bool:
        """Where there are no `accelerators`: whether that is the user's doing."""
        return False

    def distribute(self) -> None:
        """Have the models that are made from now on train on every device and process."""

    def replicas(self) -> Replicas:
        return Replicas()

    def prepare_to_fit(self, model: keras.Model, batch: Any) -> None:
        """Called once the model and its optimizer are built."""

    def replica_number(self) -> Any:
        """Within a training step, and only where replicas would draw the same dropout."""
        return 0

    def mean_over_replicas(self, x: Tensor) -> Tensor:
        """Within a training step."""
        return x

    def mean_gradients(self, gradients: list[Tensor]) -> list[Tensor]:
        """The replicas' mean, where the framework has not taken it before the optimizer runs."""
        return gradients

    def when(self, condition: Callable[[], Tensor], action: Callable[[], None]) -> None:
        """An `if` within a training step, on which all replicas agree."""
        ops.cond(condition(), action, lambda: None)

    def loss_divisor(self) -> int:
        """What Keras divides a replica's loss by, where the framework will add their gradients."""
        return 1

    def largest_over_processes(self, number: int) -> int:
        """Waits for all of them."""
        return number

    def measure(self, model: keras.Model, *batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and the metrics so far, on (targets, logits, weights) that all replicas have."""
        loss = model.compute_loss(None, *batch, training=False)
        return loss, model.compute_metrics(None, *batch)


distribution = for_this_backend(Distribution)
