"""Training sentence vectors: every text of an example goes through the same embedder."""

import functools
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.distribution import distribution
from bertzoo.data.layout import OBJECTIVE_FILES
from bertzoo.inference.readout import for_each_text
from bertzoo.layers import Classifier
from bertzoo.notices import check_choice
from bertzoo.tasks.embedding import Embedding
from bertzoo.tasks.task import Task
from bertzoo.text.groups import as_groups, number_texts
from bertzoo.text.inputs import as_numbers, y_at
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import sentence_objectives as objectives
from bertzoo.training.batches import Batching, Evaluation
from bertzoo.training.examples import ExampleBatches, Examples
from bertzoo.training.labelled_data import LabelledData
from bertzoo.training.labels import Label, Labels
from bertzoo.training.objectives import CrossEntropy, Objective
from bertzoo.training.rows import Rows

# The fewest and the most texts in an example, and what they are.
OBJECTIVES = {
    "nli": (2, 2, "a pair"),
    "sts": (2, 2, "a pair"),
    "contrastive": (2, 1024, "an anchor, a positive and any hard negatives"),
    "triplet": (3, 3, "an anchor, a positive and a negative"),
    "vectors": (1, 1, "one text"),
}
_USUAL_TOP_SCORES = (1, 5, 10, 100)


