"""Labelled examples, and the packed batch of them for each step."""

import functools
import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bertzoo.backends import hardware
from bertzoo.text.dealing import deal
from bertzoo.text.packing import Lengths, pack
from bertzoo.text.sequences import Sequences
from bertzoo.text.shapes import place_step, plan_training, shape_for
from bertzoo.training.batches import Batch, Batches, Batching


@dataclass(frozen=True)
class Examples:
    """Tokenised inputs, with a target and a weight for each example or, if `per_token`, token."""

    sequences: Sequences
    targets: np.ndarray
    weights: np.ndarray
    per_token: bool = False  # then a token without a target weighs 0
    group: int | None = None  # sequences an example, if several; absent ones have length 0
    extra_inputs: dict[str, np.ndarray] = field(default_factory=dict)  # laid out like the targets
    reference: Any = None  # whatever else the task's metrics need

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """(examples, sequences an example)"""
        return self.sequences.lengths.reshape(-1, self.group or 1)

    @property
    def digest(self) -> str:
        digest, sequences = hashlib.sha256(), self.sequences
        for array in (sequences.token_ids, sequences.lengths, self.targets, self.weights):
            digest.update(array.astype(np.float32).tobytes())
        digest.update(b"".join(array.tobytes() for array in sequences.extras.values()))
        return digest.hexdigest()

    def sequences_of(self, members: np.ndarray) -> np.ndarray:
        size = self.lengths.shape[1]
        return (members[:, None] * size + np.arange(size)).ravel()


class ExampleBatches(Batches):
    def __init__(self, examples: Examples, batching: Batching, column_cost: int = 0) -> None:
        self.examples, self.batching, self.column_cost = examples, batching, column_cost
        self.per_epoch = batching.batches_for(len(examples))
        self.members = functools.lru_cache(maxsize=2)(self._deal_epoch)
        self.slots = math.ceil(max(map(len, self.members(0))) / batching.replicas)
        self.description = f"{len(examples):,} examples"
        self.tokens_per_batch = int(examples.lengths.sum()) / self.per_epoch
        self.digest, self.longest = examples.digest, int(examples.lengths.max())
        self.is_divisible = batching.replicas == 1  # each replica needs its share of a batch

    def plan(self, count: int) -> None:
        epochs = count / self.per_epoch
        # Every epoch deals the same lengths, unless an example has several to make up its total.
        looked_at = min(math.ceil(epochs), 4) if self.examples.group else 1
        shares = [
            lengths
            for epoch in range(looked_at)
            for members in self.members(epoch)
            for lengths in self._lengths_by_replica(members)
        ]
        costs = hardware.tokens_per_compilation(), self.column_cost
        self.shapes = plan_training(shares, epochs / looked_at, *costs)

    def share(self, step: int, replica: int) -> Batch:
        (epoch, index), examples = divmod(step, self.per_epoch), self.examples
        replicas, everyone = self.batching.replicas, self.members(epoch)[index]
        shape = shape_for(self._lengths_by_replica(everyone), self.shapes)
        members = everyone[replica::replicas]
        chosen = examples.sequences_of(members)
        placement = place_step(examples.sequences.lengths[chosen], shape)._replace(members=chosen)
        arrays = examples.extra_inputs | {"targets": examples.targets, "weights": examples.weights}
        slots = self.slots * (examples.group or 1)
        inputs = pack(placement, examples.sequences, slots, **arrays if examples.per_token else {})
        if not examples.per_token:
            inputs |= {name: self._in_slots(array[members]) for name, array in arrays.items()}
        if examples.group:
            inputs["first_tokens"] = inputs["first_tokens"].reshape(self.slots, examples.group)
        targets, weights = inputs.pop("targets"), inputs.pop("weights")
        # Keras divides a loss by the size of its array, empty places too, and by the number of
        # replicas. Each scale undoes that.
        if examples.per_token:  # the mean over the targets of one update
            in_update = max(1, self._targets_in_update(epoch, index))
            scale = weights.size * self.batching.accumulate / in_update
        else:  # the mean over the epoch, so an example weighs the same in a smaller step
            scale = self.slots * self.per_epoch / len(examples)
        return inputs, targets, (weights * scale * replicas).astype(np.float32)

    def _lengths_by_replica(self, members: np.ndarray) -> list[Lengths]:
        lengths, replicas = self.examples.lengths[members], self.batching.replicas
        return [tuple(sorted(lengths[at::replicas].ravel().tolist())) for at in range(replicas)]

    def _targets_in_update(self, epoch: int, index: int) -> int:
        accumulate = self.batching.accumulate
        first = index - index % accumulate
        members = np.concatenate(self.members(epoch)[first : first + accumulate])
        tokens = self.examples.sequences.tokens_of(members)
        return int(np.count_nonzero(self.examples.weights[tokens]))

    def _deal_epoch(self, epoch: int) -> list[np.ndarray]:
        batching, accumulate = self.batching, self.batching.accumulate
        count, per_update = len(self.examples), batching.size * accumulate
        if batching.shuffle:
            rng = np.random.default_rng([batching.seed, epoch])
            updates = deal(self.examples.lengths.sum(axis=1), math.ceil(count / per_update), rng)
        else:
            updates = np.split(np.arange(count), range(per_update, count, per_update))
        return [members[part::accumulate] for members in updates for part in range(accumulate)]

    def _in_slots(self, values: np.ndarray) -> np.ndarray:
        slots = np.zeros((self.slots, *values.shape[1:]), values.dtype)
        slots[: len(values)] = values
        return slots
