"""The logits of a whole text or pair, of any length, for classification and regression."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.distribution import distribution
from bertzoo.inference.prefetch import one_ahead
from bertzoo.text.inputs import as_texts, prefixed
from bertzoo.text.long_texts import Windowed, in_windows, text_chunks
from bertzoo.text.sequences import spans
from bertzoo.training.batches import Evaluation
from bertzoo.training.examples import Examples

_TOKENS_IN_EXAMPLE = 4096  # a longer text trains in parts, so that one example fits in memory


class Labelled(NamedTuple):
    """Examples as they were given, before the longest were split for training."""

    windows: Windowed
    targets: np.ndarray
    weights: np.ndarray


class Reader:
    """Runs the model on each window, and takes the mean of their logits.

    Where the model `takes_best_window`, it takes the largest: one passage is enough for a text to
    have one label of several, or to match a query.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def __call__(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        model, inputs = self.model, dict(inputs)
        if (present := inputs.pop("has_window", None)) is None:
            return model.classifier(model.readout(inputs, training), training=training)
        orders = (model.readout.group,) if model.readout.group else ()
        inputs["first_tokens"] = ops.reshape(inputs["first_tokens"], (-1, *orders))
        logits = ops.reshape(self(inputs, training), (*ops.shape(present), model.classifier.units))
        present = present[..., None]
        if model.takes_best_window(bool(model.takes_pairs)):
            return ops.max(ops.where(present > 0, logits, logits[:, :1]), axis=1)
        return ops.sum(logits * present, axis=1) / ops.maximum(ops.sum(present, axis=1), 1)

    def windows(self, x: Any) -> Windowed:
        """Texts, pairs or padded arrays, checked and encoded."""
        if (prompt := getattr(self.model, "prompt", "")) and not isinstance(x, dict):
            x = prefixed(prompt, as_texts(x)[0])
        return self.model.readout.windows(x, self._encode)

    def _encode(self, x: Any) -> Windowed:
        model = self.model
        if model.takes_pairs and isinstance(x, list) and any(isinstance(it, str) for it in x):
            raise ValueError(
                "This model was trained on pairs of texts. Pass each as a tuple, (first, second)."
            )
        if model.truncate or isinstance(x, dict):
            return Windowed.one_each(model.sequences(x))
        windows = in_windows(model.tokenizer, as_texts(x)[0])
        model.sequences(windows.sequences)  # checks them
        return windows

    def read(self, x: Any) -> np.ndarray:
        """`logits` of any number of examples. The next are tokenised while the device runs."""
        if isinstance(x, dict) or self.model.truncate or not distribution.accelerators():
            return self.logits(self.windows(x))
        chunks = list(text_chunks(as_texts(x)[0])) or [[]]
        return np.concatenate(list(map(self.logits, one_ahead(self.windows, chunks))))

    def logits(self, windows: Windowed) -> np.ndarray:
        logits = self.model.readout.logits(windows.sequences)
        takes_best = np.reshape(self.model.takes_best_window(windows.is_pair), (-1, 1))
        return np.where(takes_best, windows.largest(logits), windows.mean(logits))

    def vectors(self, windows: Windowed) -> np.ndarray:
        """What the head reads of each text, on average."""
        model, width = self.model, self.model.backbone.config.hidden_size
        vectors = model.runner.per_sequence(self._read, windows.sequences, width)
        return windows.mean(vectors)

    def _read(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.cast(self.model.readout(inputs, False), "float32")

    def examples(self, x: Any, targets: np.ndarray, weights: np.ndarray) -> Examples:
        """An example's windows go through the model in one step, and have one loss."""
        given = Labelled(self.windows(x), targets, weights)
        (sequences, counts, _), group = given.windows, self.model.readout.group
        if counts.max() == 1:
            return Examples(sequences, targets, weights, group=group, reference=given)
        parts = -(-counts // max(2, _TOKENS_IN_EXAMPLE // self.model.max_length))
        text = np.arange(len(counts)).repeat(parts)
        sizes = (counts[text] + spans(np.zeros_like(parts), parts)) // parts[text]
        sequences, present = sequences.in_groups(sizes * (group or 1))
        return Examples(
            sequences,
            targets[text],
            (weights / parts)[text],
            group=present.shape[1],
            extra_inputs={"has_window": present[:, :: group or 1].astype(np.float32)},
            reference=given,
        )

    def test(self, examples: Examples) -> Evaluation:
        windows, targets, weights = examples.reference
        logits = self.logits(windows)
        return [(targets, logits, weights)], self.model.objective.scores(targets, logits)
