"""The masked language model: hide tokens and predict them. BERT and ELECTRA each add to it."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo import layers
from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor
from bertzoo.inference.runner import check_finite
from bertzoo.tasks.task import Task
from bertzoo.text.inputs import Text, as_texts, at_position, check_count, like_input
from bertzoo.text.masking import NOISE_KINDS, Masker, MaskProbabilities
from bertzoo.text.tokenizer import MASK, Tokenizer
from bertzoo.training.token_objectives import Term, TokenLosses


class Filling(NamedTuple):
    """A token for a mask. `mask` counts the text's masks from 0."""

    mask: int
    token: str
    score: float


class Masking(NamedTuple):
    """A text as training shows it, and for each chosen position the token to guess."""

    tokens: list[str]
    targets: dict[int, str]


class MaskedLanguageModel(Task):
    """Training chooses `mask_rate` of the tokens; with `whole_word`, a word's pieces together."""

    mask_probabilities: ClassVar = MaskProbabilities()

    def __init__(
        self,
        backbone: Transformer,
        tokenizer: Tokenizer,
        mask_rate: float = 0.15,
        whole_word: bool = False,
    ) -> None:
        super().__init__(backbone, tokenizer)
        if not isinstance(mask_rate, int | float) or not 0 < mask_rate <= 1:
            raise ValueError(f"`mask_rate` must be over 0 and at most 1, not {mask_rate!r}.")
        config = backbone.config
        self.mask_rate, self.whole_word = mask_rate, whole_word
        self.mlm_loss = keras.metrics.Mean(name="mlm_loss")
        self.objective: TokenLosses = TokenLosses(
            Term(self.mlm_loss, "mlm"), accuracy="mlm_accuracy"
        )
        self.masked_token_head = layers.MaskedTokenHead(
            config.vocab_size,
            config.embedding_width,
            config.token_head_activation or config.activation,
            config.norm_epsilon,
            config.use_bias,
            dtype=self.dtype_policy,
            name="masked_token_head",
        )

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
        self.require_trained("masked_token_head")
        check_count("top_k", top_k)
        texts, single = as_texts(text)
        sequences = self.sequences(texts)
        is_mask = sequences.token_ids == self.tokenizer.id_of("mask_token")
        counts = [int(each.sum()) for each in sequences.split(is_mask)]
        for position, (each, count) in enumerate(zip(texts, counts, strict=True)):
            self._check_masks(
                each, count, "The text" if single else f"The text {at_position(position)}"
            )
        hidden_size = self._mlm_encoder().config.hidden_size
        vectors = self.runner.per_token(self._mlm_vectors, sequences, hidden_size, wanted=is_mask)
        best = self._best_tokens(vectors, top_k)
        results = [
            [Filling(mask, *candidate) for mask in range(count) for candidate in next(best)]
            for count in counts
        ]
        return like_input(results, single)

    def next_sentence(self, first: Any, second: Any) -> Any:
        """An error, in a family that does not pretrain on pairs."""
        family = self.backbone.config.family
        raise ValueError(f"This model has no next-sentence head: no {family} model has.")

    def _mlm_encoder(self) -> Transformer:
        """The encoder under the masked-token head."""
        return self.backbone

    def _mlm_vectors(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.cast(self._mlm_encoder().encode(inputs, False), "float32")

    def _masker(self) -> Masker:
        return Masker(self.tokenizer, self.mask_rate, self.whole_word, self.mask_probabilities)

    def _token_logits(self, vectors: Tensor, training: bool = False) -> Tensor:
        return self.masked_token_head(vectors, self.backbone.embeddings.tokens, training=training)

    def _token_probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.softmax(self._token_logits(inputs["vectors"]))

    def _best_tokens(self, vectors: np.ndarray, top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Only the masks' vectors are scored against the vocabulary, a fixed number at a time."""
        known, readable = len(self.tokenizer.vocabulary), self.tokenizer.readable
        top_k, size = min(top_k, known), 8 if len(vectors) <= 32 else 256
        for first in range(0, len(vectors), size):
            chunk = vectors[first : first + size]
            padded = np.pad(chunk, ((0, size - len(chunk)), (0, 0)))
            scores = self.runner.compiled(self._token_probabilities)({"vectors": padded})
            for row in check_finite(ops.convert_to_numpy(scores)[: len(chunk), :known]):
                best = np.argpartition(row, -top_k)[-top_k:]
                yield [(readable(at), float(row[at])) for at in best[np.argsort(-row[best])]]

    def _check_masks(self, text: Text, found: int, subject: str) -> None:
        whole = text if isinstance(text, str) else " ".join(text)
        written = sum(map(whole.count, {MASK, self.tokenizer.special_tokens["mask_token"]}))
        if found < written:
            raise ValueError(f"{subject} has a {MASK} beyond max_length, {self.max_length} tokens.")
        if not found:
            raise ValueError(f"{subject} has no {MASK} to fill.")
