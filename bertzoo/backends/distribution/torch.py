"""PyTorch's devices, with DistributedDataParallel."""

import atexit
import os
import time
from collections.abc import Sequence
from typing import Any

import keras
import torch
from torch import distributed

from bertzoo.backends import Tensor
from bertzoo.backends import distribution as plain
from bertzoo.notices import warn


class Distribution(plain.Distribution):
    def accelerators(self) -> Sequence[plain.Accelerator]:
        device = keras.ops.empty((0,)).device  # by `keras.device` or KERAS_TORCH_DEVICE, if given
        if device.type == "cuda":
            gpu = torch.cuda.get_device_properties(device)
            return [plain.Accelerator(gpu.name, gpu.major >= 8)]
        if device.type == "mps":
            return [plain.Accelerator("Apple GPU", has_bfloat16=False)]
        is_other = device.type in ("xpu", "xla")
        return [plain.Accelerator(device.type.upper(), has_bfloat16=True)] if is_other else []

    def cpu_was_chosen(self) -> bool:
        return "KERAS_TORCH_DEVICE" in os.environ or torch.cuda.is_available()

    def distribute(self) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            keras.distribution.initialize()  # Keras's `fit` then wraps a model in DDP
            # Gloo's threads need the GIL to free their last tensors, and abort if Python has ended.
            atexit.register(time.sleep, 0.2)
        elif (count := torch.cuda.device_count()) > 1 and self.accelerators():
            warn(f"Only one of {count} GPUs is used. Start with `torchrun --nproc-per-node gpu`.")

    def replicas(self) -> plain.Replicas:
        if not (distributed.is_available() and distributed.is_initialized()):
            return plain.Replicas()
        count = distributed.get_world_size()
        return plain.Replicas(count, distributed.get_rank(), count)

    def prepare_to_fit(self, model: keras.Model, batch: Any) -> None:
        if self.replicas().count > 1:
            # DDP must be made anew: it knows only the weights that trained when it was made.
            model.ddp_model = model.train_function = None

    def mean_over_replicas(self, x: Tensor) -> Tensor:
        if (count := self.replicas().count) > 1:
            distributed.all_reduce(x := x / count)
        return x

    def largest_over_processes(self, number: int) -> int:
        if self.replicas().count == 1:
            return number
        largest = keras.ops.convert_to_tensor(number, "int64")
        distributed.all_reduce(largest, distributed.ReduceOp.MAX)
        return int(largest)
