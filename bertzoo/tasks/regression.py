"""Give a text, or a pair of texts, a number."""

import itertools
from typing import Any

import numpy as np

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.inference.reader import Reader
from bertzoo.inference.transfer import BothOrders
from bertzoo.inference.word_weights import word_weights
from bertzoo.layers import Classifier
from bertzoo.notices import check_choice, warn
from bertzoo.tasks.fine_tuning import FineTuning
from bertzoo.tasks.task import register_task
from bertzoo.text.inputs import (
    are_pairs,
    as_list,
    as_numbers,
    as_strings,
    check_count,
    like_input,
    texts_or_pairs,
)
from bertzoo.text.nearest import ranked
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.linear_probe import Probe, value_probe
from bertzoo.training.rows import Rows

_RANGES = {"linear": (-np.inf, np.inf), "sigmoid": (0, 1), "tanh": (-1, 1)}


@register_task
class Regression(FineTuning):
    """One linear output on the pooled vector, trained by squared error. Rerankers are these too.

    Pairs with labels of 0 and 1 get a sigmoid, and a sigmoid is trained by cross-entropy.

    Args:
        score_activation: "linear", "sigmoid" or "tanh". A direct call returns the logit before it.
        prompts: Texts to put before an input, by name, as a cross-encoder records them.
        default_prompt: The name of the one that is used.
        both_orders, takes_pairs, pooling, truncate: As in `Classification`. A decoder reads both
            orders by default.
    """

    task = "regression"
    word_weights = word_weights

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        score_activation: str = "linear",
        prompts: dict[str, str] | None = None,
        default_prompt: str | None = None,
        both_orders: bool | None = None,
        takes_pairs: bool | None = None,
        pooling: str | None = None,
        truncate: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(backbone, tokenizer, **options)
        check_choice("score_activation", score_activation, _RANGES)
        self.objective.activation, self.takes_pairs = score_activation, takes_pairs
        self.both_orders = backbone.config.causal if both_orders is None else both_orders
        if self.both_orders:
            self.readout, self.input_axes = BothOrders(self), ("batch", 2, "length")
        self.prompts, self.default_prompt = dict(prompts or {}), default_prompt
        if default_prompt is not None and default_prompt not in self.prompts:
            raise ValueError(f"This model has no prompt named {default_prompt!r}.")
        self.pooling, self.truncate, self.reader = pooling, truncate, Reader(self)
        self.classifier = Classifier(1, backbone.config.head_dropout, name="classifier")
        self.classifier.build((None, backbone.config.hidden_size))
        self.build()

    @property
    def score_activation(self) -> str:
        """What turns the logit into the score."""
        return self.objective.activation

    @property
    def prompt(self) -> str:
        """What goes before each input."""
        return "" if self.default_prompt is None else self.prompts[self.default_prompt]

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Logits, (B, 1)."""
        return self.reader(inputs, training)

    def takes_best_window(self, is_pair: Any) -> Any:
        """A query matches a long text as well as it matches its best window."""
        return is_pair

    def score(self, text: Any, pair: Any = None) -> Any:
        """A float for one text or pair, an array for many. `pair` may hold the second texts."""
        self.require_trained("classifier")
        texts, single = texts_or_pairs(text, pair)
        results = self._predict(texts)
        return float(results[0]) if single else results

    def rank(self, query: Any, texts: Any, top_k: int | None = None) -> Any:
        """For a reranker: the `index` and `score` of each of the texts, best first."""
        if self.takes_pairs is False:
            raise ValueError("This model was trained on single texts, so it is no reranker.")
        if top_k is not None:
            check_count("top_k", top_k)
        (queries, single), texts = as_strings(query, "query"), as_list(texts, "`texts`")
        scores = self.score(list(itertools.product(queries, as_strings(texts, "text")[0])))
        rows = scores.reshape(len(queries), len(texts))
        return like_input([ranked(row)[:top_k] for row in rows], single)

    def _predict(self, x: Any) -> np.ndarray:
        return self.objective.predictions(self.reader.read(x))[:, 0]

    def infer_options(self, rows: Rows) -> None:
        super().infer_options(rows)
        self.takes_pairs = are_pairs(rows.x)
        self.choose_pooling(rows)
        is_open = not rows.for_format_1 and self.trainer.given.get("loss") is None
        self._reranks = is_open and self.takes_pairs and set(as_numbers(rows.y)) == {0, 1}

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded."""
        return self.reader.examples(rows.x, as_numbers(rows.y)[:, None], rows.weights)

    def probe(self, examples: Examples) -> Probe | None:
        found = self.score_activation == "linear" and self.probe_vectors(examples)
        return value_probe(*found[:2]) if found else None

    def init_head(self, examples: Examples) -> None:
        before = self.score_activation
        if self._reranks:  # a reranker's logits reach 10 and more, far from its labels
            self.objective.activation = "sigmoid"
        low, high = _RANGES[self.score_activation]
        if examples.targets.min() < low or examples.targets.max() > high:
            warn(f"The targets are outside the range of {self.score_activation}, so it is removed.")
            self.objective.activation = "linear"
        if self.score_activation != before and self.trainer.has_optimizer:
            self.compile(**self.trainer.given)  # for the new loss
        # Fine-tuning moves a weight by hundredths in all, so a new head starts on the data's scale.
        if not self.classifier.trained and self.score_activation == "linear":
            head, narrowness = self.classifier, (768 / self.backbone.config.hidden_size) ** 0.5
            head.bias.assign(examples.targets.mean(axis=0))
            head.kernel.assign(head.kernel * float(narrowness * (examples.targets.std() or 1)))

    def test(self, examples: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        return self.reader.test(examples)

    def records(self, x: list[Any]) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        return [{"score": score} for score in self.score(x).tolist()]
