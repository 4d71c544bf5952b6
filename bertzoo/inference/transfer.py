"""Other papers' additions to fine-tuning: ELMo's layer mix; GPT-1's auxiliary loss and pairs."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.inference.readout import Readout
from bertzoo.layers.pooling import pool
from bertzoo.text.groups import as_groups
from bertzoo.text.inputs import as_texts
from bertzoo.text.long_texts import Windowed
from bertzoo.text.sequences import Sequences, spans
from bertzoo.training.batches import Batch
from bertzoo.training.examples import ExampleBatches


class TransferReadout(Readout):
    """Follows the model's `layer_mix` and `lm_weight`."""

    def vectors(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        model, inputs = self.model, dict(inputs)
        weights = inputs.pop("next_token_weights", None)
        has_loss = weights is not None and not model.freeze
        if not (has_loss or model.layer_mix):
            return super().vectors(inputs, training)
        outputs = self.backbone(inputs, training=training, hidden_states=model.layer_mix)
        x = outputs["sequence_output"]
        if has_loss:
            next_tokens = ops.roll(inputs["token_ids"], -1, axis=1)
            losses = kernels.cross_entropy(self.backbone.embeddings.logits(x), next_tokens)
            model.add_loss(model.lm_weight * ops.mean(losses * weights))
        # In the lower layers [CLS] has hardly seen the text yet, so a mix is pooled by mean.
        x, mode = (model.mix(outputs["hidden_states"]), "mean") if model.layer_mix else (x, "last")
        return pool(x, inputs, mode) if model.pools else x


class BothOrders(TransferReadout):
    """GPT-1's form for similarity: the vectors of (a, b) and of (b, a) are added."""

    group = 2

    def __call__(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        vectors = super().__call__(inputs, training)
        if ops.ndim(vectors) == 2:
            return vectors
        if "first_tokens" in inputs:  # a single text has no second order
            vectors = ops.where(inputs["first_tokens"][..., None] >= 0, vectors, 0)
        return ops.sum(vectors, axis=1)

    def logits(self, sequences: Sequences) -> np.ndarray:
        # The head is linear, so adding the orders' logits adds their vectors, and the bias twice.
        bias = self.model.classifier.bias.numpy()
        logits = self.model.runner.per_sequence(self.model, sequences, len(bias), absent=bias)
        return logits[::2] + logits[1::2] - bias

    def windows(self, x: Any, encode: Callable[[Any], Windowed]) -> Windowed:
        """Each window is followed by its other order, which is empty for a single text."""
        if isinstance(x, dict) and x["token_ids"].ndim == 3:
            pairs = as_groups(x, 2, 2, "with both_orders is a pair in each order")
            orders, both = (
                np.full(len(pairs) // 2, 2),
                Windowed.one_each(self.model.sequences(pairs)),
            )
        elif isinstance(x, dict):
            orders, both = np.ones(len(x["token_ids"]), int), encode(x)
        else:
            texts = [[it] if isinstance(it, str) else [it, it[::-1]] for it in as_texts(x)[0]]
            orders, both = np.array([*map(len, texts)], int), encode([*chain(*texts)])
        example = np.arange(len(orders)).repeat(orders).repeat(both.counts)
        by_window = np.lexsort((spans(np.zeros_like(both.counts), both.counts), example))
        counts = both.counts[np.cumsum(orders) - 1]
        sequences, _ = both.sequences.take(by_window).in_groups(orders.repeat(counts), 2)
        return Windowed(sequences, counts, orders == 2)


class NextTokenBatches(ExampleBatches):
    """The inputs also hold each token's weight in the auxiliary loss. Examples weigh the same."""

    def share(self, step: int, replica: int) -> Batch:
        inputs, targets, weights = super().share(step, replica)
        numbers = inputs["sequence_ids"]
        lengths = np.bincount(numbers.ravel(), minlength=inputs["first_tokens"].size + 1)
        by_example = lengths[1:].reshape(self.slots, -1)
        counts = np.count_nonzero(by_example, axis=1, keepdims=True) * (by_example - 1)
        shares = np.append(0, 1 / np.maximum(counts, 1))[numbers]  # number 0 is the padding
        shares *= inputs["position_ids"] < lengths[numbers] - 1  # a last token has no target
        scale = numbers.size * self.batching.replicas * self.per_epoch / len(self.examples)
        return inputs | {"next_token_weights": (scale * shares).astype("f4")}, targets, weights
