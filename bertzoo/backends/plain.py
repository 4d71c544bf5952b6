"""Every primitive, written once in `keras.ops`.

Axes: B rows, Q and K query and key positions, N heads, D width of a head.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor

ACTIVATIONS = ("gelu", "gelu_tanh", "relu", "silu", "tanh")

TensorTuple = tuple[Tensor, ...]
Step = Callable[[TensorTuple, TensorTuple], TensorTuple]
Function = Callable[[dict[str, Tensor]], Any]
Reading = Callable[[dict[str, Tensor], list[Tensor]], tuple[Tensor, list[Tensor]]]  # with a cache
Decoder = Callable[[list[Tensor]], Function]  # from an empty cache to the function for a step


class Accelerator(NamedTuple):
    name: str
    has_bfloat16: bool


@dataclass(frozen=True)
class Replicas:
    """The copies of a model that train together, one a device."""

    count: int = 1
    process: int = 0  # this one's number. Process 0 writes and prints.
    processes: int = 1
    share_one_array: bool = False  # or each is called on a batch of its own

    @property
    def local(self) -> range:
        each = self.count // self.processes
        return range(self.process * each, (self.process + 1) * each)


class Backend:
    compiles = True  # whether a new input shape costs a compilation
    has_int8 = False

    @property
    def compiles_training(self) -> bool:
        return self.compiles

    def use_full_float32(self) -> None:
        """Turn off TF32, in which a GPU multiplies float32 with 10 bits. PyTorch starts so."""

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        """Zeros that will be overwritten, and so need take no memory until then."""
        return ops.zeros(shape, dtype)

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """`x @ kernel + bias`, computed in the dtype of `x`."""
        return ops.matmul(x, ops.cast(kernel, x.dtype)) + ops.cast(bias, x.dtype)

    def project_activated(self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str) -> Tensor:
        return self.activate(self.project(x, kernel, bias), activation)

    def project_int8(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        """The same in 8-bit integers, without a gradient. Only PyTorch is faster for it."""
        raise NotImplementedError

    def score_rows(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        """`x @ table.T + bias`, with a float32 result."""
        return ops.cast(self.project(x, ops.transpose(table), bias), "float32")

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Keras's sparse cross-entropy, without its one-hot copy of a whole vocabulary."""
        right = ops.take_along_axis(logits, ops.cast(targets, "int32")[..., None], axis=-1)
        return ops.logsumexp(logits, axis=-1) - right[..., 0]

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return ops.take(table, indices, axis=0)

    def take_in_rows(self, x: Tensor, positions: Tensor) -> Tensor:
        """(B, L, H) at each row's own positions, (B, P), to (B, P, H)."""
        return ops.take_along_axis(x, positions[..., None], axis=1)

    def activate(self, x: Tensor, name: str) -> Tensor:
        """By one of `ACTIVATIONS`."""
        if name.startswith("gelu"):
            return self.gelu(x) if name == "gelu" else ops.gelu(x, approximate=True)
        return getattr(ops, name)(x)

    def gelu(self, x: Tensor) -> Tensor:
        return ops.gelu(x, approximate=False)

    def normalize(self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
        """Layer normalisation of the last axis, worked out in float32."""
        normal = ops.layer_normalization(ops.cast(x, "float32"), gamma, beta, -1, epsilon)
        return ops.cast(normal, x.dtype)

    def contract(self, axes: str, a: Tensor, b: Tensor) -> Tensor:
        """An einsum with a float32 result."""
        return ops.cast(ops.einsum(axes, a, b), "float32")

    def split_heads(self, qkv: Tensor, heads: int) -> Sequence[Tensor]:
        """(B, L, 3 × N × D) to queries, keys and values, each (B, L, N, D)."""
        shape = (*ops.shape(qkv)[:2], heads, qkv.shape[-1] // (3 * heads))
        return [ops.reshape(part, shape) for part in ops.split(qkv, 3, axis=-1)]

    def join_heads(self, x: Tensor) -> Tensor:
        return ops.reshape(x, (*ops.shape(x)[:2], x.shape[2] * x.shape[3]))

    def attention_weights(self, query: Tensor, key: Tensor, mask: Tensor) -> Tensor:
        """(B, N, Q, K), in float32: half precision is too coarse for a softmax."""
        scores = self.contract("BQND,BKND->BNQK", query / math.sqrt(query.shape[-1]), key)
        return ops.softmax(scores if mask is None else ops.where(mask, scores, -1e30))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float, seeds: Any
    ) -> Tensor:
        """(B, Q, N, D): each query's weighted mean of the values that `mask` lets it see."""
        weights = self.dropout(self.attention_weights(query, key, mask), dropout, seeds)
        mixed = self.contract("BNQK,BKND->BQND", ops.cast(weights, value.dtype), value)
        return ops.cast(mixed, value.dtype)

    def dropout(self, x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
        """Dropout whose noise is a hash of each element's index.

        Under XLA on a CPU this is some thirty times faster than drawing random numbers, which
        would be a fifth of a training step.
        """
        if not rate:
            return x
        seed = ops.cast(seeds.next(), "uint32")
        key = _scramble(_scramble(seed[0] + self.replica_number()) + seed[1])
        index = ops.reshape(ops.cast(ops.arange(ops.size(x)), "uint32"), ops.shape(x))
        noise = _scramble(ops.bitwise_xor(index * np.uint32(0x9E3779B9), key))
        return ops.where(noise >= np.uint32(rate * 2**32), x / (1 - rate), ops.zeros_like(x))

    def scan(self, step: Step, state: TensorTuple, inputs: TensorTuple) -> TensorTuple:
        """Every state of `state = step(state, inputs)`, going along the inputs' first axis."""
        return ops.scan(lambda *both: (step(*both),) * 2, state, inputs)[1]

    def seed(self, seed: int) -> None:
        """Seed the randomness that lives outside Keras's seed generators."""

    def compile_inference(self, model: keras.Model, function: Function) -> Function:
        """A fast form of `function`, which reads the weights that `model` has at each call."""
        return function

    def cache_dtype(self, compute_dtype: str) -> str:
        # On a CPU, XLA would widen a half-precision cache to write to it, and so copy it.
        return compute_dtype if self.accelerators() else "float32"

    def attend_cached(self, qkv: Sequence[Tensor], cache: Any, mask: Tensor) -> Tensor:
        """Store the new keys and values in a `KeyValueCache`, then `attend` over all its slots."""
        dtype, (rows, length, heads, width) = qkv[0].dtype, qkv[0].shape
        query, key, value = (
            ops.cast(ops.reshape(ops.swapaxes(part, 1, 2), (-1, length, width)), cache.keys.dtype)
            for part in qkv
        )
        corner = ops.stack([0 * cache.start, cache.start, 0 * cache.start])
        cache.keys = ops.slice_update(cache.keys, corner, key)
        cache.values = ops.slice_update(cache.values, corner, value)
        scores = self.contract("NQD,NKD->NQK", query / math.sqrt(width), cache.keys)
        weights = ops.softmax(ops.where(ops.repeat(mask[:, 0], heads, 0), scores, -1e30))
        mixed = self.contract("NQK,NKD->NQD", ops.cast(weights, value.dtype), cache.values)
        return ops.cast(ops.swapaxes(ops.reshape(mixed, (rows, heads, length, width)), 1, 2), dtype)

    def compile_decoder(self, model: keras.Model, function: Reading) -> Decoder:
        """A fast form of `function`, for one run over fixed weights. It keeps the cache itself."""

        def start(cache: list[Tensor]) -> Function:
            def step(inputs: dict[str, Any]) -> Tensor:
                tensors = {name: ops.convert_to_tensor(each) for name, each in inputs.items()}
                outputs, cache[:] = function(tensors, cache)
                return outputs

            return step

        return start

    def as_inputs(self, *numbers: float) -> Sequence[Any]:
        """Numbers that differ from run to run, in a form that needs no new compilation."""
        return numbers

    def write_onnx(self, model: keras.Model, axes: Sequence[Any], output: str, path: Path) -> None:
        """The model's call on padded arrays with these free axes. Only JAX has this."""
        raise NotImplementedError

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        """One of Keras's optimizers, which clips by global norm."""
        return kind(**options)

    def dataset(self, batches: keras.utils.PyDataset) -> Any:
        """`batches`, whose shapes vary, in a form that `keras.Model.fit` takes."""
        return batches

    def accelerators(self) -> Sequence[Accelerator]:
        """The GPUs or TPUs that Keras computes on: none if the user chose the CPU."""
        return []

    def cpu_was_chosen(self) -> bool:
        """Where there are no `accelerators`: whether that is the user's doing."""
        return False

    # Several devices

    def distribute(self) -> None:
        """Have the models that are made from now on train on every device and process."""

    def replicas(self) -> Replicas:
        return Replicas()

    def prepare_to_fit(self, model: keras.Model, batch: Any) -> None:
        """Called once the model and its optimizer are built."""

    def replica_number(self) -> Any:
        """Within a training step, and only where replicas would draw the same dropout."""
        return 0

    def mean_over_replicas(self, x: Tensor) -> Tensor:
        """Within a training step."""
        return x

    def agree_on(self, gradients: list[Tensor]) -> list[Tensor]:
        """The replicas' mean, where the framework has not taken it before the optimizer runs."""
        return gradients

    def when(self, condition: Callable[[], Tensor], action: Callable[[], None]) -> None:
        """An `if` within a training step, on which all replicas agree."""
        ops.cond(condition(), action, lambda: None)

    def loss_divisor(self) -> int:
        """What Keras divides a replica's loss by, where the framework will add their gradients."""
        return 1

    def largest_over_processes(self, number: int) -> int:
        """Waits for all of them."""
        return number

    def measure(self, model: keras.Model, *batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and the metrics so far, on (targets, logits, weights) that all replicas have."""
        loss = model.compute_loss(None, *batch, training=False)
        return loss, model.compute_metrics(None, *batch)


def saved_as(kind: str) -> Callable[[type], type]:
    """Registers a backend's form of one of Keras's optimizers. Other backends load their own."""
    return keras.saving.register_keras_serializable("bertzoo.optimizers", kind)


for _kind in ("AdamW", "Lamb"):
    keras.saving.get_custom_objects().setdefault(
        f"bertzoo.optimizers>{_kind}", getattr(keras.optimizers, _kind)
    )


def _scramble(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser: each bit that goes in flips half of those that come out."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = ops.bitwise_xor(bits, ops.right_shift(bits, np.uint32(shift))) * np.uint32(factor)
    return bits
