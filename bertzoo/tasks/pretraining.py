"""BERT's pretraining: fill in masked tokens, and tell whether one text follows another."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo import layers
from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor, backend
from bertzoo.tasks.self_supervised import SelfSupervised, TestText
from bertzoo.text.documents import Documents
from bertzoo.text.inputs import Text, as_texts, check_count, like_input, side_by_side
from bertzoo.text.masking import NOISE_KINDS, Masker
from bertzoo.text.tokenizer import MASK, Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.objectives import TokenCrossEntropy, weights_for_mean
from bertzoo.training.paired_batches import PairedBatches


class Filling(NamedTuple):
    """A token for a mask. `mask` counts the text's masks from 0."""

    mask: int
    token: str
    score: float


class Masking(NamedTuple):
    """A text as training shows it, and for each chosen position the token to guess."""

    tokens: list[str]
    targets: dict[int, str]


@keras.saving.register_keras_serializable("bertzoo")
class Pretraining(SelfSupervised):
    """The masked-token head and, if `nsp`, the next-sentence head. Their losses are summed.

    Training chooses `mask_rate` of the tokens; with `whole_word`, a word's pieces go together.
    """

    task = "pretraining"

    def __init__(
        self,
        backbone: Transformer,
        tokenizer: Tokenizer,
        nsp: bool = True,
        mask_rate: float = 0.15,
        whole_word: bool = False,
    ) -> None:
        super().__init__(backbone, tokenizer)
        if not isinstance(mask_rate, int | float) or not 0 < mask_rate <= 1:
            raise ValueError(f"`mask_rate` must be over 0 and at most 1, not {mask_rate!r}.")
        config = backbone.config
        self.nsp, self.mask_rate, self.whole_word = nsp, mask_rate, whole_word
        self.mlm_loss = keras.metrics.Mean(name="mlm_loss")
        self.masked_token_head = layers.MaskedTokenHead(
            config.vocab_size,
            config.hidden_size,
            config.activation,
            config.norm_epsilon,
            dtype=self.dtype_policy,
            name="masked_token_head",
        )
        if nsp:
            self.next_sentence_head = layers.NextSentenceHead(
                dtype="float32", name="next_sentence_head"
            )
            self.nsp_loss = keras.metrics.Mean(name="nsp_loss")
            self.nsp_accuracy = keras.metrics.SparseCategoricalAccuracy(name="nsp_accuracy")
        for head in self.heads.values():
            head.build((None, config.hidden_size))
        self.build()

    @classmethod
    def uses_pooler(cls, options: dict[str, Any]) -> bool:
        return options.get("nsp", True)

    @property
    def least_documents(self) -> int:
        return 2 if self.nsp else 1

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`mlm_logits` (B, L, V) and `nsp_logits` (B, 2), where class 0 means "follows".

        Given `masked_positions` (B, P) and `first_positions` (B, S), as in training, the heads run
        only there: (B, P, V) and (B, S, 2).
        """
        take = backend().take_in_rows
        rest = {name: array for name, array in inputs.items() if not name.endswith("_positions")}
        x = self.backbone(rest, training=training)["sequence_output"]
        chosen = take(x, inputs["masked_positions"]) if "masked_positions" in inputs else x
        logits = {"mlm_logits": self._token_logits(chosen, training)}
        if self.nsp:
            firsts = take(x, inputs["first_positions"]) if "first_positions" in inputs else x[:, 0]
            logits["nsp_logits"] = self.next_sentence_head(self.backbone.pooler(firsts))
        return logits

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        """`y` and its weights are dicts of "mlm" and "nsp". A compiled loss replaces the first."""
        heads = [("mlm", partial(super().compute_loss, x, training=training), self.mlm_loss)]
        if self.nsp:
            heads.append(("nsp", TokenCrossEntropy(), self.nsp_loss))
        total = 0.0
        for name, loss, tracker in heads:
            given = sample_weight[name] if sample_weight else ops.ones_like(y[name], "float32")
            weights, count = weights_for_mean(given, training)
            mean = loss(y[name], y_pred[f"{name}_logits"], weights)
            tracker.update_state(mean * backend().loss_divisor(), sample_weight=count)
            total += mean
        return total

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        weights = sample_weight or {}
        if self.nsp:
            self.nsp_accuracy.update_state(y["nsp"], y_pred["nsp_logits"], weights.get("nsp"))
        return super().compute_metrics(x, y["mlm"], y_pred["mlm_logits"], weights.get("mlm"))

    def mask(self, text: Any, seed: int = 0) -> Any:
        """One of the ways in which training could hide parts of this text."""
        texts, single = as_texts(text)
        padded, vocabulary = self.tokenizer.pad(texts), self.tokenizer.vocabulary
        is_real = padded["padding_mask"]
        noise = np.random.default_rng(seed).random((NOISE_KINDS, *is_real.shape))
        results = [
            Masking(
                [vocabulary[token_id] for token_id in seen[real]],
                {
                    int(at): vocabulary[was]
                    for at, was in zip(positions[used], targets[used], strict=True)
                },
            )
            for real, seen, positions, targets, used in zip(
                is_real, *self._masker()(padded["token_ids"], is_real, noise), strict=True
            )
        ]
        return like_input(results, single)

    def fill_mask(self, text: Any, top_k: int = 5) -> Any:
        """The `top_k` likeliest tokens for each [MASK] of the text: by mask, best first."""
        self._require_trained("masked_token_head")
        check_count("top_k", top_k)
        texts, single = as_texts(text)
        sequences = self._sequences(texts)
        is_mask = sequences.token_ids == self.tokenizer.id_of("mask_token")
        counts = [int(each.sum()) for each in sequences.split(is_mask)]
        for position, (each, count) in enumerate(zip(texts, counts, strict=True)):
            self._check_masks(
                each, count, "The text" if single else f"The text at position {position}"
            )
        hidden_size = self.backbone.config.hidden_size
        vectors = self._runner.per_token(
            "_hidden_states", sequences, hidden_size, wanted=is_mask, layers=(-1,)
        )
        best = self._best_tokens(vectors, top_k)
        results = [
            [Filling(mask, *candidate) for mask in range(count) for candidate in next(best)]
            for count in counts
        ]
        return like_input(results, single)

    def next_sentence(self, first: Any, second: Any) -> Any:
        """The probability that `second` follows `first`."""
        self._require_trained("next_sentence_head")
        pairs, single = side_by_side(first=first, second=second)
        follows = self._runner.per_sequence("_follows", self._sequences(pairs))
        return like_input(follows.tolist(), single)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Use fill_mask or next_sentence, or call the model on tensors for logits.")

    def _masker(self) -> Masker:
        return Masker(self.tokenizer, self.mask_rate, self.whole_word)

    def _batches(self, training_set: Documents, batching: Batching) -> PairedBatches:
        return PairedBatches(training_set, self.tokenizer, self._masker(), self.nsp, batching)

    def _test(self, test_set: TestText) -> tuple[dict[str, Any], dict[str, float]]:
        logs = self._test_logs(test_set, self.default_batch_size)
        return logs | {"loss": logs["mlm_loss"] + logs.get("nsp_loss", 0)}, {}

    def _default_metrics(self) -> list[keras.Metric]:
        return [keras.metrics.SparseCategoricalAccuracy(name="mlm_accuracy")]

    def _token_logits(self, vectors: Tensor, training: bool = False) -> Tensor:
        return self.masked_token_head(vectors, self.backbone.embeddings.tokens, training=training)

    def _token_probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.softmax(self._token_logits(inputs["vectors"]))

    def _follows(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.softmax(self.next_sentence_head(self.backbone(inputs)["pooled_output"]))[:, 0]

    def _best_tokens(self, vectors: np.ndarray, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Only the masks' vectors meet the vocabulary, a fixed number at a time."""
        vocabulary = self.tokenizer.vocabulary
        top_k, size = min(top_k, len(vocabulary)), 8 if len(vectors) <= 32 else 256
        for first in range(0, len(vectors), size):
            chunk = vectors[first : first + size]
            padded = np.pad(chunk, ((0, size - len(chunk)), (0, 0)))
            scores = self._runner.compiled("_token_probabilities")({"vectors": padded})
            for row in ops.convert_to_numpy(scores)[: len(chunk), : len(vocabulary)]:
                best = np.argpartition(row, -top_k)[-top_k:]
                yield [(vocabulary[at], float(row[at])) for at in best[np.argsort(-row[best])]]

    def _check_masks(self, text: Text, found: int, subject: str) -> None:
        whole = text if isinstance(text, str) else " ".join(text)
        written = sum(map(whole.count, {MASK, self.tokenizer.special_tokens["mask_token"]}))
        if found < written:
            raise ValueError(f"{subject} has a {MASK} beyond max_length, {self.max_length} tokens.")
        if not found:
            raise ValueError(f"{subject} has no {MASK} to fill.")
