"""BERT's pretraining: fill in masked tokens, and tell whether one text follows another."""

import functools
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor, backend
from bertzoo.tasks.masked_text import MaskedText
from bertzoo.tasks.self_supervised import TestText
from bertzoo.text.documents import Documents
from bertzoo.text.inputs import like_input, side_by_side
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.objectives import TokenCrossEntropy, tracked_mean
from bertzoo.training.paired_batches import PairedBatches


@keras.saving.register_keras_serializable("bertzoo")
class Pretraining(MaskedText):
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
        for head in self.heads.values():
            head.build((None, config.hidden_size))
        self.build()

    @classmethod
    def uses_pooler(cls, options: dict[str, Any]) -> bool:
        return options.get("nsp", True)

    @property
    def least_documents(self) -> int:
        return 2 if self.nsp and self.backbone.config.sentence_task == "next" else 1

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`mlm_logits` (B, L, V) and `nsp_logits` (B, 2), where class 0 means "follows".

        Given `masked_positions` (B, P) and `first_positions` (B, S), as in training, the heads run
        only there: (B, P, V) and (B, S, 2).
        """
        rest = {name: array for name, array in inputs.items() if not name.endswith("_positions")}
        if "masked_positions" in inputs:
            masked = inputs["masked_positions"]
            wanted = ops.concatenate([masked, inputs["first_positions"]], 1) if self.nsp else masked
            pick = functools.partial(backend().take_in_rows, positions=wanted)
            x = self.backbone(rest, training=training, pick=pick)["sequence_output"]
            chosen, firsts = x[:, : ops.shape(masked)[1]], x[:, ops.shape(masked)[1] :]
        else:
            chosen = self.backbone(rest, training=training)["sequence_output"]
            firsts = chosen[:, 0]
        logits = {"mlm_logits": self._token_logits(chosen, training)}
        if self.nsp:
            logits["nsp_logits"] = self.next_sentence_head(self.backbone.pooler(firsts))
        return logits

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        loss = super().compute_loss(x, y, y_pred, sample_weight, training)
        if self.nsp:
            batch = y["nsp"], y_pred["nsp_logits"], (sample_weight or {}).get("nsp")
            loss += tracked_mean(TokenCrossEntropy(), self.nsp_loss, *batch, training=training)
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if self.nsp:
            weights = (sample_weight or {}).get("nsp")
            self.nsp_accuracy.update_state(y["nsp"], y_pred["nsp_logits"], weights)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def next_sentence(self, first: Any, second: Any) -> Any:
        """The probability that `second` follows `first`."""
        if not self.backbone.config.sentence_task:
            return super().next_sentence(first, second)
        self._require_trained("next_sentence_head")
        pairs, single = side_by_side(first=first, second=second)
        follows = self._runner.per_sequence("_follows", self._sequences(pairs))
        return like_input(follows.tolist(), single)

    def _batches(self, training_set: Documents, batching: Batching) -> PairedBatches:
        sentence_task = self.backbone.config.sentence_task if self.nsp else None
        return PairedBatches(training_set, self.tokenizer, self._masker(), sentence_task, batching)

    def _test(self, test_set: TestText) -> tuple[dict[str, Any], dict[str, float]]:
        logs = self._test_logs(test_set, self.default_batch_size)
        return logs | {"loss": logs["mlm_loss"] + logs.get("nsp_loss", 0)}, {}

    def _follows(self, inputs: dict[str, Tensor]) -> Tensor:
        return ops.softmax(self.next_sentence_head(self.backbone.summarize(inputs, False)))[:, 0]
