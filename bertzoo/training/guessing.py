"""Telling the user when a run has learned nothing."""

from typing import Any

import numpy as np

from bertzoo.notices import warn
from bertzoo.training.examples import Examples

_LEAST_CROSS_VALIDATED = 100  # examples. On fewer, a good model often looks like a guess.


def warn_if_guessing(
    logs: dict[str, Any], training_set: Any, validation_set: Any, unseen: dict[str, float] | None
) -> None:
    """By the last epoch's `logs`, and by a linear probe's scores on `unseen` examples."""
    if not isinstance(training_set, Examples):
        return
    if "val_loss" in logs:
        scores = {name[4:]: value for name, value in logs.items() if name.startswith("val_")}
        checks = {"on the validation data": (scores, validation_set)}
    else:
        checks = {"on the training data": (logs, training_set)}
        if unseen and len(training_set) >= _LEAST_CROSS_VALIDATED:
            checks["in cross-validation"] = unseen, training_set
    for where, (scores, examples) in checks.items():
        if evidence := _evidence(scores, examples):
            return warn(
                f"The model is no better than always guessing the same answer: {where}, its "
                f"{evidence}. Check the labels and the learning rate, or add examples."
            )


def _evidence(scores: dict[str, Any], examples: Examples) -> str | None:
    for name in scores.keys() & {"matthews", "spearman"}:
        is_chance = scores[name] <= min(len(examples) ** -0.5, 0.2)  # one standard error
        return f"{name.title()} correlation is {scores[name]:.2f}" if is_chance else None
    if "f1" in scores:
        return f"F1 is {scores['f1']:.2f}" if scores["f1"] < 0.02 else None
    if not (counted := examples.weights.ravel() > 0).any():
        return None
    if np.ptp(examples.weights.ravel()[counted]) and not examples.extra_inputs:
        return None  # the user's weights may favour a rare answer
    targets = examples.targets[counted]
    if "accuracy" in scores:
        guess = np.unique(targets, axis=0, return_counts=True)[1].max() / len(targets)
        if scores["accuracy"] <= guess + 1e-6 < 1:
            return f"accuracy is {scores['accuracy']:.2f}, and a guess's is {guess:.2f}"
    elif (
        targets.dtype.kind == "f"
        and targets.shape[1:] == (1,)
        and scores["loss"] >= (guess := targets.var()) > 0
    ):
        return f"loss is {scores['loss']:.3g}, and a guess's is {guess:.3g}"
    return None
