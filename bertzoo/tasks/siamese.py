"""Training sentence vectors: every text of an example goes through the same embedder."""

import functools
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor, backend
from bertzoo.layers import Classifier
from bertzoo.notices import did_you_mean
from bertzoo.tasks import siamese_objectives as objectives
from bertzoo.tasks.embedding import Embedding
from bertzoo.tasks.labels import Label, Labels
from bertzoo.tasks.supervised import Supervised, for_each_text, softmax
from bertzoo.text.groups import as_groups, number_texts
from bertzoo.text.inputs import as_numbers
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.batches import Batching
from bertzoo.training.examples import ExampleBatches, Examples
from bertzoo.training.rows import Rows

# The fewest and the most texts in an example, and what they are.
OBJECTIVES = {
    "nli": (2, 2, "a pair"),
    "sts": (2, 2, "a pair"),
    "contrastive": (2, 1024, "an anchor, a positive and any hard negatives"),
    "triplet": (3, 3, "an anchor, a positive and a negative"),
}
_USUAL_TOP_SCORES = (1, 5, 10, 100)


@keras.saving.register_keras_serializable("bertzoo")
class Siamese(Supervised):
    """Trains `embedder`, whose weights it shares, on tuples of texts.

    Args:
        objective: "nli", a softmax over (u, v, |u − v|); "sts", the squared error of the cosine;
            "contrastive", picking each anchor's positive from the batch; or "triplet".
        labels: For "nli". By default, the sorted values of the first `fit`.
        score_range: For "sts", the scores that stand for cosines of 0 and 1. By default 0 and the
            first of 1, 5, 10 and 100 that covers the data.
        scale: For "contrastive", what cosines are multiplied by to make logits.
        margin: For "triplet", how much farther the negative must be, in Euclidean distance.
    """

    task = "siamese"
    pools: ClassVar[bool] = False

    def __init__(
        self,
        embedder: Embedding,
        objective: str,
        labels: list[Label] | None = None,
        score_range: tuple[float, float] | None = None,
        scale: float = 20.0,
        margin: float = 5.0,
    ) -> None:
        if not isinstance(embedder, Embedding):
            raise TypeError('Siamese takes a model that was loaded with task="embedding".')
        if objective not in OBJECTIVES:
            hint = did_you_mean(str(objective), OBJECTIVES)
            raise ValueError(f"There is no objective {objective!r}. {hint}")
        if score_range is not None and not score_range[0] < score_range[-1]:
            raise ValueError(f"`score_range` must be (lowest, highest), not {score_range}.")
        super().__init__(embedder.backbone, embedder.tokenizer, lm_weight=0)
        self.embedder, self.objective, self.scale, self.margin = embedder, objective, scale, margin
        self.score_range = score_range
        self._fitted_range: tuple[float, float] | None = None
        if self.backbone.config.pooler:  # nothing reads it, and DDP wants a gradient for all
            self.backbone.pooler.trainable = False
        if objective == "nli":
            self.classifier = Classifier(0, dropout=0, name="classifier")
            if labels is not None:
                self._take_labels(labels)
        self.build()

    @property
    def tokenizer(self) -> Tokenizer:
        """The embedder's, also after that has learned a vocabulary or changed its limit."""
        return self.embedder.tokenizer if hasattr(self, "embedder") else self._first_tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Tokenizer) -> None:
        if hasattr(self, "embedder"):
            self.embedder.tokenizer = tokenizer
        else:  # Keras takes no layer before a model's constructor has run
            self._first_tokenizer = tokenizer

    @property
    def labels(self) -> list[Label] | None:
        """For "nli", the label of each column of `predict`."""
        are_known = self.objective == "nli" and self.classifier.built
        return list(self._labels.values) if are_known else None

    @property
    def main_score(self) -> str:
        """The metric that says which epoch was best."""
        return "spearman" if self.objective == "sts" else "accuracy"

    @property
    def takes_targets(self) -> bool:
        return self.objective in ("nli", "sts")

    @property
    def options(self) -> dict[str, Any]:
        names = ("objective", "labels", "score_range", "scale", "margin")
        return {name: getattr(self, name) for name in names}

    def product(self) -> Embedding:
        return self.embedder

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Padded arrays (B, texts, L) to logits, to cosines (B, 1) or to triplets' gaps (B, 1)."""
        texts = {name: array for name, array in inputs.items() if name != "text_ids"}
        if "first_tokens" in inputs:
            return self._compare(self.embedder(texts, training=training), inputs["text_ids"])
        vectors = for_each_text(functools.partial(self.embedder.__call__, training=training), texts)
        shape = ops.shape(vectors)[:2]
        all_different = ops.reshape(ops.arange(1, shape[0] * shape[1] + 1), shape)
        return self._compare(vectors, inputs.get("text_ids", all_different))

    def _compare(self, vectors: Tensor, text_ids: Tensor) -> Tensor:
        match self.objective:
            case "nli":
                return self.classifier(objectives.nli_features(vectors))
            case "sts":
                return objectives.cosine(vectors)
            case "triplet":
                return objectives.triplet_gap(vectors)
        return objectives.candidate_logits(vectors, text_ids, self.scale)

    def _default_loss(self) -> keras.Loss:
        if self.objective == "triplet":
            return _TripletLoss(self.margin)
        if self.objective == "sts":
            return keras.losses.MeanSquaredError()
        return super()._default_loss()

    def _default_metrics(self) -> list[keras.Metric]:
        if self.objective == "triplet":
            return [keras.metrics.BinaryAccuracy(name="accuracy", threshold=1e-12)]
        return [] if self.objective == "sts" else super()._default_metrics()

    def _activate(self, logits: Tensor) -> Tensor:
        return logits if self.objective in ("sts", "triplet") else ops.softmax(logits)

    # Data

    def _meet(self, rows: Rows) -> None:
        if self.objective == "nli" and not self.classifier.built:
            self._labels = Labels.found_in([label] for label in rows.y)
        elif self.objective == "sts":
            self._fitted_range = _usual_range(as_numbers(rows.y))

    @property
    def _kind_of_data(self) -> str:
        return "classification" if self.objective == "nli" else "embedding"

    def _take_labels(self, labels: list[Label]) -> None:
        self._labels = Labels(labels)
        self._before_training(None)

    def _before_training(self, training_set: Any) -> None:
        if self.objective == "nli" and not self.classifier.built:
            self.classifier.units = len(self._labels)
            self.classifier.build((None, 3 * self.embedder.width))

    def _batches(self, training_set: Examples, batching: Batching) -> ExampleBatches:
        replicas = backend().replicas()
        together = batching.size // (1 if replicas.share_one_array else replicas.count)
        if self.objective == "contrastive" and training_set.group == 2 and together < 2:
            raise ValueError("A pair alone in its batch has no negatives. Raise batch_size.")
        return super()._batches(training_set, batching)

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        weights, count = rows.weights, len(rows.weights)
        if class_weight is not None and self.objective != "nli":
            raise ValueError(f"The {self.objective} objective has no classes to weigh.")
        if self.objective == "nli":
            targets = self._labels.indices([[label] for label in rows.y])
            counts = np.bincount(targets, minlength=len(self._labels))
            weights = weights * self._labels.weights(class_weight, counts)[targets]
        elif self.objective == "sts":
            targets = self._as_cosines(as_numbers(rows.y))[:, None]
        elif self.objective == "triplet":
            targets = np.ones((count, 1), np.float32)  # "the positive is nearer"
        else:
            targets = np.zeros(count, np.int32)  # the positive is the first candidate
        sequences, text_ids = self._texts(rows.x)
        return Examples(
            sequences,
            targets,
            weights,
            group=text_ids.shape[1],
            extra_inputs={"text_ids": text_ids},
            reference=rows.batch_size,
        )

    def _as_cosines(self, values: np.ndarray) -> np.ndarray:
        low, high = self.score_range or self._fitted_range or _usual_range(values)
        if self.score_range and (outside := (values < low) | (values > high)).any():
            at = outside.argmax()
            raise ValueError(f"y at position {at} is {values[at]}, outside {low} to {high}.")
        if values.max() > high:  # not on the scale of the last `fit`
            low, high = _usual_range(values)
        return (values - low) / (high - low)

    def _texts(self, x: Any) -> tuple[Sequences, np.ndarray]:
        """The same number of sequences for each example, and an id for each text."""
        least, most, wanted = OBJECTIVES[self.objective]
        groups = as_groups(x, least, most, f"for the {self.objective} objective is {wanted}")
        if isinstance(groups, Sequences):
            text_ids = number_texts(groups.identities())
            return self._checked(groups), text_ids.reshape(x["token_ids"].shape[:2])
        first, rest = self._prompts()
        texts = [
            (rest if at else first) + text for group in groups for at, text in enumerate(group)
        ]
        sequences, present = self.embedder._sequences(texts).in_groups(list(map(len, groups)))
        text_ids = np.zeros(present.shape, np.int32)
        text_ids[present] = number_texts([text for group in groups for text in group])
        return sequences, text_ids

    def _prompts(self) -> list[str]:
        """For an example's first text, and for the others: those that `search` would use."""
        embedder = self.embedder
        prompts = [embedder.role_prompt(role) for role in ("query", "document")]
        prompts = [embedder.prompt_text()] * 2 if self.takes_targets else prompts
        if any(map(embedder.skipped_tokens, prompts)):
            raise ValueError("Training pools the prompt too. Load the model with pool_prompt=True.")
        return prompts

    # Results

    def _vectors(self, sequences: Sequences, group: int) -> np.ndarray:
        present, width = np.flatnonzero(sequences.lengths), self.embedder.width
        vectors = np.zeros((len(sequences), width), np.float32)
        vectors[present] = self.embedder.vectors(sequences.take(present))
        return vectors.reshape(-1, group, width)

    def _test(self, test_set: Examples) -> tuple[dict[str, Any], dict[str, float]]:
        vectors = self._vectors(test_set.sequences, test_set.group or 1)
        text_ids, targets = test_set.extra_inputs["text_ids"], test_set.targets
        # What an anchor is tested against depends on its batch. The other objectives need none.
        size = test_set.reference if self.objective == "contrastive" else len(test_set)
        parts = [
            (targets[part], self._outputs(vectors[part], text_ids[part]), test_set.weights[part])
            for part in (slice(start, start + size) for start in range(0, len(test_set), size))
        ]
        if self.objective != "sts":
            return self._compiled_logs(parts), {}
        return self._compiled_logs(parts), scores.correlations(targets[:, 0], parts[0][1][:, 0])

    def _outputs(self, vectors: np.ndarray, text_ids: np.ndarray) -> np.ndarray:
        return ops.convert_to_numpy(self._compare(*map(ops.convert_to_tensor, (vectors, text_ids))))

    def _predict(self, x: Any) -> np.ndarray:
        """Probabilities for "nli", gaps for "triplet", else the cosine of the first two texts."""
        sequences, text_ids = self._texts(x)
        vectors = self._vectors(sequences, text_ids.shape[1])
        if self.objective == "contrastive":
            return ops.convert_to_numpy(objectives.cosine(ops.convert_to_tensor(vectors)))[:, 0]
        outputs = self._outputs(vectors, text_ids)
        return softmax(outputs) if self.objective == "nli" else outputs[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {"embedder": keras.saving.serialize_keras_object(self.embedder), **self.options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


class _TripletLoss(keras.Loss):
    def __init__(self, margin: float) -> None:
        super().__init__(name="triplet")
        self.margin = margin

    def call(self, y: Tensor, gaps: Tensor) -> Tensor:
        return ops.relu(self.margin - gaps[:, 0])


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Scores from -1 to 1 are cosines already."""
    tops = [top for top in _USUAL_TOP_SCORES if np.abs(values).max() <= top]
    if tops and (tops[0] == 1 or values.min() >= 0):
        return 0, tops[0]
    return float(values.min()), float(values.max()) + (values.min() == values.max())
