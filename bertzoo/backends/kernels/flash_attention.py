"""PyTorch's variable-length FlashAttention on a GPU, which takes offsets in place of a mask."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from bertzoo.backends import Tensor, self_check
from bertzoo.backends.kernels.prepared import prepared

_TILE = 128  # it computes so many queries at a time, so in a row this narrow a mask costs no more


def suits(query: Tensor, pattern: Any) -> bool:
    is_plain = pattern.most_texts and pattern.bias is None and not pattern.kv_cache
    is_long = query.dtype.itemsize == 2 and query.shape[2] > _TILE and query.shape[3] % 8 == 0
    return bool(is_plain and is_long) and has_kernel(query)


def has_kernel(query: Tensor) -> bool:
    return query.is_cuda and torch.cuda.get_device_capability(query.device) >= (8, 0)


def text_offsets(sequence_ids: Tensor, most_texts: int) -> Tensor:
    """Where each text, and each row's padding, starts in the rows laid end to end.

    The total fills up the result, so its size is fixed and the host need not wait for a count.
    """
    is_first = torch.ones_like(sequence_ids, dtype=torch.bool)
    is_first[:, 1:] = sequence_ids[:, 1:] != sequence_ids[:, :-1]
    numbers = torch.arange(1, most_texts + len(sequence_ids) + 2, device=sequence_ids.device)
    return torch.searchsorted(is_first.ravel().cumsum(0), numbers, out_int32=True)


def attend(query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float) -> Tensor:
    ids, (rows, _, length, _), window = pattern.sequence_ids, query.shape, pattern.window
    offsets = prepared(pattern, "offsets", lambda: text_offsets(ids, pattern.most_texts))
    tokens = (each.transpose(1, 2).flatten(0, 1) for each in (query, key, value))
    sides = {"window_size_left": window, "window_size_right": window} if window else {}
    # The public `varlen_attn` calls this, but has no dropout.
    context, *_ = torch.ops.aten._flash_attention_forward(
        *tokens, offsets, offsets, length, length, dropout, pattern.causal, False, **sides
    )
    return context.unflatten(0, (rows, length)).transpose(1, 2)


def is_proven(query: Tensor, pattern: Any, plain: Callable[..., Tensor]) -> bool:
    """Whether it gives the plain kernel's results and gradients, for heads of this kind."""

    @torch.enable_grad()
    def agrees() -> bool:
        lengths = torch.tensor([150, 7, 35, 192], device=query.device)
        ids = lengths.new_tensor([1, 2, 0, 3]).repeat_interleave(lengths).view(2, -1)
        positions = torch.arange(192, device=query.device).expand(2, -1)
        trial = replace(pattern, sequence_ids=ids, positions=positions, most_texts=8)
        noise = torch.randn(4, 2, 2, 192, query.shape[3], generator=torch.Generator())
        inputs, weights = noise[:3].to(query).requires_grad_(), noise[3].to(query)
        results = []
        for kernel in (attend, plain):
            context = kernel(inputs[0], inputs[1], inputs[2], trial, 0.0)
            both = context.detach(), *torch.autograd.grad(context, inputs, weights)
            results.append([each.float().cpu().numpy() for each in both])
        return self_check.all_close(*results)

    key = query.device, query.dtype, query.shape[3], pattern.causal, pattern.window
    return self_check.passes_once("FlashAttention", key, agrees)
