"""Length-balanced batching: assigning examples to the steps of an epoch."""

import numpy as np


def deal(lengths: np.ndarray, steps: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Assign examples in rounds, longest first, each to the open step with the fewest tokens.

    The steps' example counts differ by at most one and their token counts by little, so one shape
    fits them tightly. `rng` breaks ties and orders the steps: every epoch has different batches,
    with the same lengths.
    """
    longest_first = np.lexsort((rng.random(len(lengths)), -lengths))
    batches = np.full((steps, -(-len(lengths) // steps)), -1)
    loads = np.zeros(steps, int)
    for turn in range(batches.shape[1]):
        examples = longest_first[turn * steps : (turn + 1) * steps]
        lightest = np.argsort(loads, kind="stable")[: len(examples)]
        batches[lightest, turn] = examples
        loads[lightest] += lengths[examples]
    return [batch[batch >= 0] for batch in batches[rng.permutation(steps)]]
