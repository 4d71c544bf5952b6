"""Temperature scaling: a classifier's mean score is made to equal its accuracy.

The scale goes into the head's weights, so every export and every other library has it too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from bertzoo.training.objectives import likeliest
from bertzoo.training.run_state import RunState

_LEAST_VALIDATION = 50  # examples
_LARGEST_SCALE = 20.0
_SAMPLE = 256  # training examples whose margin is measured


def matching_scale(logits: np.ndarray, targets: np.ndarray) -> float:
    """The factor for the logits at which answers' mean probability is the share that is right."""
    if targets.ndim == 2:  # multi-label: each label that is given is an answer, against 0
        right, logits = targets[logits > 0] > 0, np.outer(logits[logits > 0], [1, 0])
    else:
        right = logits.argmax(axis=1) == targets
    if not len(right):
        return 1.0
    below_best = logits - logits.max(axis=1, keepdims=True)
    accuracy = (right.sum() + 0.5) / (len(right) + 1)  # no mistake so far is not certainty
    low, high = 1 / _LARGEST_SCALE, _LARGEST_SCALE
    for _ in range(16):
        scale = (low * high) ** 0.5
        is_too_sure = np.mean(1 / np.exp(scale * below_best).sum(axis=1)) > accuracy
        low, high = (low, scale) if is_too_sure else (scale, high)
    return scale


def mean_margin(logits: np.ndarray) -> float:
    """How far the best logit is above the mean one."""
    return float((logits.max(axis=1) - logits.mean(axis=1)).mean())


def lean(logits: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, float]:
    """The logits halfway between the classes' means, and how far each class's own is above it."""
    present = np.unique(classes)
    means = np.stack([logits[classes == each].mean(axis=0) for each in present])
    middle = means.mean(axis=0)
    return middle, max(float((means - middle)[np.arange(len(present)), present].mean()), 1e-6)


class Calibration(keras.callbacks.Callback):
    """Scales the head when training ends: by the validation set, or else by the linear probe."""

    def __init__(self, training_set: Any, validation_set: Any, state: RunState, last: int) -> None:
        super().__init__()
        self.training_set, self.state, self.last = training_set, state, last
        is_enough = validation_set is not None and len(validation_set) >= _LEAST_VALIDATION
        self.validation_set = validation_set if is_enough else None
        self._known: dict[bytes, tuple[float, Any]] = {}  # by the head that each is for

    def correction(self, validation_logits: np.ndarray | None = None) -> tuple[float, Any]:
        """A scale for the logits, and a shift to add first. Pass the logits if they are at hand."""
        if self.state.ended_as == self.last:  # a finished run's weights have them already
            return 1.0, 0.0
        if (head := b"".join(map(bytes, self.model.classifier.get_weights()))) not in self._known:
            self._known[head] = self._measure(validation_logits)
        return self._known[head]

    def _measure(self, logits: np.ndarray | None) -> tuple[float, Any]:
        reader, state = self.model.reader, self.state
        is_soft = (self.training_set.targets % 1).any()  # such labels say how sure to be
        if is_soft or (self.validation_set is None and state.honest_margin is None):
            return 1.0, 0.0
        if self.validation_set is not None:
            windows, targets, _ = self.validation_set.reference
            targets = targets.round() if self.model.multi_label else likeliest(targets)
            return matching_scale(reader.logits(windows) if logits is None else logits, targets), 0
        windows, classes, _ = self.training_set.reference
        sample, chosen = windows.sample(_SAMPLE * (8 if state.honest_lean else 1))
        logits, shift = reader.logits(sample), np.zeros(1, np.float32)
        if state.honest_lean:  # fine-tuning learns a rare class by heart, and then never gives it
            middle, gap = lean(logits, classes[chosen])
            shift = gap * np.array(state.honest_lean, np.float32) - middle
        scale = (state.honest_margin or 0.0) / max(mean_margin(logits + shift), 1e-6)
        return float(np.clip(scale, 1 / _LARGEST_SCALE, _LARGEST_SCALE)), shift

    def on_train_end(self, logs: Any = None) -> None:
        (kernel, bias), (scale, shift) = self.model.classifier.get_weights(), self.correction()
        self.model.classifier.set_weights([scale * kernel, scale * (bias + shift)])

    @contextmanager
    def applied(self) -> Iterator[None]:
        """For saving a model in the middle of a run."""
        weights = self.model.classifier.get_weights()
        self.on_train_end()
        try:
            yield
        finally:
            self.model.classifier.set_weights(weights)