@keras.saving.register_keras_serializable("bertzoo")
class Siamese(Task):
    """Trains `embedder`, whose weights it shares, on tuples of texts.

    Args:
        objective: "nli", a softmax over (u, v, |u − v|); "sts", the squared error of the cosine;
            "contrastive", picking each anchor's positive from the batch; "triplet"; or "vectors",
            the squared distance from a single text's vector to the one that `y` gives for it.
        labels: For "nli". By default, the sorted values of the first `fit`.
        score_range: For "sts", the scores that stand for cosines of 0 and 1. By default 0 and the
            first of 1, 5, 10 and 100 that covers the data.
        scale: For "contrastive", what cosines are multiplied by to make logits.
        margin: For "triplet", how much farther the negative must be, in Euclidean distance.
    """

    task = "siamese"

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
        check_choice("objective", objective, OBJECTIVES)
        if score_range is not None and not score_range[0] < score_range[-1]:
            raise ValueError(f"`score_range` must be (lowest, highest), not {score_range}.")
        super().__init__(embedder.backbone, embedder.tokenizer)
        self.embedder, self.kind, self.scale, self.margin = embedder, objective, scale, margin
        self.score_range = score_range
        self._fitted_range: tuple[float, float] | None = None
        if self.backbone.config.pooler:  # nothing reads it, and DDP wants a gradient for all
            self.backbone.pooler.trainable = False
        if objective == "nli":
            self.classifier = Classifier(0, dropout=0, name="classifier")
            self.label_set = Labels(self.classifier, 3 * embedder.width, labels)
        own = {"sts": Objective(), "triplet": objectives.Triplet(margin)}
        own["vectors"] = objectives.SquaredDistance()
        self.objective = own.get(objective, CrossEntropy())
        self.data = LabelledData(self, self._batches, objective in ("nli", "sts", "vectors"))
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
    def file_kind(self) -> str:
        return OBJECTIVE_FILES.get(self.kind, "embedding")

    @property
    def options(self) -> dict[str, Any]:
        names = ("labels", "score_range", "scale", "margin")
        return {"objective": self.kind} | {name: getattr(self, name) for name in names}

    def product(self) -> Embedding:
        return self.embedder

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """Padded arrays (B, texts, L) to logits, to cosines (B, 1) or to triplets' gaps (B, 1)."""
        texts = {name: it for name, it in inputs.items() if name not in ("text_ids", "known")}
        if "first_tokens" in inputs:
            vectors = self.embedder(texts, training=training)
            return self._compare(vectors, inputs["text_ids"], inputs.get("known"))
        vectors = for_each_text(functools.partial(self.embedder.__call__, training=training), texts)
        shape = ops.shape(vectors)[:2]
        all_different = ops.reshape(ops.arange(1, shape[0] * shape[1] + 1), shape)
        return self._compare(vectors, inputs.get("text_ids", all_different))

    def _compare(self, vectors: Tensor, text_ids: Tensor, known: Tensor = None) -> Tensor:
        match self.kind:
            case "nli":
                return self.classifier(objectives.nli_features(vectors))
            case "sts":
                return objectives.cosine(vectors)
            case "triplet":
                return objectives.triplet_gap(vectors)
            case "vectors":
                return vectors[:, 0]
        return objectives.candidate_logits(vectors, text_ids, self.scale, known)

    # Data

    def infer_labels(self, rows: Rows) -> None:
        if self.kind == "nli":
            self.label_set.infer([label] for label in rows.y)
        elif self.kind == "sts":
            self._fitted_range = _usual_range(as_numbers(rows.y))

    def _batches(self, examples: Examples, batching: Batching, column_cost: int) -> ExampleBatches:
        replicas = distribution.replicas()
        together = batching.size // (1 if replicas.share_one_array else replicas.count)
        if self.kind == "contrastive" and examples.group == 2 and together < 2:
            raise ValueError("A pair alone in its batch has no negatives. Raise batch_size.")
        batches = ExampleBatches(examples, batching, column_cost)
        batches.is_divisible = False  # in-batch negatives depend on the whole batch
        return batches

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """The rows, checked and encoded."""
        weights, count = rows.weights, len(rows.weights)
        if self.kind == "nli":
            targets, by_class = self.label_set.targets([[it] for it in rows.y], class_weight)
            weights = weights * by_class
        elif self.kind == "sts":
            targets = self._as_cosines(as_numbers(rows.y))[:, None]
        elif self.kind == "vectors":
            targets, width = np.array(rows.y, np.float32), self.embedder.width
            if targets.shape != (count, width) or not np.isfinite(targets).all():
                raise ValueError(f"y must hold a vector of {width} finite numbers for each text.")
        elif self.kind == "triplet":
            targets = np.ones((count, 1), np.float32)  # "the positive is nearer"
        else:
            targets = np.zeros(count, np.int32)  # the positive is the first candidate
        sequences, text_ids = self._texts(rows.x)
        extra_inputs = {"text_ids": text_ids}
        if self.kind == "contrastive" and not rows.for_format_1:
            extra_inputs["known"] = objectives.known_positives(text_ids)
        return Examples(
            sequences,
            targets,
            weights,
            group=text_ids.shape[1],
            extra_inputs=extra_inputs,
            reference=rows.batch_size,
        )

    def _as_cosines(self, values: np.ndarray) -> np.ndarray:
        low, high = self.score_range or self._fitted_range or _usual_range(values)
        if self.score_range and (outside := (values < low) | (values > high)).any():
            at = int(outside.argmax())
            raise ValueError(f"{y_at(at)} is {values[at]}, outside {low} to {high}.")
        if values.max() > high:  # not on the scale of the last `fit`
            low, high = _usual_range(values)
        return (values - low) / (high - low)

    def _texts(self, x: Any) -> tuple[Sequences, np.ndarray]:
        """The same number of sequences for each example, and an id for each text."""
        least, most, wanted = OBJECTIVES[self.kind]
        if self.kind == "vectors" and isinstance(x, list):
            x = [(each,) if isinstance(each, str) else each for each in x]
        groups = as_groups(x, least, most, f"for the {self.kind} objective is {wanted}")
        if isinstance(groups, Sequences):
            text_ids = number_texts(groups.identities())
            return self.sequences(groups), text_ids.reshape(x["token_ids"].shape[:2])
        first, rest = self._prompts()
        texts = [
            (rest if at else first) + text for group in groups for at, text in enumerate(group)
        ]
        sequences, present = self.embedder.sequences(texts).in_groups(list(map(len, groups)))
        text_ids = np.zeros(present.shape, np.int32)
        text_ids[present] = number_texts([text for group in groups for text in group])
        return sequences, text_ids

    def _prompts(self) -> list[str]:
        """For an example's first text, and for the others: those that `search` would use."""
        embedder = self.embedder
        prompts = [embedder.role_prompt(role) for role in ("query", "document")]
        prompts = [embedder.prompt_text()] * 2 if self.data.takes_targets else prompts
        if any(map(embedder.skipped_tokens, prompts)):
            raise ValueError("Training pools the prompt too. Load the model with pool_prompt=True.")
        return prompts

    # Results

    def _vectors(self, sequences: Sequences, group: int) -> np.ndarray:
        return self.embedder.vectors(sequences).reshape(-1, group, self.embedder.width)

    def test(self, test_set: Examples) -> Evaluation:
        """The outputs and scores for `evaluate`."""
        vectors = self._vectors(test_set.sequences, test_set.group or 1)
        text_ids, targets = test_set.extra_inputs["text_ids"], test_set.targets
        # What an anchor is tested against depends on its batch. The other objectives need none.
        size = test_set.reference if self.kind == "contrastive" else len(test_set)
        parts = [
            (targets[part], self._outputs(vectors[part], text_ids[part]), test_set.weights[part])
            for part in (slice(start, start + size) for start in range(0, len(test_set), size))
        ]
        return parts, self.objective.scores(targets, parts[0][1]) if self.kind == "sts" else {}

    def _outputs(self, vectors: np.ndarray, text_ids: np.ndarray) -> np.ndarray:
        return ops.convert_to_numpy(self._compare(*map(ops.convert_to_tensor, (vectors, text_ids))))

    def _predict(self, x: Any) -> np.ndarray:
        """Probabilities for "nli", gaps for "triplet", else the cosine of the first two texts."""
        sequences, text_ids = self._texts(x)
        vectors = self._vectors(sequences, text_ids.shape[1])
        if self.kind == "contrastive":
            return ops.convert_to_numpy(objectives.cosine(ops.convert_to_tensor(vectors)))[:, 0]
        outputs = self._outputs(vectors, text_ids)
        has_columns = self.kind in ("nli", "vectors")
        return self.objective.predictions(outputs) if has_columns else outputs[:, 0]

    def get_config(self) -> dict[str, Any]:
        return {"embedder": keras.saving.serialize_keras_object(self.embedder), **self.options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))


def _usual_range(values: np.ndarray) -> tuple[float, float]:
    """Scores from -1 to 1 are cosines already."""
    tops = [top for top in _USUAL_TOP_SCORES if np.abs(values).max() <= top]
    if tops and (tops[0] == 1 or values.min() >= 0):
        return 0, tops[0]
    return float(values.min()), float(values.max()) + (values.min() == values.max())
