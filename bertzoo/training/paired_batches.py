"""The batches of a masked language model: full rows of paired and masked text."""

import random

import numpy as np

from bertzoo.text.documents import Documents
from bertzoo.text.masking import NOISE_KINDS, Masker
from bertzoo.text.packing import Placement, Shape, pack
from bertzoo.text.pairing import Pair, Pairing
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batch, Batching
from bertzoo.training.corpus_batches import CorpusBatches

_CLASSES = {True: 0, False: 1, None: -1}  # as in BERT's checkpoints, class 0 is "follows"


class PairedBatches(CorpusBatches):
    """An epoch's rows start at evenly spaced places in the corpus."""

    def __init__(
        self,
        documents: Documents,
        tokenizer: Tokenizer,
        masker: Masker,
        sentence_task: str | None,
        batching: Batching,
    ) -> None:
        width, room = tokenizer.max_length, int(tokenizer.room(bool(sentence_task)))
        self.tokenizer, self.masker = tokenizer, masker
        self.pairing = Pairing(width, sentence_task, width - room)
        rows = (documents.token_count + (width - room) * len(documents)) / room
        super().__init__(documents, width, batching, rows)

    def share(self, step: int, replica: int) -> Batch:
        text, shape, (places, shift) = self.documents.map(), self.shape, self.places(step, replica)
        spacing = len(text.span) / self.rows_in_epoch
        rows: list[list[Pair]] = []
        noise = np.zeros((shape.rows, NOISE_KINDS * shape.width), "<u4")
        for row, (number, place) in enumerate(places.items()):
            epoch, in_epoch = divmod(number, self.rows_in_epoch)
            rng = random.Random(
                (int(self.batching.seed) << 96) + (int(epoch) << 64) + int(in_epoch)
            )
            position = text.span[min(int((place + shift) * spacing), len(text.span) - 1)]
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
        self, rows: list[list[Pair]], tokens: np.ndarray, shape: Shape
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


class ReplacingBatches(PairedBatches):
    """ELECTRA's. The generator's random draws come with them, and so depend on the row alone."""

    def share(self, step: int, replica: int) -> Batch:
        inputs, targets, weights = super().share(step, replica)
        del inputs["first_positions"]
        rows, slots = np.nonzero(weights["mlm"])
        chosen = rows, inputs["masked_positions"][rows, slots]
        original, mask_slots = inputs["token_ids"].copy(), np.full_like(inputs["token_ids"], -1)
        original[chosen], mask_slots[chosen] = targets["mlm"][rows, slots], slots
        draws = np.zeros_like(weights["mlm"])
        for row, number in enumerate(self.places(step, replica)[0]):
            draws[row] = np.random.default_rng([self.batching.seed, number]).random(draws.shape[1])
        return (
            inputs | {"original_ids": original, "mask_slots": mask_slots, "draws": draws},
            {"mlm": targets["mlm"]},
            {"mlm": weights["mlm"], "rtd": (inputs["sequence_ids"] > 0).astype(np.float32)},
        )
