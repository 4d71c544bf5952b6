"""A cached step of a language model, for keras-nlp's samplers: traceable, on fixed shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor
from bertzoo.inference.kv_cache import empty_cache, encode_cached


def sampler_arguments(
    backbone: Transformer, prompts: Sequence[list[int]], length: int
) -> dict[str, Any]:
    """Rows of `length` tokens. The sampler steps through the longer prompts and keeps them."""
    config = backbone.config
    prompt = np.zeros((len(prompts), length), np.int32)
    mask = np.zeros(prompt.shape, bool)
    for row, token_ids in enumerate(prompts):
        prompt[row, : len(token_ids)], mask[row, : len(token_ids)] = token_ids, True
    # A sampler repeats and reorders a cache along its first axis, so here the rows have their own.
    by_row = (config.num_heads, length, config.hidden_size // config.num_heads)

    def read(token_ids: Tensor, cache: Sequence[Tensor], first: Tensor) -> tuple[Tensor, Any]:
        positions = first + ops.arange(token_ids.shape[1], dtype="int32")
        visible = ops.arange(length, dtype="int32") <= positions[:, None]
        inputs = {
            "token_ids": token_ids,
            "position_ids": positions[None],
            "first_slot": first,
            "visible": ops.tile(visible[None, None], (token_ids.shape[0], 1, 1, 1)),
        }
        x, flat = encode_cached(
            backbone, inputs, [ops.reshape(it, (-1, *by_row[1:])) for it in cache]
        )
        cache = tuple(ops.stop_gradient(ops.reshape(it, (-1, *by_row))) for it in flat)
        return ops.stop_gradient(x), cache

    def next_token(prompt: Tensor, cache: Sequence[Tensor], index: Tensor) -> tuple[Any, Any, Any]:
        last = ops.cast(index - 1, "int32")
        x, cache = read(ops.take(prompt, last[None], axis=1), cache, last)
        return backbone.embeddings.logits(x[:, 0]), x[:, 0], cache

    empty = empty_cache(backbone, len(prompts), length)
    hidden_states, cache = read(ops.convert_to_tensor(prompt), empty, ops.zeros((), "int32"))
    return {
        "next": next_token,
        "prompt": ops.convert_to_tensor(prompt),
        "mask": ops.convert_to_tensor(mask),
        "index": min(map(len, prompts)),
        "cache": cache,
        "hidden_states": hidden_states,
        "model": backbone,
    }
