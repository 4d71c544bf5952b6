"""The data source of a task that learns from labelled examples."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bertzoo.training.batches import Batches, Batching, Data, Evaluation
from bertzoo.training.examples import ExampleBatches, Examples
from bertzoo.training.keras_metrics import LEAST_WEIGHT
from bertzoo.training.plan import Plan, plan_for, spare_share
from bertzoo.training.rows import Rows, first_steps, hold_out, read_rows, read_validation_rows


@dataclass
class LabelledData:
    """It reads and splits the rows. The model encodes them, in its `examples`."""

    model: Any
    make_batches: Callable[[Examples, Batching, int], Batches] = ExampleBatches
    takes_targets: bool = True  # whether `fit` needs a `y`

    def check(self, x: Any, y: Any) -> None:
        """Raise what `fit` would raise about these examples, and leave the model as it is."""
        rows, restore = self._checked(read_rows(x, y)), self.model.snapshot()
        try:
            self.model.infer_labels(rows)
            self.model.infer_options(rows)
            self.model.examples(rows)
        finally:
            restore()

    def split(
        self, data: Data, validation: Data, share: float | None, class_weight: Any
    ) -> tuple[Examples, Examples | None, Plan]:
        """The training set, the validation set or else `share` of the data, and the plan.

        A `share` of None holds out enough to calibrate on, if the data can spare it.
        """
        model = self.model
        rows = self._checked(read_rows(data.x, data.y, data.sample_weight, data.steps))
        rows, model.columns = rows._replace(for_format_1=data.holdout_seed is None), None
        model.infer_labels(rows)
        is_x_alone = isinstance(validation.x, list) and not self.takes_targets
        given = (validation.x,) if is_x_alone else validation.x
        held_out = None if given is None else read_validation_rows(given, validation.steps)
        labels, seed = len(model.label_set or ()), data.holdout_seed or 0
        if given is None and share:
            rows, held_out = hold_out(rows, model.file_kind, share, seed)
        elif given is None and share is None and (share := spare_share(len(rows.weights), labels)):
            with suppress(ValueError):  # where all the texts of each label are the same
                rows, held_out = hold_out(rows, model.file_kind, share, seed)
        model.infer_options(rows)
        examples = model.examples(model.training_rows(rows), class_weight)
        plan = Plan() if rows.for_format_1 else self._plan(examples)
        size = (rows.batch_size or plan.batch_size) if data.batch_size is None else data.batch_size
        if held_out is None:
            return examples, None, plan._replace(batch_size=size)
        held_out = first_steps(held_out, validation.steps, validation.batch_size or size)
        held_out = self._checked(held_out)._replace(for_format_1=rows.for_format_1)
        return examples, model.examples(held_out), plan._replace(batch_size=size)

    def _plan(self, examples: Examples) -> Plan:
        labels = 0 if examples.per_token else len(self.model.label_set or ())
        from_embedder = self.model.product().options.get("pooling") not in (None, "pooler")
        return plan_for(len(examples), int(examples.lengths.sum()), labels, from_embedder)

    def batches(self, training_set: Examples, batching: Batching) -> Batches:
        return self.make_batches(training_set, batching, self.model.backbone.column_cost)

    def test_set(self, data: Data) -> Examples:
        rows = read_rows(data.x, data.y, data.sample_weight, data.steps)
        rows = first_steps(rows, data.steps, data.batch_size or 32)
        return self.model.examples(self._checked(rows))

    def test(self, test_set: Examples) -> Evaluation:
        return self.model.test(test_set)

    def _checked(self, rows: Rows) -> Rows:
        if not len(rows.weights):
            raise ValueError("There are no examples: x is empty.")
        if self.takes_targets and not rows.y:
            raise ValueError(
                "The targets are missing: pass y, with one for each example, or a dataset."
            )
        if rows.y and not self.takes_targets:
            raise ValueError("This objective takes no y: the order of an example's texts says it.")
        return rows._replace(weights=np.maximum(rows.weights, LEAST_WEIGHT))
