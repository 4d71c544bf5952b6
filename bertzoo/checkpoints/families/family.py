"""The table that maps a model family's checkpoints to our config and weights."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

TASK_HEADS = {
    "classifier": "classifier",
    "span_head": "qa_outputs",
    "mix.logits": "layer_mix.logits",
    "mix.scale": "layer_mix.scale",
}
GENERATOR = "generator."  # prefix of ELECTRA's generator, stored with the discriminator


@dataclass(frozen=True)
class Family:
    model_type: str
    prefix: str  # of the backbone's tensors in a model with a head
    defaults: dict[str, Any]  # our config values, where they are not BERT's
    activations: dict[str, str]  # their name: ours
    classes: dict[str, str]  # our task: the transformers class that holds it, if there is one
    config: dict[str, str]  # our config field: their key
    required: dict[str, Any]  # settings for which we support only one value
    ignored: str  # keys that change no result, separated by spaces
    # Our attribute path: their name. Several names are concatenated into one of our weights.
    backbone: dict[str, str | tuple[str, ...]]
    heads: dict[str, str]
    tied: dict[str, str]  # tied weights: the copy that some files store, and its original
    buffers: str  # a pattern for stored tensors that are not weights
    kernels_out_first: bool = True  # as torch.nn.Linear stores them, and therefore every head
    # A name above: what it is called in a sequence classifier, if that differs.
    in_classifier: dict[str, str] = field(default_factory=dict)
    classifier_has_bias: bool = True  # in their sequence classifier. Ours always has one.
    normalize: Callable[[dict[str, Any]], dict[str, Any]] = dict  # a config.json, to the keys above

    def class_for(self, task: str) -> str:
        return self.classes.get(task, self.classes["backbone"])

    @property
    def pooler(self) -> tuple[str, ...]:
        """Their names for the pooler's layers."""
        return tuple(str(it) for ours, it in self.backbone.items() if ours.startswith("pooler"))

    def heads_among(self, names: Collection[str]) -> set[str]:
        """The heads that these tensors are of. A layer that the pooler shares proves nothing."""
        return {
            ours.partition(".")[0]
            for ours, theirs in self.heads.items()
            if theirs not in self.pooler and any(name.startswith(theirs) for name in names)
        }

    def stored_name(self, name: str, architecture: str) -> str:
        """What a file for this transformers class calls one of the table's tensors."""
        layer, _, kind = name.rpartition(".")
        if architecture == self.classes.get("classification") and layer in self.in_classifier:
            return f"{self.in_classifier[layer]}.{kind}"
        # Where a family's backbone has no pooler, ours is a part of their head.
        is_head = name.startswith((*self.heads.values(), GENERATOR)) or (
            layer in self.pooler and not self.defaults.get("pooler", True)
        )
        return name if is_head or architecture == self.classes["backbone"] else self.prefix + name


def classes(name: str, **others: str) -> dict[str, str]:
    """The transformers classes that every encoder has."""
    return {
        "backbone": f"{name}Model",
        "pretraining": f"{name}ForMaskedLM",
        "masked-tokens": f"{name}ForMaskedLM",
        "classification": f"{name}ForSequenceClassification",
        "regression": f"{name}ForSequenceClassification",
        "tagging": f"{name}ForTokenClassification",
        "question-answering": f"{name}ForQuestionAnswering",
        "multiple-choice": f"{name}ForMultipleChoice",
    } | {task.replace("_", "-"): theirs for task, theirs in others.items()}
