"""PyTorch."""

import math
import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import torch
from torch import distributed
from torch.nn import functional
from torch.optim.adamw import adamw

from bertzoo.backends import Tensor, onednn, plain
from bertzoo.backends.prepared import prepared
from bertzoo.notices import warn

_FEW = 16  # queries, for which one call is quicker than several however good
_UNFUSED_SETTINGS = (  # with any of these, Keras's own AdamW does the work
    "amsgrad",
    "clipnorm",
    "clipvalue",
    "gradient_accumulation_steps",
    "loss_scale_factor",
    "use_ema",
)


class Backend(plain.Backend):
    compiles = False
    has_int8 = onednn.is_available()

    def blank(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        return keras.ops.convert_to_tensor(torch.from_numpy(np.zeros(shape, dtype)))

    def project(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        if onednn.takes(x):
            return onednn.project(x, kernel, bias)
        return functional.linear(x, kernel.to(x.dtype).T, bias.to(x.dtype))

    def project_activated(self, x: Tensor, kernel: Tensor, bias: Tensor, activation: str) -> Tensor:
        if onednn.takes(x) and onednn.fuses(activation):
            return onednn.project(x, kernel, bias, activation)
        return super().project_activated(x, kernel, bias, activation)

    def project_int8(self, x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        with torch.no_grad():
            return onednn.project_int8(x, kernel, bias)

    def score_rows(self, x: Tensor, table: Tensor, bias: Tensor) -> Tensor:
        if onednn.takes(x) and not torch.is_grad_enabled():
            return onednn.score_rows(x, table, bias).float()
        return functional.linear(x, table.to(x.dtype), bias.to(x.dtype)).float()

    def cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        rows = logits.reshape(-1, logits.shape[-1])
        losses = functional.cross_entropy(rows, targets.long().ravel(), reduction="none")
        return losses.view(targets.shape)

    def take_rows(self, table: Tensor, indices: Tensor) -> Tensor:
        is_large = table.is_cpu and table.dtype == torch.float32 and table.nbytes > 2**25
        return (
            _RowLookup.apply(indices, table) if is_large else functional.embedding(indices, table)
        )

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def normalize(self, x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
        # A CPU's kernel takes half precision with float32 weights, and widens it as it reads.
        wide = x if x.is_cpu else x.float()
        return functional.layer_norm(wide, gamma.shape, gamma, beta, epsilon).to(x.dtype)

    def split_heads(self, qkv: Tensor, heads: int) -> Sequence[Tensor]:
        return qkv.unflatten(-1, (3, heads, -1)).unbind(2)

    def join_heads(self, x: Tensor) -> Tensor:
        return x.flatten(2)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float, seeds: Any
    ) -> Tensor:
        query, key, value = (part.transpose(1, 2) for part in (query, key, value))
        if query.is_cpu and (dropout or query.dtype == torch.bfloat16) and query.shape[2] > _FEW:
            # There the fused kernel has no dropout, and takes bfloat16 at under half this speed.
            scale = 1 / math.sqrt(query.shape[-1])
            scores = torch.add(_as_bias(mask, query.dtype), query @ key.mT, alpha=scale)
            return (self.dropout(scores.softmax(-1), dropout, seeds) @ value).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
        return mixed.transpose(1, 2)

    def dropout(self, x: Tensor, rate: float, seeds: keras.random.SeedGenerator) -> Tensor:
        if not rate or not x.is_cpu:
            return functional.dropout(x, rate) if rate else x
        # A CPU draws one number at a time, so each draw of 64 bits serves four elements.
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        noise = draws.view(torch.int16)[: x.numel()].view(x.shape)
        keep = noise.ge_(int(rate * 2**16) - 2**15).to(x.dtype)
        return (x * keep).mul_(1 / (1 - rate))

    def scan(
        self, step: plain.Step, state: plain.TensorTuple, inputs: plain.TensorTuple
    ) -> plain.TensorTuple:
        # Keras's takes each step's input by index, whose gradient is as large as all of them.
        states = []
        for now in zip(*(each.unbind() for each in inputs), strict=True):
            states.append(state := step(state, now))
        return tuple(map(torch.stack, zip(*states, strict=True)))

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def compile_inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        def run(inputs: dict[str, Any]) -> Any:
            with torch.no_grad():
                return function(
                    {name: keras.ops.convert_to_tensor(it) for name, it in inputs.items()}
                )

        return run

    def cache_dtype(self, compute_dtype: str) -> str:
        return compute_dtype

    def attend_cached(self, qkv: Sequence[Tensor], cache: Any, mask: Tensor) -> Tensor:
        (query, key, value), start = qkv, int(cache.start)
        rows, length, heads, _ = query.shape
        keys, values = (
            each.unflatten(0, (rows, heads)).transpose(1, 2)[:, : start + length]
            for each in (cache.keys, cache.values)
        )
        keys[:, start:], values[:, start:] = key, value  # views, so this writes the cache
        return self.attend(query, keys, values, mask[..., : start + length], 0.0, None)

    def compile_decoder(self, model: keras.Model, function: plain.Reading) -> plain.Decoder:
        start = super().compile_decoder(model, function)
        return lambda cache: torch.no_grad()(start(cache))

    def optimizer(self, kind: Any, **options: Any) -> keras.optimizers.Optimizer:
        return (FusedAdamW if kind is keras.optimizers.AdamW else kind)(**options)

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
            if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16):
                raise ImportError("Training in several torch processes needs Keras 3.16 or later.")
            keras.distribution.initialize()  # Keras's `fit` then wraps a model in DDP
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


def _as_bias(mask: Tensor, dtype: Any) -> Tensor:
    """Every block gets the same mask, so this is worked out once."""
    if mask is None:
        return torch.zeros((), dtype=dtype)
    state = dtype, mask.numpy().tobytes()
    return prepared(mask, state, lambda: torch.where(mask, 0.0, -math.inf).to(dtype))


class _RowLookup(torch.autograd.Function):
    """torch would write 94 MB of zeros for BERT's gradient. NumPy gets them from the system."""

    @staticmethod
    def forward(context: Any, indices: Tensor, table: Tensor) -> Tensor:
        context.indices, context.shape = indices, table.shape
        return functional.embedding(indices, table)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, Tensor]:
        zeros = torch.from_numpy(np.zeros(context.shape, np.float32))
        return None, zeros.index_add_(0, context.indices.ravel(), gradient.flatten(0, -2))


@plain.saved_as("AdamW")
class FusedAdamW(keras.optimizers.AdamW):
    """Keras's AdamW with clipping by global norm, in one pass over memory instead of a dozen."""

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._positions = {id(variable): index for index, variable in enumerate(variables)}

    def _can_fuse(self, variables: list[keras.Variable]) -> bool:
        return not any(getattr(self, name) for name in _UNFUSED_SETTINGS) and all(
            id(variable) in self._positions and variable.constraint is None
            for variable in variables
        )

    def apply(self, grads: list[Tensor], trainable_variables: Any = None) -> None:
        if trainable_variables and not self.built:
            self.build(trainable_variables)
        if not trainable_variables or not self._can_fuse(trainable_variables):
            return super().apply(grads, trainable_variables)
        moments = self.variables[-2 * len(self._positions) :]  # two for each weight, in turn
        groups: dict[float, list[tuple[Tensor, ...]]] = {}
        for variable, gradient in zip(trainable_variables, grads, strict=True):
            if gradient is not None:
                at = 2 * self._positions[id(variable)]
                decay = self.weight_decay if self._use_weight_decay(variable) else 0.0
                tensors = (variable.value, gradient, moments[at].value, moments[at + 1].value)
                groups.setdefault(decay, []).append(tensors)
        scale = _clip([each for each in grads if each is not None], self.global_clipnorm)
        step = int(self.iterations)
        for decay, group in groups.items():
            weights, gradients, means, variances = map(list, zip(*group, strict=True))
            adamw(
                weights,
                gradients,
                means,
                variances,
                [],
                list(torch.full((len(group),), float(step), device=weights[0].device)),
                fused=True,
                grad_scale=scale,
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


def _clip(gradients: list[Tensor], limit: float | None) -> Tensor:
    """Clipping by global norm: what the fused kernel must still divide by, or None."""
    if not limit:
        return None
    scale = (torch.nn.utils.get_total_norm(gradients) / limit).clamp(min=1)
    if not scale.is_mps:
        return scale
    for gradient in gradients:  # before torch 2.13, an Apple GPU's kernel ignores `grad_scale`
        gradient.div_(scale)
    return None
