"""ELMo's pretraining: one direction predicts each next word, and the other each previous one."""

import functools
import math
from typing import Any

import keras
from keras import ops

from bertzoo.backbones import Elmo
from bertzoo.backends import Tensor
from bertzoo.layers import Classifier
from bertzoo.tasks.self_supervised import SelfSupervised, TestText
from bertzoo.text.documents import Documents
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.objectives import Perplexity, tracked_mean
from bertzoo.training.two_way_batches import TwoWayBatches

WAYS = ("forward", "backward")
_WIDEST_ROW = 128  # sentences are read alone, so wider rows would only be slower


@keras.saving.register_keras_serializable("bertzoo")
class TwoWayLanguageModel(SelfSupervised):
    """The directions share the characters' layers and the head. The loss is the mean of theirs."""

    task = "two-way-language-model"

    def __init__(self, backbone: Elmo, tokenizer: Tokenizer) -> None:
        super().__init__(backbone, tokenizer)
        config = backbone.config
        self.word_head = Classifier(config.vocab_size, config.dropout, name="word_head")
        self.word_head.build((None, config.hidden_size // 2))
        self.perplexities = [Perplexity(f"{way}_perplexity") for way in WAYS]
        self.build()

    @property
    def lacks_vocabulary(self) -> bool:
        return not self.tokenizer.knows_words

    @property
    def default_batch_size(self) -> int:
        return 16

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`forward_logits` for the word after each, and `backward_logits` for the one before."""
        halves = ops.split(self.backbone(inputs, training=training)["sequence_output"], 2, axis=-1)
        return {
            f"{way}_logits": self.word_head(half, training=training)
            for way, half in zip(WAYS, halves, strict=True)
        }

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        loss = functools.partial(super().compute_loss, x, training=training)
        forward, backward = (
            tracked_mean(
                loss, tracker, y[way], y_pred[f"{way}_logits"], sample_weight[way], training
            )
            for way, tracker in zip(WAYS, self.perplexities, strict=True)
        )
        return (forward + backward) / 2

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        for way in WAYS:
            logs = super().compute_metrics(x, y[way], y_pred[f"{way}_logits"], sample_weight[way])
        return logs

    def documents(self, x: Any, most_batches: int | None = None) -> Documents:
        self.tokenizer.check_knows_words()  # or every target would be <UNK>
        return super().documents(x, most_batches)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Use features for word vectors, or call the model on tensors for logits.")

    def _text(self, x: Any, most_batches: int | None) -> Any:
        if isinstance(x := super()._text(x, most_batches), dict):
            raise TypeError("ELMo pretrains on text. Pass a Corpus or a list of documents.")
        return x

    def _default_metrics(self) -> list[keras.Metric]:
        return []

    def _batches(self, training_set: Documents, batching: Batching) -> TwoWayBatches:
        width = min(self.max_length, _WIDEST_ROW)
        return TwoWayBatches(training_set, self.tokenizer, width, batching)

    def _test(self, test_set: TestText) -> tuple[dict[str, Any], dict[str, float]]:
        logs = self._test_logs(test_set, batch_size=8)
        return logs | {"loss": sum(math.log(logs[f"{way}_perplexity"]) for way in WAYS) / 2}, {}
