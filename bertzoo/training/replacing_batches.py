"""The batches of ELECTRA's pretraining: masked rows, and what it takes to fill their masks."""

import numpy as np

from bertzoo.training.batches import Batch
from bertzoo.training.paired_batches import PairedBatches


class ReplacingBatches(PairedBatches):
    """The generator's random draws come with the batch, so they too depend on the row alone."""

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
