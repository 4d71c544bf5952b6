"""JAX's devices, with `keras.distribution`."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils

from bertzoo.backends import distribution as plain


class Distribution(plain.Distribution):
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


def is_on_cpu() -> bool:
    return _devices()[0].platform == "cpu"


def _devices() -> list[Any]:
    """Those that JAX computes on. `jax.default_backend` takes no notice of `keras.device`."""
    chosen = jax.config.jax_default_device  # a device, the name of a platform, or None
    return jax.local_devices(backend=chosen) if isinstance(chosen, str | None) else [chosen]


def _was_launched() -> bool:
    """Whether this is one of several processes: by Keras's variables, Slurm, Open MPI or a pod."""
    counts = ("KERAS_DISTRIBUTION_NUM_PROCESSES", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
    in_pod = "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")
    return in_pod or any(int(os.environ.get(name, 1)) > 1 for name in counts)
