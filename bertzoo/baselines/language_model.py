"""ELMo's pretraining: one direction predicts each next word, and the other each previous one."""

from typing import Any

import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.baselines.characters import CHARACTERS_KEY
from bertzoo.baselines.elmo import Elmo
from bertzoo.layers import Classifier
from bertzoo.tasks.task import Task, register_task
from bertzoo.text.documents import Documents
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batch, Batching
from bertzoo.training.corpus_batches import RunningBatches
from bertzoo.training.corpus_data import CorpusData
from bertzoo.training.token_objectives import Perplexity, Term, TokenLosses

WAYS = ("forward", "backward")
_WIDEST_ROW = 128  # sentences are read alone, so wider rows would only be slower


@register_task
class TwoWayLanguageModel(Task):
    """The directions share the characters' layers and the head. The loss is the mean of theirs."""

    task = "two-way-language-model"

    def __init__(self, backbone: Elmo, tokenizer: Tokenizer) -> None:
        if not isinstance(backbone, Elmo):
            raise ValueError('Only ELMo has that task. For this model, use "pretraining".')
        super().__init__(backbone, tokenizer)
        config = backbone.config
        self.word_head = Classifier(config.vocab_size, config.dropout, name="word_head")
        self.word_head.build((None, config.hidden_size // 2))
        self.perplexities = [Perplexity(f"{way}_perplexity") for way in WAYS]
        terms = (Term(*each, weight=0.5) for each in zip(self.perplexities, WAYS, strict=True))
        self.objective = TokenLosses(*terms, accuracy=None)
        self.data = _TextOnly(self, self._batches)
        self.build()

    @property
    def lacks_vocabulary(self) -> bool:
        return not self.tokenizer.knows_words

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """`forward_logits` for the word after each, and `backward_logits` for the one before."""
        halves = ops.split(self.backbone.encode(inputs, training), 2, axis=-1)
        return {
            f"{way}_logits": self.word_head(half, training=training)
            for way, half in zip(WAYS, halves, strict=True)
        }

    def _batches(self, training_set: Documents, batching: Batching) -> RunningBatches:
        width = min(self.max_length, _WIDEST_ROW)
        return TwoWayBatches(training_set, self.tokenizer, width, batching)


class _TextOnly(CorpusData):
    default_batch_size = 16

    def documents(self, x: Any, most_batches: int | None = None) -> Documents:
        self.model.tokenizer.check_knows_words()  # or every target would be <UNK>
        return super().documents(x, most_batches)

    def _text(self, x: Any, most_batches: int | None) -> Any:
        if isinstance(x := super()._text(x, most_batches), dict):
            raise TypeError("ELMo pretrains on text. Pass a Corpus or a list of documents.")
        return x


class TwoWayBatches(RunningBatches):
    """Each sentence is read alone. One that crosses a row's end is read in two parts."""

    def __init__(
        self, documents: Documents, tokenizer: Tokenizer, width: int, batching: Batching
    ) -> None:
        super().__init__(documents, width, batching)
        self.opens, self.closes = map(tokenizer.id_of, ("cls_token", "sep_token"))

    def share(self, step: int, replica: int) -> Batch:
        text, firsts = self.documents.map(), self.row_starts(step, replica)
        at = np.full(self.shape, -1)
        at[: len(firsts)] = np.add.outer(firsts, np.arange(self.shape.width))
        is_real = (at >= text.span.start) & (at < text.span.stop)
        before, token_ids, after = (
            text.tokens.take(at + shift, mode="clip").astype(np.int32) for shift in (-1, 0, 1)
        )
        numbers = (1 + np.cumsum(token_ids == self.opens, axis=1)) * is_real
        inputs = {
            CHARACTERS_KEY: text.extras.take(at, axis=0, mode="clip"),
            "sequence_ids": numbers.astype(np.int32),
            "token_ids": token_ids,
        }
        weights = {
            "forward": (is_real & (token_ids != self.closes)).astype(np.float32),
            "backward": (is_real & (token_ids != self.opens)).astype(np.float32),
        }
        return inputs, {"forward": after, "backward": before}, weights
