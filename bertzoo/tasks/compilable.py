"""`compile` for tasks: whatever the user leaves out stays the task's own."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import keras
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor, backend
from bertzoo.tasks.task import Task
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import objectives


@dataclass
class _Compiled:
    """What the user gave `compile`. In an object of its own, where Keras does not track it."""

    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def has_optimizer(self) -> bool:
        return self.arguments.get("optimizer") is not None


class Compilable(Task):
    """A task with a loss and metrics of its own."""

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer) -> None:
        super().__init__(backbone, tokenizer)
        self._compiled = _Compiled()

    # What a task may define. The defaults are those for choosing one of several classes.

    def _activate(self, logits: Tensor) -> Tensor:
        """Logits to what metrics take."""
        return ops.softmax(logits)

    def _default_loss(self) -> keras.Loss:
        return keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def _default_metrics(self) -> list[keras.Metric]:
        """Those that can be averaged step by step, and so are logged during training."""
        return [keras.metrics.SparseCategoricalAccuracy(name="accuracy")]

    def _metric_inputs(self, metric: keras.Metric, y: Tensor, logits: Tensor) -> tuple[Any, Any]:
        # A softmax over a vocabulary is costly, and changes no ranking.
        is_ranking = type(metric).__name__.endswith("CategoricalAccuracy")
        return y, logits if is_ranking or objectives.takes_logits(metric) else self._activate(
            logits
        )

    # Keras's methods

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Keras's `compile`. The optimizer, loss and metrics that you leave out stay the task's."""
        if loss is not None:
            objectives.check_loss(loss)
        optimizer = keras.optimizers.get(optimizer)
        self._compiled = _Compiled({"optimizer": optimizer, "loss": loss, **kwargs})
        self._compile_with(optimizer)

    def get_compile_config(self) -> dict[str, Any]:
        # The recipe is left out: its schedule has decayed to zero, and each fit makes a new one.
        return keras.saving.serialize_keras_object(self._compiled.arguments)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras on torch names its optimizers by classes that no other backend can run.
        text = re.sub(
            r"keras\.src\.backend\.torch\.optimizers\.\w+", "keras.optimizers", json.dumps(config)
        )
        self.compile(**keras.saving.deserialize_keras_object(json.loads(text)))
        if self.optimizer is not None and all(head.built for head in self.heads.values()):
            self.optimizer.build(self.trainable_variables)

    def __dir__(self) -> list[str]:
        # Keras saves what it finds through dir(). The recipe's moments would triple the file.
        hidden = () if self._compiled.has_optimizer else ("optimizer",)
        return [name for name in super().__dir__() if name not in hidden]

    def _compile_with(self, optimizer: Any) -> None:
        given = {
            name: value for name, value in self._compiled.arguments.items() if value is not None
        }
        # Batches differ in shape, and a run counts and checks each. The results are the same.
        given.pop("steps_per_execution", None)
        plain = keras.tree.flatten(given.pop("metrics", self._default_metrics()))
        weighted = keras.tree.flatten(given.pop("weighted_metrics", []))
        metrics = [
            objectives.PackedMetric(self._metric(metric), self._metric_inputs, is_weighted)
            for group, is_weighted in ((plain, False), (weighted, True))
            for metric in group
        ]
        defaults = {"loss": self._default_loss()}
        if backend().compiles_training and not given.get("run_eagerly"):
            defaults["jit_compile"] = True  # TensorFlow uses XLA on a CPU only when asked
        super().compile(**{**defaults, **given, "optimizer": optimizer}, weighted_metrics=metrics)

    def _metric(self, metric: Any) -> keras.Metric:
        """A metric object. What "accuracy" means depends on the task."""
        for own in self._default_metrics():
            if metric == own.name or (metric, own.name) == ("acc", "accuracy"):
                own.name = metric
                return own
        return objectives.as_metric(metric)
