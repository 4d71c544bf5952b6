"""PyTorch's projections on an x86 CPU, through the oneDNN kernels that its own compiler uses.

They take float32 at over twice the speed of `torch.matmul` on an AMD processor, apply GELU as they
write, and can read weights that were laid out for them beforehand.
"""

import functools
import platform
from typing import Any

import torch

from bertzoo.backends import Tensor
from bertzoo.backends.prepared import forget, prepared

_USUAL_ROWS = 1024  # a hint for the layout; any number of rows works with it
_MANY_ROWS = 600
_FUSED: dict[str | None, tuple[str, list[Any], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
}


def is_available() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


def takes(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in _dtypes() and x.numel() > 0 and not torch.compiler.is_compiling()


def fuses(activation: str) -> bool:
    return activation in _FUSED and not torch.is_grad_enabled()


def project(x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None) -> Tensor:
    if torch.is_grad_enabled():
        forget(kernel)  # it is about to change, and training needs the memory
        return _Projection.apply(x, kernel, bias)
    # Half precision needs a copy anyway. In float32, only a large job repays the memory.
    is_worth_it = x.dtype != kernel.dtype or x.numel() >= _MANY_ROWS * len(kernel)
    matrix = _laid_out(kernel, kernel.T, x.dtype) if is_worth_it else kernel.T
    return _product(x, matrix, bias, activation)


def score_rows(x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    """`x @ table.T + bias`, without a gradient."""
    return _product(x, table if x.dtype == table.dtype else _laid_out(table, table, x.dtype), bias)


def project_int8(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Each token and each column has a scale of its own, so no text changes another's result."""
    matrix = prepared(kernel, (*_state(kernel), "int8"), lambda: _quantized(kernel))
    scratch = x.abs()
    steps = scratch.amax(dim=-1, keepdim=True).clamp_(min=1e-12).div_(126)  # 127 could round up
    signed = torch.div(x, steps, out=scratch).round_().to(torch.int8)
    levels = signed.view(torch.uint8).bitwise_xor_(128)  # only unsigned inputs have a fast kernel
    product = torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, 128, *matrix, None, 1.0, 0, x.dtype, *_FUSED[None]
    )
    return torch.addcmul(bias.to(x.dtype), product, steps, out=product)


def _laid_out(weight: Tensor, matrix: Tensor, dtype: Any) -> Tensor:
    def lay_out() -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(matrix.to(dtype).contiguous(), _USUAL_ROWS)

    return prepared(weight, (*_state(weight), dtype), lay_out)


def _quantized(kernel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    steps = kernel.abs().amax(dim=0).clamp(min=1e-12) / 127
    levels = (kernel / steps).round().to(torch.int8).T.contiguous()
    packed = torch.ops.onednn.qlinear_prepack(levels, [_USUAL_ROWS, len(kernel)])
    return packed, steps, torch.zeros_like(steps, dtype=torch.int64)


class _Projection(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        rounded = kernel.to(x.dtype)
        context.save_for_backward(x, rounded)
        return _product(x, rounded.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, kernel), wanted = context.saved_tensors, context.needs_input_grad
        rows = gradient.reshape(-1, gradient.shape[-1]).contiguous()
        return (
            _product(gradient, kernel) if wanted[0] else None,
            _product(x.reshape(len(rows), -1).T, rows.T) if wanted[1] else None,
            rows.sum(dim=0) if wanted[2] else None,
        )


def _product(
    x: Tensor, matrix: Tensor, bias: Tensor = None, activation: str | None = None
) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, *_FUSED[activation])


def _state(weight: Tensor) -> tuple[int, bytes]:
    """torch counts no change that is made through `.data` or by a fused optimizer, so look too."""
    values = weight.detach().numpy().reshape(-1)
    sample = values[:: len(values) // 16 + 1].tobytes()
    return 0 if weight.is_inference() else weight._version, sample


@functools.cache
def _dtypes() -> list[Any]:
    if not is_available():
        return []
    return [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]
