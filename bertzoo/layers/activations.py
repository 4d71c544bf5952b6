"""The activation functions that checkpoints name."""

from collections.abc import Callable

from keras import ops

from bertzoo.backends import Tensor, backend

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: backend().gelu(x),
    "gelu_tanh": lambda x: ops.gelu(x, approximate=True),
    "relu": ops.relu,
    "silu": ops.silu,
    "tanh": ops.tanh,
}
