"""What classification and regression share: one answer for a text or a pair."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel, BiLstm
from bertzoo.backends import Tensor
from bertzoo.tasks.supervised import Supervised
from bertzoo.text.groups import as_groups
from bertzoo.text.highlighting import Highlighted
from bertzoo.text.inputs import as_strings, as_texts, like_input
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.examples import Examples
from bertzoo.training.rows import Rows


class WordWeight(NamedTuple):
    """`text` is the caller's string from `start` to `end`."""

    text: str
    start: int
    end: int
    score: float


class WholeText(Supervised):
    """With `both_orders`, a pair is read as (a, b) and as (b, a), and the two vectors are added.

    That is GPT-1's form for similarity, where neither text comes first. `fit` sets `takes_pairs` to
    whether the examples were pairs, or to None if only some were.
    """

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        both_orders: bool = False,
        takes_pairs: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        self.both_orders, self.takes_pairs = both_orders, takes_pairs

    @property
    def input_axes(self) -> tuple[str | int, ...]:
        return ("batch", 2, "length") if self.both_orders else super().input_axes

    def word_weights(self, text: Any) -> Any:
        """For a BiLSTM: each word of the text, with its share of the vector that the head reads."""
        if not isinstance(self.backbone, BiLstm) or self.layer_mix:
            raise ValueError("Only a BiLSTM's pooling weighs words. See `attention` for the rest.")
        self._require_trained("classifier")
        texts, single = as_strings(text, "text")
        results = []
        columns = texts, self.tokenizer(texts), self.attention(texts)
        for whole, tokens, maps in zip(*columns, strict=True):
            ends = [end for _, end in tokens.offsets[1:-1]]
            read = max(ends, default=0)
            words = [
                each for each in self.tokenizer.words([whole[: read + 1]])[0] if each[0] < read
            ]
            word_of = np.searchsorted([start for start, _ in words[1:]], ends)
            shares = np.bincount(word_of, maps[0, 0, 0, 1:-1], len(words))[: len(words)].tolist()
            weights = (
                WordWeight(whole[start:end], start, end, share)
                for (start, end), share in zip(words, shares, strict=True)
            )
            results.append(Highlighted(weights, whole, shaded=True))
        return like_input(results, single)

    def _encode(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        vectors = super()._encode(inputs, training)
        if ops.ndim(vectors) == 2:
            return vectors
        if "first_tokens" in inputs:  # a single text has no second order
            vectors = ops.where(inputs["first_tokens"][..., None] >= 0, vectors, 0)
        return ops.sum(vectors, axis=1)

    def _meet_words(self, rows: Rows) -> None:
        super()._meet_words(rows)
        kinds = set() if isinstance(rows.x, dict) else {isinstance(each, tuple) for each in rows.x}
        self.takes_pairs = kinds.pop() if len(kinds) == 1 else None

    def _examples_of(self, x: Any, targets: np.ndarray, weights: np.ndarray) -> Examples:
        return Examples(self._orders(x), targets, weights, group=2 if self.both_orders else None)

    def _orders(self, x: Any) -> Sequences:
        """One sequence an example, or two with `both_orders`."""
        if self.takes_pairs and isinstance(x, list) and any(isinstance(each, str) for each in x):
            raise ValueError(
                "This model was trained on pairs of texts. Pass each as a tuple, (first, second)."
            )
        if not self.both_orders:
            return self._sequences(x)
        if isinstance(x, dict) and x["token_ids"].ndim == 3:
            return self._checked(as_groups(x, 2, 2, "with both_orders is a pair in each order"))
        if isinstance(x, dict):
            return self._sequences(x).in_groups([1] * len(x["token_ids"]), 2)[0]
        orders = [
            [text] if isinstance(text, str) else [text, text[::-1]] for text in as_texts(x)[0]
        ]
        sequences = self._sequences([text for each in orders for text in each])
        return sequences.in_groups(list(map(len, orders)), 2)[0]

    def _logits(self, sequences: Sequences) -> np.ndarray:
        units = self.classifier.units
        if not self.both_orders:
            return self._runner.per_sequence("__call__", sequences, units)
        # The head is linear, so adding the orders' logits adds their vectors, and the bias twice.
        present, bias = np.flatnonzero(sequences.lengths), self.classifier.bias.numpy()
        logits = np.zeros((len(sequences), units), np.float32)
        logits[present] = (
            self._runner.per_sequence("__call__", sequences.take(present), units) - bias
        )
        return logits[::2] + logits[1::2] + bias
