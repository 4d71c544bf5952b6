"""PyTorch's kernels."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch
from torch.nn import functional

from bertzoo.backends import Tensor
from bertzoo.backends import kernels as plain
from bertzoo.backends.kernels import flash_attention, onednn, text_attention
from bertzoo.backends.kernels.fused_adamw import FusedAdamW
from bertzoo.backends.kernels.prepared import cast_weight, prepared

_FEW_QUERIES = 16  # for so few, one call is quicker than several faster ones
_FEW_ROWS = 128
_SCORES_AT_ONCE = 2**21


class Kernels(plain.Kernels):
    def __init__(self) -> None:
        # Once it has freed so large a block, glibc keeps smaller ones for reuse. Otherwise a
        # batch's buffers may go back to the system after each layer. See docs/speed.md.
        np.empty(2**25 - 2**16, np.uint8)
        self.onednn_dtypes = onednn.supported_dtypes()
        self.has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self.linear_int8 = onednn.linear_int8 if onednn.has_int8() else None

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return keras.ops.convert_to_tensor(torch.from_numpy(np.zeros(shape, dtype)))

    def linear(
        self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None
    ) -> Tensor:
        if not self._suits_onednn(x):
            y = functional.linear(x, _cast(kernel, x).T, None if bias is None else bias.to(x))
        elif torch.is_grad_enabled():
            y = onednn.TrainableLinear.apply(x, kernel, bias)
        elif activation in onednn.FUSED_ACTIVATIONS:
            return onednn.linear(x, kernel, bias, activation)
        else:
            y = onednn.linear(x, kernel, bias)
        return functional.gelu(y) if activation == "gelu" else self.activate(y, activation)

    def tied_logits(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        if self._suits_onednn(x) and not torch.is_grad_enabled():
            return onednn.tied_logits(x, table, bias).float()
        return functional.linear(x, _cast(table, x), bias.to(x.dtype)).float()

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        rows = logits.reshape(-1, logits.shape[-1])
        losses = functional.cross_entropy(rows, targets.long().ravel(), reduction="none")
        return losses.view(targets.shape)

    def gather(self, table: Tensor, indices: Tensor) -> Tensor:
        is_large = table.is_cpu and table.dtype == torch.float32 and table.nbytes > 2**25
        return (_LargeLookup.apply if is_large else functional.embedding)(indices, table)

    def segment_reduce(self, x: Tensor, segments: Tensor, count: int, how: str) -> Tensor:
        # Keras's reads a size back from the device, and takes many times as long.
        zeros = x.new_zeros(count, x.shape[1])
        if how == "sum":
            return zeros.index_add_(0, segments, x)
        rows = segments.long()[:, None].expand_as(x)
        return zeros.scatter_reduce(0, rows, x, "amax", include_self=False)

    def layer_norm(
        self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, dtype: str
    ) -> Tensor:
        # The kernel sums in float32 in any case. Only a CPU's takes weights of another dtype.
        if not x.is_cpu:
            gamma, beta = gamma.to(x), None if beta is None else beta.to(x)
        return functional.layer_norm(x, gamma.shape, gamma, beta, epsilon).to(getattr(torch, dtype))

    def split_heads(self, qkv: Tensor, heads: int) -> Sequence[Tensor]:
        return [part.transpose(1, 2) for part in qkv.unflatten(-1, (3, heads, -1)).unbind(2)]

    def join_heads(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).flatten(2)

    def needs_no_mask(self, query: Tensor, pattern: Any) -> bool:
        if flash_attention.suits(query, pattern):
            return flash_attention.is_proven(query, pattern, self._masked_attention)
        return text_attention.suits(query, pattern) and self._suits_onednn(query)

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float
    ) -> Tensor:
        if not self.needs_no_mask(query, pattern) or (dropout and not query.is_cuda):
            return self._masked_attention(query, key, value, pattern, dropout)
        if flash_attention.suits(query, pattern):
            return flash_attention.attend(query, key, value, pattern, dropout)
        return text_attention.attend(query, key, value, pattern)

    def _masked_attention(
        self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float
    ) -> Tensor:
        dtype, queries = query.dtype, query.shape[2]
        bias = prepared(pattern, dtype, lambda: _as_bias(pattern, query))
        if query.is_cpu and (dropout or dtype == torch.bfloat16) and queries > _FEW_QUERIES:
            # On a CPU torch's own kernel has no dropout, and has under half this speed in bfloat16.
            return self._attention_by_rows(query, key, value, bias, dropout)
        mask = None if pattern.mask is None and pattern.bias is None else bias
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout)

    def dropout(self, x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
        if not rate or not x.is_cpu:
            return functional.dropout(x, rate) if rate else x
        # A CPU draws one number at a time, so each draw of 64 bits serves four elements.
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        noise = draws.view(torch.int16)[: x.numel()].view(x.shape)
        keep = noise.ge_(int(rate * 2**16) - 2**15).to(x.dtype)
        return (x * keep).mul_(1 / (1 - rate))

    def scan(
        self, step: plain.Step, state: plain.TensorTuple, inputs: plain.TensorTuple
    ) -> plain.TensorTuple:
        # Keras's takes each step's input by index, whose gradient is as large as all of them.
        states = []
        for now in zip(*(each.unbind() for each in inputs), strict=True):
            states.append(state := step(state, now))
        return tuple(map(torch.stack, zip(*states, strict=True)))

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        return (FusedAdamW if kind is keras.optimizers.AdamW else kind)(**options)

    def _attention_by_rows(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout: float
    ) -> Tensor:
        """A few rows at a time, whose scores stay in the cache and need no new memory pages."""
        size = query.shape[1] * query.shape[2] * key.shape[2]
        rows, parts = min(len(query), max(1, _SCORES_AT_ONCE // size)), []
        # One draw serves all the parts. Each reads it from another offset.
        keep = self.dropout(
            query.new_ones(rows * size + len(query) if dropout else 0), dropout, None
        )
        bias = bias.expand(torch.broadcast_shapes(bias.shape, (len(query), 1, 1, 1)))
        split = (each.split(rows) for each in (query, key, value, bias))
        for at, (queries, keys, values, biases) in enumerate(zip(*split, strict=True)):
            weights = torch.add(biases, queries @ keys.mT, alpha=key.shape[-1] ** -0.5).softmax(-1)
            if dropout:
                weights = weights * keep[at : at + weights.numel()].view(weights.shape)
            parts.append(weights @ values)
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _suits_onednn(self, x: Tensor) -> bool:
        is_supported = x.is_cpu and x.dtype in self.onednn_dtypes
        if not is_supported or not x.numel() or torch.compiler.is_compiling():
            return False
        # With AVX2 alone, torch's own float32 kernel is faster, except on a few prepacked rows.
        is_small = x.numel() < _FEW_ROWS * x.shape[-1] and not torch.is_grad_enabled()
        return self.has_avx512 or is_small or x.dtype != torch.float32


def _cast(matrix: Tensor, like: Tensor) -> Tensor:
    is_weight = isinstance(matrix, torch.nn.Parameter)
    return cast_weight(matrix, like.dtype) if is_weight else matrix.to(like.dtype)


def _as_bias(pattern: Any, like: Tensor) -> Tensor:
    bias = like.new_zeros(()) if pattern.bias is None else pattern.bias.to(like.dtype)
    return bias if pattern.mask is None else torch.where(pattern.mask, bias, -math.inf)


class _LargeLookup(torch.autograd.Function):
    """torch would write 94 MB of zeros for BERT's gradient. NumPy gets them from the system."""

    @staticmethod
    def forward(context: Any, indices: Tensor, table: Tensor) -> Tensor:
        context.indices, context.shape = indices, table.shape
        return functional.embedding(indices, table)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        zeros = torch.from_numpy(np.zeros(context.shape, np.float32))
        return None, zeros.index_add_(0, context.indices.ravel(), gradient.flatten(0, -2))
