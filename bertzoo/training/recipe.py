"""The paper's way to train: AdamW, warm-up then linear decay, and clipping at 1."""

from dataclasses import asdict, dataclass

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel, Transformer
from bertzoo.backends import Tensor
from bertzoo.backends.compiling import compiler
from bertzoo.backends.kernels import kernels
from bertzoo.training.accumulation import Accumulating

_OPTIMIZERS = {"adamw": keras.optimizers.AdamW, "lamb": keras.optimizers.Lamb}


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    warmup: float = 0.1  # under 1, a share of the updates; else their number
    weight_decay: float = 0.01
    accumulate: int = 1
    optimizer: str = "adamw"

    def __post_init__(self) -> None:
        if self.optimizer not in _OPTIMIZERS:
            raise ValueError(
                f'`optimizer` must be "adamw" or "lamb", not {self.optimizer!r}. '
                "For another, call compile()."
            )
        for name in ("learning_rate", "warmup", "weight_decay"):
            value = getattr(self, name)
            if not isinstance(value, int | float | np.number) or not 0 <= value < np.inf:
                raise ValueError(f"`{name}` must be a number, 0 or more, not {value!r}.")

    def make_optimizer(
        self, model: keras.Model, first: int, last: int
    ) -> keras.optimizers.Optimizer:
        """A new optimizer for batches `first` to `last` of a run."""
        updates = -(-last // self.accumulate)
        warmup = round(self.warmup * updates if self.warmup < 1 else self.warmup)
        optimizer = kernels.optimizer(
            _OPTIMIZERS[self.optimizer],
            learning_rate=WarmupThenDecay(
                self.learning_rate, warmup, updates, first // self.accumulate
            ),
            weight_decay=self.weight_decay,
            epsilon=1e-6,
            global_clipnorm=1.0,
        )
        biases_and_norms = [weight for weight in model.weights if weight.ndim < 2]
        optimizer.exclude_from_weight_decay(var_list=biases_and_norms)
        return Accumulating(optimizer, self.accumulate) if self.accumulate > 1 else optimizer


def default_learning_rate(backbone: BackboneModel, optimizer: str | None, is_small: bool) -> float:
    """The papers' rates for BERT-base and GPT-1. Narrower models need higher ones."""
    if not backbone.trainable_weights:
        return 3e-3
    if not isinstance(backbone, Transformer):
        return 1e-3 if backbone.trained else 5e-3
    fine_tuning, pretraining = (6.25e-5, 2.5e-4) if backbone.config.causal else (3e-5, 1e-4)
    fine_tuning = max(fine_tuning, 5e-5 * is_small)  # the highest that the BERT paper tries
    base_rate = fine_tuning if backbone.trained else pretraining
    base_rate *= 30 if backbone.config.lora_rank else 1  # adapters start at zero, and are few
    if optimizer == "lamb":  # whose steps are relative to the size of each weight
        return 20 * base_rate
    return min(1e-3, base_rate * 768 / backbone.config.hidden_size)


def seed_dropout(model: keras.Model, seed: int) -> None:
    states = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    starts = np.random.default_rng(seed).integers(2**31, size=len(states))
    for state, start in zip(states, starts, strict=True):
        state.assign(np.array([start, 0]))


@keras.saving.register_keras_serializable("bertzoo.optimizers")
@dataclass
class WarmupThenDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Linear warm-up to `peak`, then linear decay. No update is wasted on a rate of zero."""

    peak: float
    warmup: int
    updates: int
    first_update: int = 0

    def __post_init__(self) -> None:
        rise, fall = max(self.warmup, 1), max(self.updates - self.warmup, 1)
        self._numbers = compiler.as_inputs(self.peak, self.first_update, self.updates, rise, fall)

    def __call__(self, step: Tensor) -> Tensor:
        peak, first, updates, rise, fall = self._numbers
        update = ops.cast(step, "float32") + first
        return peak * ops.clip(ops.minimum((update + 1) / rise, (updates - update) / fall), 0, 1)

    def get_config(self) -> dict[str, float]:
        return asdict(self)
