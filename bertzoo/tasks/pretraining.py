"""BERT's pretraining: the masked language model (MLM) and next-sentence prediction (NSP)."""

import functools
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.tasks.masked_language_model import MaskedLanguageModel
from bertzoo.tasks.task import register_task
from bertzoo.text.documents import Documents
from bertzoo.text.inputs import like_input, side_by_side
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.corpus_data import CorpusData
from bertzoo.training.paired_batches import PairedBatches
from bertzoo.training.token_objectives import Term, TokenCrossEntropy


@register_task
class Pretraining(MaskedLanguageModel):
    """The masked-token head and, if `nsp`, the next-sentence head. Their losses are summed.

    In ALBERT that head tells two texts in order from the same two swapped.
    """

    task = "pretraining"

    def __init__(
        self, backbone: Transformer, tokenizer: Tokenizer, nsp: bool = True, **options: Any
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        config, self.nsp = backbone.config, nsp
        if nsp and not config.sentence_task:
            raise ValueError(f"{config.family} has no next-sentence head. Pass nsp=False.")
        if nsp:
            self.next_sentence_head = layers.NextSentenceHead(
                dtype="float32", name="next_sentence_head"
            )
            self.nsp_loss = keras.metrics.Mean(name="nsp_loss")
            self.nsp_accuracy = keras.metrics.SparseCategoricalAccuracy(name="nsp_accuracy")
            term = Term(self.nsp_loss, "nsp", 1, TokenCrossEntropy(), self.nsp_accuracy)
            self.objective.terms.append(term)
        # A false next sentence comes from another document.
        least_documents = 2 if nsp and config.sentence_task == "next" else 1
        self.data = CorpusData(self, self._batches, least_documents)
        for head in self.heads.values():
            head.build((None, config.hidden_size))
        self.build()

    @classmethod
    def uses_pooler(cls, options: dict[str, Any], config: Any) -> bool:
        return options.get("nsp", True)

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`mlm_logits` (B, L, V) and `nsp_logits` (B, 2), where class 0 means "follows".

        Given `masked_positions` (B, P) and `first_positions` (B, S), as in training, the heads run
        only there: (B, P, V) and (B, S, 2).
        """
        rest = {name: array for name, array in inputs.items() if name != "masked_positions"}
        if "masked_positions" in inputs:
            masked = inputs["masked_positions"]
            wanted = ops.concatenate([masked, inputs["first_positions"]], 1) if self.nsp else masked
            keep = functools.partial(kernels.gather_positions, positions=wanted)
            x = self.backbone.encode_only(keep, rest, training)
            chosen, firsts = x[:, : ops.shape(masked)[1]], x[:, ops.shape(masked)[1] :]
        else:
            chosen = self.backbone.encode(rest, training)
            firsts = chosen[:, 0]
        logits = {"mlm_logits": self._token_logits(chosen, training)}
        if self.nsp:
            logits["nsp_logits"] = self.next_sentence_head(self.backbone.pooler(firsts))
        return logits

    def next_sentence(self, first: Any, second: Any) -> Any:
        """The probability that `second` follows `first`."""
        if not self.backbone.config.sentence_task:
            return super().next_sentence(first, second)
        self.require_trained("next_sentence_head")
        pairs, single = side_by_side(first=first, second=second)
        follows = self.runner.per_sequence(self._follows, self.sequences(pairs))
        return like_input(follows.tolist(), single)

    def _batches(self, training_set: Documents, batching: Batching) -> PairedBatches:
        sentence_task = self.backbone.config.sentence_task if self.nsp else None
        tokenizer = self.tokenizer.with_max_length(self.data.row_length)
        return PairedBatches(training_set, tokenizer, self._masker(), sentence_task, batching)

    def _follows(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.softmax(self.next_sentence_head(self.backbone.summarize(inputs, False)))[:, 0]
