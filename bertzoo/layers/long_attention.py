"""Attention over a long row, in blocks of queries, so that there is no L × L matrix.

Axes: B rows, L positions in a row, N heads, D width of a head, C blocks in a row, S their size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.attention_pattern import AttentionPattern

Attend = Callable[..., Tensor]  # `scaled_dot_product_attention`

_LONG_ROW = 1024
_QUERIES_AT_ONCE = 256


def in_blocks(attend: Attend) -> Attend:
    """`attend`, with the same results for real tokens. A short row is left whole."""

    def run(query: Tensor, key: Tensor, value: Tensor, pattern: Any, *dropout: Any) -> Tensor:
        length, window = query.shape[2], pattern.window
        is_plain = not pattern.causal and pattern.bias is None and pattern.given_mask is None
        is_fixed = isinstance(length, int)  # an export's length is free
        if is_fixed and is_plain and not kernels.needs_no_mask(query, pattern):
            if window and length > 4 * window:
                return _local(attend, query, key, value, pattern, *dropout)
            if not window and length > _LONG_ROW and not dropout[0]:
                return _global(attend, query, key, value, pattern)
        return attend(query, key, value, pattern, *dropout)

    return run


def _local(
    attend: Attend, query: Tensor, key: Tensor, value: Tensor, pattern: Any, *dropout: Any
) -> Tensor:
    """Blocks as wide as the window: the keys in reach are in a block and its two neighbours."""
    size, texts = pattern.window, _texts(pattern, query)

    def queries(x: Tensor) -> Tensor:
        return _in_batch(_split(x, size))

    def keys(x: Tensor) -> Tensor:
        blocks = _split(x, size, margin=size)
        return _in_batch(ops.concatenate([blocks[:-2], blocks[1:-1], blocks[2:]], axis=3))

    is_near = abs(np.arange(size)[:, None] - np.arange(-size, 2 * size)) <= size
    mask = ops.logical_and(ops.equal(queries(texts), ops.swapaxes(keys(texts), 2, 3)), is_near)
    context = attend(queries(query), keys(key), keys(value), AttentionPattern.of(mask), *dropout)
    return _join(ops.reshape(context, (-1, ops.shape(query)[0], *context.shape[1:])), query)


def _global(attend: Attend, query: Tensor, key: Tensor, value: Tensor, pattern: Any) -> Tensor:
    """One block after another, each against all the keys."""
    texts = _texts(pattern, query)

    def block(queries: Tensor, their_texts: Tensor) -> Tensor:
        mask = ops.equal(their_texts, ops.swapaxes(texts, 2, 3)) | ops.equal(their_texts, 0)
        return attend(queries, key, value, AttentionPattern.of(mask))

    blocks = (_split(each, _QUERIES_AT_ONCE) for each in (query, texts))
    return _join(kernels.map(block, *blocks), query)


def _texts(pattern: AttentionPattern, query: Tensor) -> Tensor:
    """(B, 1, L, 1): a number for the text of each token, and 0 for padding."""
    texts = pattern.padding_mask if pattern.sequence_ids is None else pattern.sequence_ids
    texts = ops.ones_like(query[:, 0, :, 0]) if texts is None else texts
    return ops.cast(texts, "int32")[:, None, :, None]


def _split(x: Tensor, size: int, margin: int = 0) -> Tensor:
    """(B, N, L, D) to (C, B, N, S, D), with zeros at both ends."""
    _, heads, length, width = x.shape
    x = ops.pad(x, [(0, 0), (0, 0), (margin, margin + -length % size), (0, 0)])
    return ops.moveaxis(ops.reshape(x, (-1, heads, x.shape[2] // size, size, width)), 2, 0)


def _in_batch(blocks: Tensor) -> Tensor:
    return ops.reshape(blocks, (-1, *blocks.shape[2:]))


def _join(blocks: Tensor, like: Tensor) -> Tensor:
    """The reverse of `_split`."""
    _, heads, length, width = like.shape
    padded = length + -length % blocks.shape[3]
    return ops.reshape(ops.moveaxis(blocks, 0, 2), (-1, heads, padded, width))[:, :, :length]
