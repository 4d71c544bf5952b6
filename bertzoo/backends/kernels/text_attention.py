"""PyTorch's attention over long texts on a CPU: one text at a time, and so without a mask."""

from itertools import pairwise
from typing import Any

import torch

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import onednn
from bertzoo.backends.kernels.flash_attention import text_offsets
from bertzoo.backends.kernels.prepared import prepared

_LONG_ROW = 256  # in a narrower one, the calls would cost more than the mask does
_SCORES_AT_ONCE = 2**20


def suits(query: Tensor, pattern: Any) -> bool:
    is_plain = pattern.bias is None and not (pattern.causal or pattern.window)
    is_long = pattern.most_texts and query.shape[2] > _LONG_ROW
    return bool(is_plain and is_long) and not torch.is_grad_enabled()


def attend(query: Tensor, key: Tensor, value: Tensor, pattern: Any) -> Tensor:
    (rows, heads, length, width), ids = query.shape, pattern.sequence_ids
    offsets = prepared(
        pattern, "offsets", lambda: text_offsets(ids, pattern.most_texts).unique().tolist()
    )
    context = query.new_zeros(rows, length, heads, width).transpose(1, 2)
    for start, end in pairwise(offsets):
        row, first = divmod(start, length)
        if ids[row, first]:  # else it is padding
            text = row, slice(None), slice(first, first + end - start)
            _attend(query[text] * width**-0.5, key[text], value[text], context[text])
    return context


def _attend(queries: Tensor, keys: Tensor, values: Tensor, context: Tensor) -> None:
    """One text's, each (N, L, D), in parts whose scores stay in the cache."""
    length = queries.shape[1]
    # In float32, only a single head's product runs on oneDNN, which is twice as fast.
    if length**2 <= _SCORES_AT_ONCE and (queries.dtype != torch.float32 or length <= _LONG_ROW):
        heads = _SCORES_AT_ONCE // length**2
        parts = (each.split(heads) for each in (queries, keys, values, context))
        for q, k, v, out in zip(*parts, strict=True):
            out.copy_((q @ k.mT).softmax(-1) @ v)
        return
    size = max(64, _SCORES_AT_ONCE // length)
    heads = queries.contiguous(), keys.contiguous(), values.mT.contiguous(), context
    for q, k, v, out in zip(*heads, strict=True):
        for part, own in zip(q.split(size), out.split(size), strict=True):
            own.copy_(onednn.matmul(onednn.matmul(part, k).softmax(-1), v))
