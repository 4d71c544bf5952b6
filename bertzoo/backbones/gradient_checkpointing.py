"""Gradient checkpointing: to save memory, run each block again in the backward pass."""

from dataclasses import replace

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.layers import AttentionPattern, EncoderBlock


def checkpointed(block: EncoderBlock, x: Tensor, pattern: AttentionPattern) -> Tensor:
    """`block(x, pattern, training=True)`, keeping only its inputs for the gradient.

    The second run must drop the same units as the first, so both start from copies of the block's
    dropout seeds. The seeds themselves move on here.
    """
    weights = block.weights
    weight_ids = set(map(id, weights))
    seeds = [variable for variable in block.variables if id(variable) not in weight_ids]
    seed_values = [ops.copy(seed.value) for seed in seeds]

    # TensorFlow gives a gradient only to the arguments, and a position bias needs one.
    arguments = [ops.convert_to_tensor(weight.value) for weight in weights]
    arguments += [] if pattern.bias is None else [pattern.bias]

    def run(x: Tensor, *values: Tensor) -> Tensor:
        state = zip([*seeds, *weights], [*seed_values, *values], strict=False)
        # Always a new pattern, since a mask made in here must stay in here.
        own = replace(pattern, bias=None if pattern.bias is None else values[-1])
        with keras.StatelessScope(list(state)):
            return block.call(x, own, True)

    for drawn_from in (block.attention.seeds, block.seeds, block.seeds):
        drawn_from.next()
    return keras.remat(run)(x, *arguments)
