"""ELECTRA's pretraining: a small generator fills the masks, and the backbone detects them."""

import dataclasses
import functools
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones import Transformer, TransformerConfig
from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.tasks.masked_language_model import MaskedLanguageModel
from bertzoo.tasks.task import register_task
from bertzoo.text.documents import Documents
from bertzoo.text.highlighting import Highlighted, ScoredSpan
from bertzoo.text.inputs import as_strings, like_input
from bertzoo.text.masking import MaskProbabilities
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.corpus_data import CorpusData
from bertzoo.training.paired_batches import ReplacingBatches
from bertzoo.training.token_objectives import Term

DETECTION_WEIGHT = 50  # the paper's: a yes or no costs far less than a choice among all tokens
GENERATOR_SIZES = ("num_layers", "hidden_size", "num_heads", "intermediate_size")


@register_task
class ReplacedTokens(MaskedLanguageModel):
    """Every position teaches the backbone something, and not only the masked ones.

    The generator shares its embeddings, and by default has a third of its width. `generator_sizes`
    is a dict of the config's sizes that are to differ from that.
    """

    task = "replaced-tokens"
    mask_probabilities = MaskProbabilities(mask=0.85, random=0.0)

    def __init__(
        self,
        backbone: Transformer,
        tokenizer: Tokenizer,
        generator_sizes: dict[str, int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        config, dtype = backbone.config, self.dtype_policy
        if config.family != "electra":
            raise ValueError(f"Only ELECTRA detects replaced tokens. This is a {config.family}.")
        small = _generator_config(config, generator_sizes or {})
        self.generator = Transformer(
            small, embeddings=backbone.embeddings, dtype=dtype, name="generator"
        )
        self.masked_token_head.build((None, small.hidden_size))
        self.replaced_token_head = layers.ReplacedTokenHead(
            config.hidden_size, config.activation, dtype=dtype, name="replaced_token_head"
        )
        self.replaced_token_head.build((None, config.hidden_size))
        self.rtd_loss = keras.metrics.Mean(name="rtd_loss")
        self.rtd_accuracy = keras.metrics.MeanMetricWrapper(_is_right, name="rtd_accuracy")
        term = Term(self.rtd_loss, "rtd", DETECTION_WEIGHT, YesOrNoLoss(), self.rtd_accuracy)
        self.objective.terms.append(term)
        self.data = CorpusData(self, self._batches)
        self.build()

    @classmethod
    def uses_pooler(cls, options: dict[str, Any], config: Any) -> bool:
        return False

    @property
    def generator_sizes(self) -> dict[str, int]:
        """The generator's depth, widths and number of heads."""
        return {name: getattr(self.generator.config, name) for name in GENERATOR_SIZES}

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`rtd_logits` (B, L). For a training batch also `mlm_logits` and what was `replaced`."""
        inputs, outputs = dict(inputs), {}
        if "original_ids" in inputs:
            original, positions, slots, draws = map(
                inputs.pop, ("original_ids", "masked_positions", "mask_slots", "draws")
            )
            keep = functools.partial(kernels.gather_positions, positions=positions)
            logits = self._token_logits(
                self.generator.encode_only(keep, inputs, training), training
            )
            guesses = _sample(ops.stop_gradient(logits), draws)
            in_place = ops.take_along_axis(guesses, ops.maximum(slots, 0), axis=1)
            inputs["token_ids"] = ops.where(slots < 0, original, in_place)
            replaced = ops.not_equal(inputs["token_ids"], original)  # a right guess counts as real
            outputs = {"mlm_logits": logits, "replaced": ops.cast(replaced, "float32")}
        x = self.backbone.encode(inputs, training)
        return outputs | {"rtd_logits": self.replaced_token_head(x)}

    def find_replaced(self, text: Any) -> Any:
        """Each token of the text, with the probability that it has replaced another."""
        self.require_trained("replaced_token_head")
        texts, single = as_strings(text, "text")
        sequences = self.sequences(self.tokenizer.sequences(texts, offsets=True))
        scores = self.runner.per_token(self._replaced_probabilities, sequences)
        results = [
            [
                ScoredSpan(whole[start:end], start, end, score)
                for (start, end), score in zip(spans.tolist(), own.tolist(), strict=True)
                if start < end
            ]
            for whole, spans, own in zip(
                texts, sequences.split(sequences.offsets), sequences.split(scores), strict=True
            )
        ]
        marked = [Highlighted(*each, shaded=True) for each in zip(results, texts, strict=True)]
        return like_input(marked, single)

    def check_exportable(self) -> None:
        self.require_trained("replaced_token_head")  # the generator is left out

    def _replaced_probabilities(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.sigmoid(self(inputs)["rtd_logits"])

    def _mlm_encoder(self) -> Transformer:
        return self.generator

    def _batches(self, training_set: Documents, batching: Batching) -> ReplacingBatches:
        return ReplacingBatches(training_set, self.tokenizer, self._masker(), None, batching)


class YesOrNoLoss(keras.Loss):
    """Binary cross-entropy for each token. Keras's own takes the mean over a row, padding too."""

    def call(self, y: Tensor, logits: Tensor) -> Tensor:
        return ops.binary_crossentropy(y, logits, from_logits=True)


def _is_right(replaced: Tensor, logits: Tensor) -> Tensor:
    return ops.cast(ops.equal(logits > 0, replaced > 0), "float32")


def _generator_config(config: TransformerConfig, sizes: dict[str, int]) -> TransformerConfig:
    if unknown := set(sizes) - set(GENERATOR_SIZES):
        raise ValueError(f"`generator_sizes` takes {', '.join(GENERATOR_SIZES)}, not {unknown}.")
    head_width = config.hidden_size // config.num_heads
    width = sizes.get("hidden_size", max(1, config.num_heads // 3) * head_width)
    usual = {"hidden_size": width, "num_heads": max(1, width // head_width)}
    fields: dict[str, Any] = usual | {"intermediate_size": 4 * width} | sizes
    return dataclasses.replace(config, embedding_size=config.embedding_width, **fields)


def _sample(logits: Tensor, draws: Tensor) -> Tensor:
    """The token at which the summed probability passes each draw, a number from 0 to 1."""
    summed = ops.cumsum(ops.softmax(logits), axis=-1)
    passed = summed < draws[..., None] * summed[..., -1:]
    return ops.sum(ops.cast(passed, "int32"), axis=-1)
