"""The batches of BERT's pretraining: full rows of paired and masked text."""

import functools
import math
import random

import numpy as np

from bertzoo.text.documents import Documents
from bertzoo.text.masking import NOISE_KINDS, Masker
from bertzoo.text.packing import Placement, Shape, pack
from bertzoo.text.pairing import Example, Pairing
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.shuffling import Shuffle
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batch, Batches, Batching


class CorpusBatches(Batches):
    """An epoch's rows start at evenly spaced places in the corpus, taken in a random order.

    A row depends only on the seed, the epoch and its number. So a process makes just its own, and
    a run is the same on any number of devices.
    """

    def __init__(
        self,
        documents: Documents,
        tokenizer: Tokenizer,
        masker: Masker,
        nsp: bool,
        batching: Batching,
    ) -> None:
        self.documents, self.tokenizer, self.masker = documents, tokenizer, masker
        self.batching, width = batching, tokenizer.max_length
        self.pairing = Pairing(width, nsp, special_tokens=width - int(tokenizer.room(nsp)))
        tokens, special = documents.token_count, self.pairing.special_tokens
        self.per_epoch = batching.batches_for(
            (tokens + special * len(documents)) / (width - special)
        )
        self.description = f"{len(documents):,} documents of {tokens:,} tokens in all"
        self.digest = f"{documents.digest} {documents.first} {documents.last}"
        self.tokens_per_batch = batching.size * width
        self._epoch_plan = functools.lru_cache(maxsize=2)(self._plan_epoch)

    def share(self, step: int, replica: int) -> Batch:
        epoch, index = divmod(step, self.per_epoch)
        size, replicas = self.batching.size, self.batching.replicas
        numbers = range(index * size + replica, (index + 1) * size, replicas)
        shape = Shape(math.ceil(size / replicas), self.pairing.width)
        text, (order, shift) = self.documents.map(), self._epoch_plan(epoch)
        spacing = len(text.span) / (self.per_epoch * size)

        rows: list[list[Example]] = []
        noise = np.zeros((shape.rows, NOISE_KINDS * shape.width), "<u4")
        for row, number in enumerate(numbers):
            rng = random.Random((self.batching.seed << 96) + (epoch << 64) + number)
            position = text.span[min(int((order[number] + shift) * spacing), len(text.span) - 1)]
            rows.append(self.pairing.fill_row(text, position, rng))
            noise[row] = np.frombuffer(rng.randbytes(noise[row].nbytes), noise.dtype)
        uniform = noise.reshape(shape.rows, NOISE_KINDS, -1).swapaxes(0, 1) / 2**32

        inputs, labels = self._lay_out(rows, text.tokens, shape)
        masked = self.masker(inputs["token_ids"], inputs["sequence_ids"] > 0, uniform)
        return (
            inputs | {"token_ids": masked.token_ids, "masked_positions": masked.positions},
            {"mlm": masked.targets, "nsp": np.maximum(labels, 0)},
            {"mlm": masked.is_chosen.astype(np.float32), "nsp": (labels >= 0).astype(np.float32)},
        )

    def _lay_out(
        self, rows: list[list[Example]], tokens: np.ndarray, shape: Shape
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The packed inputs, and each example's next-sentence class, or -1."""
        facts = [
            (row, slot, first.start, second.start, len(first), len(second), _CLASSES[follows])
            for row, examples in enumerate(rows)
            for slot, (first, second, follows) in enumerate(examples)
        ]
        table = np.array(facts, np.int64).reshape(-1, 7)
        row, slot, starts, lengths = table[:, 0], table[:, 1], table[:, 2:4], table[:, 4:6]
        token_ids = tokens[spans(starts.ravel(), lengths.ravel())].astype(np.int32)
        runs = Sequences(token_ids, token_ids, lengths.ravel())
        sequences = self.tokenizer.frame(
            runs, runs.starts.reshape(-1, 2), lengths, lengths[:, 1] > 0
        )

        members = np.arange(len(table))
        columns = sequences.starts - sequences.starts[members - slot]
        inputs = pack(Placement(shape, members, row * shape.width + columns), sequences, len(table))
        # Positions within a row, in place of `first_tokens`, keep each lookup on its own device.
        del inputs["first_tokens"]
        firsts = np.zeros((shape.rows, self.pairing.most_examples), np.int32)
        labels = firsts - 1
        firsts[row, slot], labels[row, slot] = columns, table[:, 6]
        return inputs | {"first_positions": firsts}, labels

    def _plan_epoch(self, epoch: int) -> tuple[Shuffle | range, float]:
        """The order of the rows, and a shift that makes their cuts fall elsewhere each epoch."""
        rng, count = (
            random.Random(f"{self.batching.seed} {epoch}"),
            self.per_epoch * self.batching.size,
        )
        return Shuffle(count, rng) if self.batching.shuffle else range(count), rng.random() * (
            epoch > 0
        )


_CLASSES = {True: 0, False: 1, None: -1}  # as in BERT's checkpoints, class 0 is "follows"
