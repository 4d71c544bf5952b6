"""PyTorch."""

import contextvars
import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import keras
import torch
from torch import distributed
from torch.nn import functional
from torch.optim.adamw import adamw

from bertzoo.backends import Tensor, plain
from bertzoo.notices import warn

_ROUNDED: contextvars.ContextVar[Any] = contextvars.ContextVar("rounded", default=None)


class Backend(plain.Backend):
    compiles = False

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, _rounded(kernel, x.dtype).T, _rounded(bias, x.dtype))

    def score_rows(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        return functional.linear(x, _rounded(table, x.dtype), bias.to(x.dtype)).float()

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        return functional.embedding(indices, table)

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def normalize(self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x.float(), gamma.shape, gamma, beta, epsilon)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float, seeds: Any
    ) -> Tensor:
        by_head = (part.transpose(1, 2) for part in (query, key, value))
        return functional.scaled_dot_product_attention(*by_head, mask, dropout).transpose(1, 2)

    def dropout(self, x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
        return functional.dropout(x, rate) if rate else x

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def compile_inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        def run(inputs: dict[str, Any]) -> Any:
            with torch.no_grad():
                return function(keras.tree.map_structure(keras.ops.convert_to_tensor, inputs))

        return run

    def cache_dtype(self, compute_dtype: str) -> str:
        return compute_dtype

    def attend_by_head(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(
            query[None], key[None], value[None], mask[None]
        )[0]

    def write_slots(self, cache: Tensor, start: Tensor, new: Tensor) -> Tensor:
        cache[:, start : start + new.shape[1]] = new
        return cache

    def compile_decoder(self, model: keras.Model, function: plain.Reading) -> plain.Decoder:
        plain_start = super().compile_decoder(model, function)

        def start(cache: list[Tensor]) -> plain.Function:
            # A step's time goes into reading the weights, so round them once.
            context = contextvars.copy_context()
            context.run(_ROUNDED.set, {})
            return functools.partial(context.run, torch.no_grad()(plain_start(cache)))

        return start

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        return (FusedAdamW if kind is keras.optimizers.AdamW else kind)(**options)

    def accelerators(self) -> Sequence[plain.Accelerator]:
        if torch.backends.mps.is_available():
            return [plain.Accelerator("Apple GPU", has_bfloat16=False)]
        return [
            plain.Accelerator(device.name, device.major >= 8)
            for device in map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        ]

    def distribute(self) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16):
                raise ImportError("Training in several torch processes needs Keras 3.16 or later.")
            keras.distribution.initialize()  # Keras's `fit` then wraps a model in DDP
        elif (count := torch.cuda.device_count()) > 1:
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


def _rounded(weight: Tensor, dtype: Any) -> Tensor:
    if (known := _ROUNDED.get()) is None:
        return weight.to(dtype)
    if weight not in known:
        known[weight] = weight.to(dtype)
    return known[weight]


class FusedAdamW(keras.optimizers.AdamW):
    """Keras's AdamW with clipping by global norm, in one pass over memory instead of a dozen."""

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        self._undecayed = {id(variable) for variable in var_list}

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._positions = {id(variable): index for index, variable in enumerate(variables)}

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable]) -> None:
        if not self.built:
            self.build(trainable_variables)
        moments = self.variables[-2 * len(self._positions) :]  # two for each weight, in turn
        groups: dict[float, list[tuple[Tensor, ...]]] = {}
        for variable, gradient in zip(trainable_variables, grads, strict=True):
            if gradient is not None:
                at = 2 * self._positions[id(variable)]
                decay = 0.0 if id(variable) in self._undecayed else self.weight_decay
                tensors = (variable.value, gradient, moments[at].value, moments[at + 1].value)
                groups.setdefault(decay, []).append(tensors)
        norm = torch.nn.utils.get_total_norm([each for each in grads if each is not None])
        step = int(self.iterations)
        for decay, group in groups.items():
            weights, gradients, means, variances = map(list, zip(*group, strict=True))
            adamw(
                weights,
                gradients,
                means,
                variances,
                [],
                list(torch.full((len(group),), float(step), device=norm.device)),
                fused=True,
                grad_scale=(norm / self.global_clipnorm).clamp(min=1),
                amsgrad=False,
                beta1=self.beta_1,
                beta2=self.beta_2,
                lr=float(self.learning_rate),
                weight_decay=decay,
                # Keras adds epsilon before it corrects the variance's bias, and torch after.
                eps=self.epsilon / math.sqrt(1 - self.beta_2 ** (step + 1)),
                maximize=False,
            )
        self.iterations.assign_add(1)
