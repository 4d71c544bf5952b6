"""PyTorch's linear layers on an x86 CPU, through the oneDNN kernels that its own compiler uses.

On an AMD processor they multiply float32 at over twice the speed of `torch.matmul`. They fuse GELU,
and can read prepacked weights. They are private to torch: without them, the plain kernel is used.
"""

import platform
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from bertzoo.backends import Tensor
from bertzoo.backends.kernels.prepared import forget, prepared

_USUAL_ROWS = 1024  # a hint for the layout; any number of rows works with it
_MANY_ROWS = 600
FUSED_ACTIVATIONS: dict[str | None, tuple[str, list[Any], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_tanh": ("gelu", [], "tanh"),
}
_USED = WeakTensorKeyDictionary()


def supported_dtypes() -> list[Any]:
    needed = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
    is_x86 = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
    if not (is_x86 and all(hasattr(torch.ops.mkldnn, name) for name in needed)):
        return []
    return [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]


def has_int8() -> bool:
    needed = ("qlinear_prepack", "qlinear_pointwise")
    return bool(supported_dtypes()) and all(hasattr(torch.ops.onednn, name) for name in needed)


def linear(x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None) -> Tensor:
    """Without a gradient."""
    # Half precision needs a copy anyway. In float32, a single small batch is not worth one.
    is_large = x.numel() >= _MANY_ROWS * len(kernel)
    is_worth_it, _USED[kernel] = x.dtype != kernel.dtype or is_large or kernel in _USED, True
    matrix = _prepacked(kernel, x.dtype, transpose=True) if is_worth_it else kernel.T
    return matmul(x, matrix, bias, activation)


def tied_logits(x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    """`x @ table.T + bias`, without a gradient."""
    return matmul(x, table if x.dtype == table.dtype else _prepacked(table, x.dtype), bias)


@torch.no_grad()
def linear_int8(
    x: Tensor, kernel: Tensor, bias: Tensor, outliers: tuple[int, ...], zero_point: int
) -> Tensor:
    """Each token and each column has a scale of its own, so no text changes another's result.

    The `outliers` among the input's channels are multiplied in floating point, as in LLM.int8().
    """
    state = *_state(kernel), x.dtype, outliers
    matrix, channels, their_rows = prepared(kernel, state, lambda: _quantized(kernel, outliers, x))
    rest = x.index_fill(-1, channels, 0) if outliers else x
    # Only unsigned inputs have a fast kernel. The last level at each end is left for rounding.
    above = rest.amax(-1, keepdim=True).div_(254 - zero_point)
    scales = torch.maximum(above, rest.amin(-1, keepdim=True).div_(1 - zero_point)).clamp_(1e-12)
    levels = torch.div(rest, scales).round_().add_(zero_point).to(torch.uint8)
    product = torch.ops.onednn.qlinear_pointwise.default(
        levels, 1.0, zero_point, *matrix, None, 1.0, 0, x.dtype, *FUSED_ACTIVATIONS[None]
    )
    if outliers:
        return matmul(x.index_select(-1, channels), their_rows, bias).addcmul_(product, scales)
    if bias is None:
        return product.mul_(scales)
    return torch.addcmul(bias.to(x.dtype), product, scales, out=product)


def _prepacked(weight: Tensor, dtype: Any, transpose: bool = False) -> Tensor:
    def prepack() -> Tensor:
        matrix = (weight.T if transpose else weight).to(dtype).contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(matrix, _USUAL_ROWS)

    return prepared(weight, (*_state(weight), dtype), prepack)


def _quantized(kernel: Tensor, outliers: tuple[int, ...], like: Tensor) -> tuple[Any, ...]:
    channels = torch.tensor(outliers, dtype=torch.int64)
    rest = kernel.index_fill(0, channels, 0)
    scales = rest.abs().amax(dim=0).clamp(min=1e-12) / 127
    levels = rest.div_(scales).round_().to(torch.int8).T.contiguous()
    packed = torch.ops.onednn.qlinear_prepack(levels, [_USUAL_ROWS, len(kernel)])
    matrix = packed, scales, torch.zeros_like(scales, dtype=torch.int64)
    return matrix, channels, kernel[channels].T.to(like.dtype).contiguous()


class TrainableLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        if kernel.requires_grad:
            forget(kernel)  # it is about to change, and training needs the memory
            cast = kernel.to(x.dtype)
        else:  # a frozen kernel is cast once. `detach`, or the cache would keep its owner alive.
            cast = prepared(
                kernel, (*_state(kernel), "cast", x.dtype), lambda: kernel.detach().to(x.dtype)
            )
        context.save_for_backward(x if kernel.requires_grad else None, cast)
        return matmul(x, cast.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, kernel), wanted = context.saved_tensors, context.needs_input_grad
        rows = gradient.reshape(-1, gradient.shape[-1]).contiguous()
        return (
            matmul(gradient, kernel) if wanted[0] else None,
            matmul(x.reshape(len(rows), -1).T, rows.T) if wanted[1] else None,
            rows.sum(dim=0) if wanted[2] else None,
        )


def matmul(x: Tensor, matrix: Tensor, bias: Tensor = None, activation: str | None = None) -> Tensor:
    """`activation(x @ matrix.T + bias)`."""
    return torch.ops.mkldnn._linear_pointwise.default(
        x, matrix, bias, *FUSED_ACTIVATIONS[activation]
    )


def _state(weight: Tensor) -> tuple[int, bytes]:
    """torch's version misses changes through `.data` or a fused optimizer, so add a sample."""
    values = weight.numpy(force=True).reshape(-1)
    sample = values[:: len(values) // 16 + 1].tobytes()
    return 0 if weight.is_inference() else weight._version, sample
