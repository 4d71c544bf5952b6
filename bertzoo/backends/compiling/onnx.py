"""Writing ONNX from JAX, with the operators that runtimes know how to fuse and quantize."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax2onnx
import keras
import numpy as np
import onnx_ir
from onnx_ir.passes import common as passes

from bertzoo.backends import Tensor
from bertzoo.backends import kernels as plain
from bertzoo.text.sequences import PADDED_KEYS


@jax2onnx.onnx_function
def LayerNormalization(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
    """Stands for ONNX's operator of this name, which jax2onnx writes only for Flax's layers."""
    return x * gamma + beta + epsilon


class Kernels(plain.Kernels):
    def linear(
        self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str | None = None
    ) -> Tensor:
        y = jnp.matmul(x, kernel)
        return self.activate(y if bias is None else jnp.add(y, bias), activation)

    def activate(self, x: Tensor, name: str | None) -> Tensor:
        if name in ("gelu", "gelu_tanh"):
            return jax.nn.gelu(x, approximate=name == "gelu_tanh")
        return super().activate(x, name)

    def layer_norm(
        self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, dtype: str
    ) -> Tensor:
        beta = np.zeros(gamma.shape, np.float32) if beta is None else beta
        return LayerNormalization(x, gamma, jnp.asarray(beta), jnp.float32(epsilon))

    def fused_attention(
        self, query: Tensor, key: Tensor, value: Tensor, pattern: Any, dropout: float
    ) -> Tensor:
        bias = jnp.where(pattern.mask, 0.0 if pattern.bias is None else pattern.bias, -1e30)
        scores = jnp.matmul(query, jnp.swapaxes(key, 2, 3)) * query.shape[-1] ** -0.5
        return jnp.matmul(jax.nn.softmax(jnp.add(scores, bias)), value)


def write_onnx(model: keras.Model, axes: Sequence[Any], output: str, path: Path) -> None:
    """It changes the kernels for good, so it needs a process of its own."""
    plain.kernels.__class__ = Kernels

    def call(*arrays: Tensor) -> dict[str, Tensor]:
        outputs = model(dict(zip(PADDED_KEYS, arrays, strict=True)))
        return outputs if isinstance(outputs, dict) else {output: outputs}

    sample = jax.ShapeDtypeStruct((2,) * len(axes), np.int32)
    names = list(jax.eval_shape(call, sample, sample, sample))
    exported = jax2onnx.to_onnx(
        lambda *arrays: tuple(map(call(*arrays).get, names)),
        [jax.ShapeDtypeStruct(axes, np.int32)] * len(PADDED_KEYS),
        input_names=list(PADDED_KEYS),
        output_names=names,
        return_mode="ir",
    )
    for node in exported.graph:
        if node.op_type == "LayerNormalization":
            epsilon = float(node.inputs[3].const_value.numpy())
            node.domain, node.attributes["epsilon"] = "", onnx_ir.AttrFloat32("epsilon", epsilon)
            node.resize_inputs(3)
        for value in (each for each in node.outputs if not each.is_graph_output()):
            # Given these shapes, ONNX Runtime picks a fused norm that is far slower on a CPU.
            value.shape = value.type = None
    for tidy in (
        passes.RemoveUnusedFunctionsPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.RemoveUnusedNodesPass(),
    ):
        tidy(exported)
    onnx_ir.save(exported, path, external_data=f"{path.name}.data")
