"""JAX."""

import functools
import math
import mmap
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.experimental import multihost_utils

from bertzoo.backends import Tensor, plain
from bertzoo.backends.prepared import prepared
from bertzoo.text.sequences import PADDED_KEYS


class Backend(plain.Backend):
    def use_full_float32(self) -> None:
        if jax.config.jax_default_matmul_precision is None:
            jax.config.update("jax_default_matmul_precision", "highest")

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if _devices()[0].platform != "cpu":
            return super().blank(shape, dtype)
        # Whole pages, since JAX copies an array that is not aligned.
        pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
        return jax.device_put(np.frombuffer(pages, dtype).reshape(shape))

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        rows = _project(
            rows.astype(jnp.float32) if _is_lone_row(rows.shape[0]) else rows, kernel, bias
        )
        return rows.astype(x.dtype).reshape(*x.shape[:-1], kernel.shape[-1])

    def score_rows(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        # On a CPU, XLA has no bfloat16 kernel for this gradient, and copying costs what it saves.
        x = x.astype(jnp.float32) if _devices()[0].platform == "cpu" else x
        return super().score_rows(x, table, bias)

    def gelu(self, x: Tensor) -> Tensor:
        # Three times as fast on a CPU as jax.nn.gelu, which goes through erfc.
        wide = x.astype(jnp.float32)
        return (0.5 * wide * (1 + jax.lax.erf(wide / math.sqrt(2)))).astype(x.dtype)

    def contract(self, axes: str, a: Tensor, b: Tensor) -> Tensor:
        return _contract(axes, a, b)

    def compile_inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        weights, read = model.weights, _weight_reader(model)

        @jax.jit
        def pure(values: list[Tensor], inputs: dict[str, Tensor]) -> Any:
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return function(inputs)

        return lambda inputs: pure(read(), inputs)

    def compile_decoder(self, model: keras.Model, function: plain.Reading) -> plain.Decoder:
        weights, read = model.weights, _weight_reader(model)

        @functools.partial(jax.jit, donate_argnums=2)  # so the cache is written in place
        def pure(values: list[Tensor], inputs: dict[str, Tensor], cache: list[Tensor]) -> Any:
            with keras.StatelessScope(list(zip(weights, values, strict=True))):
                return function(inputs, cache)

        def start(cache: list[Tensor]) -> plain.Function:
            def step(inputs: dict[str, Any]) -> Tensor:
                values = read(exact=_is_lone_row(inputs["token_ids"].size))
                outputs, cache[:] = pure(values, inputs, cache)
                return outputs

            return step

        return start

    def write_onnx(self, model: keras.Model, axes: Sequence[Any], output: str, path: Path) -> None:
        import jax2onnx

        def call(*arrays: Tensor) -> dict[str, Tensor]:
            outputs = model(dict(zip(PADDED_KEYS, arrays, strict=True)))
            return outputs if isinstance(outputs, dict) else {output: outputs}

        sample = jax.ShapeDtypeStruct((2,) * len(axes), np.int32)
        names = sorted(jax.eval_shape(call, sample, sample, sample))
        jax2onnx.to_onnx(
            call,
            [jax.ShapeDtypeStruct(axes, np.int32)] * len(PADDED_KEYS),
            input_names=list(PADDED_KEYS),
            output_names=names,
            return_mode="file",
            output_path=str(path),
        )

    def accelerators(self) -> Sequence[plain.Accelerator]:
        return [
            plain.Accelerator(
                device.device_kind,
                device.platform == "tpu"
                or not str(device.compute_capability).startswith(("6", "7")),
            )
            for device in _devices()
            if device.platform != "cpu"
        ]

    def cpu_was_chosen(self) -> bool:
        platforms = jax.config.jax_platforms or os.environ.get("JAX_PLATFORM_NAME", "")
        return platforms.startswith("cpu") or jax.config.jax_default_device is not None

    def distribute(self) -> None:
        if _was_launched() and not jax.distributed.is_initialized():
            keras.distribution.initialize()
        if jax.device_count() > 1 and not keras.distribution.distribution():
            # Each process makes only its own share of a batch, so Keras has none to skip.
            parallel = keras.distribution.DataParallel(auto_shard_dataset=False)
            keras.distribution.set_distribution(parallel)

    def replicas(self) -> plain.Replicas:
        if not (distribution := keras.distribution.distribution()):
            return plain.Replicas()
        if distribution.auto_shard_dataset and jax.process_count() > 1:
            raise ValueError("Use bertzoo.distribute(), or set auto_shard_dataset=False.")
        count = distribution.num_model_replicas
        return plain.Replicas(count, jax.process_index(), jax.process_count(), share_one_array=True)

    def largest_over_processes(self, number: int) -> int:
        if self.replicas().processes == 1:
            return number
        return int(multihost_utils.process_allgather(np.int32(number)).max())


def _devices() -> list[Any]:
    """Those that JAX computes on. `jax.default_backend` takes no notice of `keras.device`."""
    chosen = jax.config.jax_default_device  # a device, the name of a platform, or None
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def _was_launched() -> bool:
    """Whether this is one of several processes: by Keras's variables, Slurm, Open MPI or a pod."""
    counts = ("KERAS_DISTRIBUTION_NUM_PROCESSES", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
    in_pod = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    return in_pod or any(int(os.environ.get(name, 1)) > 1 for name in counts)


def _weight_reader(model: keras.Model) -> Callable[..., list[Tensor]]:
    """The weights' current values. Unless `exact`, the large kernels come rounded already."""
    weights, dtype = model.weights, model.compute_dtype
    large = {id(each.kernel) for each in model.backbone.projections() if dtype != "float32"}

    def rounded(value: Tensor) -> Tensor:
        return prepared(value, dtype, lambda: _local(value).astype(dtype))

    return lambda exact=False: [
        (rounded if id(weight) in large and not exact else _local)(weight.value)
        for weight in weights
    ]


def _local(value: Tensor) -> Tensor:
    """One device's copy of a replicated weight, so that inference needs no other process."""
    sharding = value.sharding
    is_copied = sharding.num_devices > 1 and sharding.is_fully_replicated
    return value.addressable_data(0) if is_copied else value


def _is_lone_row(rows: int) -> bool:
    """On a CPU, XLA multiplies one row 15 times as fast in float32 as in bfloat16."""
    return rows == 1 and _devices()[0].platform == "cpu"


def _contract(axes: str, a: Tensor, b: Tensor) -> Tensor:
    # A CPU multiplies bfloat16 at half speed unless the result is float32.
    precision = None if a.dtype == jnp.float32 else "default"  # see `use_full_float32`
    return jnp.einsum(axes, a, b, preferred_element_type=jnp.float32, precision=precision)


@jax.custom_vjp
def _project(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """Has its own gradient, since JAX's would run the backward products in float32."""
    return _project_forward(x, kernel, bias)[0]


def _project_forward(x: Tensor, kernel: Tensor, bias: Tensor) -> tuple[Tensor, Any]:
    rounded = kernel.astype(x.dtype)
    return (_contract("ti,io->to", x, rounded) + bias).astype(x.dtype), (x, rounded, bias)


def _project_backward(saved: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, kernel, bias = saved
    transposed = x.T
    if _devices()[0].platform == "cpu" and x.dtype == jnp.bfloat16:
        # XLA folds a transpose into the product, at half the speed. This makes it a real copy.
        transposed = jax.lax.optimization_barrier(transposed.ravel()).reshape(transposed.shape)
    return (
        _contract("to,io->ti", gradient, kernel).astype(x.dtype),
        _contract("it,to->io", transposed, gradient).astype(bias.dtype),
        gradient.sum(axis=0, dtype=jnp.float32).astype(bias.dtype),
    )


_project.defvjp(_project_forward, _project_backward)
