"""Keras's AdamW on PyTorch's fused kernel."""

from typing import Any

import keras
import torch
from torch.optim.adamw import adamw

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import saved_as

_UNFUSED_SETTINGS = (  # with any of these, Keras's own AdamW does the work
    "amsgrad",
    "clipnorm",
    "clipvalue",
    "gradient_accumulation_steps",
    "loss_scale_factor",
    "use_ema",
)
_LATE_STEP = 1e9


@saved_as("AdamW")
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
        scale = None  # what the kernel divides the gradients by
        if self.global_clipnorm:
            norm = torch.nn.utils.get_total_norm([each for each in grads if each is not None])
            scale = (norm / self.global_clipnorm).clamp(min=1)
        # Keras adds epsilon before it corrects Adam's bias, and torch after. So the correction goes
        # into the rate, and torch gets a step so late that it makes none.
        rate = keras.ops.convert_to_tensor(self.learning_rate, "float32").detach()
        step, on_host = (self.iterations.value + 1).float(), reads_freely(rate)
        correction = (1 - self.beta_2**step).sqrt() / (1 - self.beta_1**step)
        for decay, group in groups.items():
            weights, gradients, means, variances = map(list, zip(*group, strict=True))
            if decay and not on_host:  # the kernel takes the decay only as a Python number
                with torch.no_grad():
                    torch._foreach_mul_(weights, 1 - rate * decay)
            adamw(
                weights,
                gradients,
                means,
                variances,
                [],
                list(rate.new_full((len(group),), _LATE_STEP)),
                fused=True,
                grad_scale=scale,
                amsgrad=False,
                beta1=self.beta_1,
                beta2=self.beta_2,
                lr=float(rate * correction) if on_host else rate * correction,
                weight_decay=decay / float(correction) if on_host else 0.0,
                eps=self.epsilon,
                maximize=False,
            )
        self.iterations.assign_add(1)


def reads_freely(tensor: Tensor) -> bool:
    """Reading a value would make the host wait for a CUDA GPU, and cannot be part of a graph."""
    return not tensor.is_cuda
