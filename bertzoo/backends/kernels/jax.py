"""JAX's kernels."""

import math
import mmap
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bertzoo.backends import Tensor
from bertzoo.backends import kernels as plain
from bertzoo.backends.distribution.jax import is_on_cpu
from bertzoo.backends.kernels import cudnn_attention

# Set while inference is traced on transposed copies of the kernels, so that `kernel.T` is free.
TRANSPOSED = ContextVar("transposed", default=False)


class Kernels(plain.Kernels):
    def __init__(self) -> None:
        # Turn off TF32, in which a GPU multiplies float32 with 10 bits. PyTorch starts that way.
        if jax.config.jax_default_matmul_precision is None:
            jax.config.update("jax_default_matmul_precision", "highest")

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if not is_on_cpu():
            return super().blank(shape, dtype)
        # Whole pages, since JAX copies an array that is not aligned.
        pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
        return jax.device_put(np.frombuffer(pages, dtype).reshape(shape))

    def linear(
        self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None
    ) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        rows = rows.astype(jnp.float32) if is_lone_row(rows.shape[0]) else rows
        bias = jnp.zeros(kernel.shape[1:]) if bias is None else bias
        y = (_kernel_first if TRANSPOSED.get() else _linear)(rows, kernel, bias).astype(x.dtype)
        return self.activate(y.reshape(*x.shape[:-1], bias.size), activation)

    def tied_logits(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        # On a CPU, XLA has no bfloat16 kernel for this gradient, and copying costs what it saves.
        return super().tied_logits(x.astype(jnp.float32) if is_on_cpu() else x, table, bias)

    def activate(self, x: Tensor, name: str | None) -> Tensor:
        if name != "gelu":
            return super().activate(x, name)
        wide = x.astype(jnp.float32)  # three times as fast on a CPU as jax.nn.gelu, which uses erfc
        return (0.5 * wide * (1 + jax.lax.erf(wide / math.sqrt(2)))).astype(x.dtype)

    def einsum(self, axes: str, a: Tensor, b: Tensor) -> Tensor:
        return _einsum(axes, a, b)

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float
    ) -> Tensor:
        is_plain = not dropout and pattern.bias is None and pattern.mask is not None
        is_half = query.dtype.itemsize == 2 and query.shape == key.shape
        if is_plain and is_half and cudnn_attention.is_proven(query):
            return cudnn_attention.attend(query, key, value, pattern.mask)
        return None

    def map(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        # Each slice runs again for its gradient, or training would keep them all.
        return jax.lax.map(lambda each: jax.checkpoint(function)(*each), inputs)


def is_lone_row(rows: int) -> bool:
    """On a CPU, XLA multiplies one row 15 times as fast in float32 as in bfloat16."""
    return rows == 1 and is_on_cpu()


def _kernel_first(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """(kernelᵀ @ xᵀ)ᵀ + bias. On a CPU, XLA repacks a matmul's right operand at each call."""
    fixed = jax.lax.optimization_barrier  # or XLA would swap the operands back
    columns = jnp.tile(x.T, 2) if len(x) == 1 else x.T  # one alone would get a single thread
    return fixed(_einsum("oi,it->ot", kernel.T, fixed(columns))).T[: len(x)] + bias


def _einsum(axes: str, a: Tensor, b: Tensor, in_float32: bool = True) -> Tensor:
    # A CPU multiplies bfloat16 at half speed unless the result is float32.
    dtype = jnp.float32 if in_float32 or is_on_cpu() else None
    precision = None if a.dtype == jnp.float32 else "default"  # only float32 needs "highest"
    return jnp.einsum(axes, a, b, preferred_element_type=dtype, precision=precision)


@jax.custom_vjp
def _linear(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Has its own gradient, since JAX's would run the backward pass in float32."""
    return _linear_forward(x, kernel, bias)[0]


def _linear_forward(x: Tensor, kernel: Tensor, bias: Tensor) -> tuple[Tensor, Any]:
    cast = kernel.astype(x.dtype)
    y = _einsum("ti,io->to", x, cast, in_float32=False)
    return (y + bias.astype(y.dtype)).astype(x.dtype), (x, cast, bias)


def _linear_backward(saved: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, kernel, bias = saved
    transposed = x.T
    if is_on_cpu() and x.dtype == jnp.bfloat16:
        # XLA folds a transpose into the matmul, at half the speed. This makes it a real copy.
        transposed = jax.lax.optimization_barrier(transposed.ravel()).reshape(transposed.shape)
    return (
        _einsum("to,io->ti", gradient, kernel, in_float32=False).astype(x.dtype),
        _einsum("it,to->io", transposed, gradient).astype(bias.dtype),
        gradient.sum(axis=0, dtype=jnp.float32).astype(bias.dtype),
    )


_linear.defvjp(_linear_forward, _linear_backward)
