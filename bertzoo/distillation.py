"""Knowledge distillation: a small student learns a teacher's answers on unlabelled text."""

import itertools
import warnings
from typing import Any

import numpy as np

from bertzoo import presets
from bertzoo.backbones import Transformer
from bertzoo.notices import UntrainedWarning
from bertzoo.tasks import Siamese, Task
from bertzoo.text.entities import TagScheme
from bertzoo.text.inputs import as_strings, as_texts
from bertzoo.text.scripts import small_embedder
from bertzoo.training.scores import multi_label_scores, output_agreement, span_scores

# A teacher is nearly always sure. Divided by this, its logits also show which texts are hard.
_TEMPERATURE = 3
_BASE_WIDTH = 768
# The teacher's options that its student shares.
_OPTIONS = {
    "classification": ("labels", "multi_label"),
    "regression": ("prompts", "default_prompt"),
    "tagging": ("labels", "characters"),
    "embedding": ("normalize", "trained_for"),
}


def distill(teacher: Any, texts: Any, student: Any = None, **fit: Any) -> Any:
    """A smaller model with the teacher's task and labels, trained to answer `texts` as it does.

    Args:
        teacher: A classifier, regressor, tagger or embedder, or what `presets.load` finds one by.
        student: Any model, or what `presets.load` finds one by. It is copied, and not changed. By
            default a MiniLM or, for a tagger or a narrow teacher, the first third of its layers.
        fit: The arguments of `fit`, such as `epochs`.
    """
    if not isinstance(teacher, Task):
        teacher = presets.load(teacher, dtype="auto")
    check_can_teach(teacher)
    if isinstance(student, list | np.ndarray):
        raise TypeError("The third argument is the `student`. Distillation takes no labels.")
    takes_pairs = teacher.task in ("classification", "regression")
    if len(texts := (as_texts if takes_pairs else as_strings)(texts, "texts")[0]) < 2:
        raise ValueError("Distillation needs a list of texts: some thousands, for a good student.")
    pupil = _student(teacher, texts, student)
    teach = {"embedding": _teach_vectors, "tagging": _teach_tags}.get(teacher.task, _teach_logits)
    teach(teacher, pupil, texts, fit)
    origin, size = pupil.backbone.provenance, teacher.count_params() / 1e6
    family = teacher.backbone.provenance.base_model or teacher.backbone.config.family
    origin.recipe = f"the answers of a teacher ({family}, {size:.0f}M) to {origin.recipe}"
    return pupil


def check_can_teach(teacher: Task) -> None:
    if teacher.task not in _OPTIONS:
        raise ValueError(f"Distillation is for {', '.join(_OPTIONS)}, and not for {teacher.task}.")
    for name in teacher.heads:
        teacher.require_trained(name)


def agreement(teacher: Any, student: Any, texts: list[Any]) -> dict[str, float]:
    """How close the student's answers are to the teacher's. 1 is the most."""
    if teacher.task == "tagging":
        tagged = (model.tag(texts) for model in (teacher, student))
        spans = ([[(it.start, it.end, it.label) for it in row] for row in each] for each in tagged)
        return {"agreement_f1": span_scores(*spans)["f1"]}
    theirs, ours = teacher.predict(texts), student.predict(texts)
    if getattr(teacher, "multi_label", False):
        return {"agreement_f1": multi_label_scores(theirs > 0.5, ours > 0.5)["f1"]}
    return output_agreement(theirs, ours, are_vectors=teacher.task == "embedding")


def _student(teacher: Any, texts: list[Any], source: Any) -> Any:
    options = {name: teacher.options[name] for name in _OPTIONS[teacher.task]}
    config, is_transformer = teacher.backbone.config, isinstance(teacher.backbone, Transformer)
    if teacher.task == "embedding":
        options["dense"] = [(teacher.width, "linear")]
    if source is None and not (is_transformer and config.num_layers > 1):
        raise ValueError("This teacher is small already. Name a `student`.")
    if source is None and config.hidden_size >= _BASE_WIDTH and teacher.task != "tagging":
        source = small_embedder(texts)
    elif source is None:  # its own vocabulary keeps the capitals that a tagger needs
        source, options["num_layers"] = teacher, -(-config.num_layers // 3)
    with warnings.catch_warnings(action="ignore", category=UntrainedWarning):
        policy = (source if isinstance(source, Task) else teacher).dtype_policy
        return presets.load(source, teacher.task, dtype=policy, **options)


def _teach_logits(teacher: Any, student: Any, texts: list[Any], fit: dict[str, Any]) -> None:
    logits = teacher.reader.logits(teacher.reader.windows(texts))
    if teacher.task == "regression":
        student.objective.activation = "linear"
        student.fit(texts, logits[:, 0], **fit)
        student.objective.activation = teacher.objective.activation
        return
    student.fit(texts, teacher.objective.predictions(logits / _TEMPERATURE), **fit)
    head = student.classifier
    head.set_weights([_TEMPERATURE * weight for weight in head.get_weights()])
    student.backbone.provenance.scores.pop("loss", None)  # it was of the softer logits


def _teach_tags(teacher: Any, student: Any, texts: list[str], fit: dict[str, Any]) -> None:
    found, scheme = teacher.tag(texts), TagScheme(teacher.labels)
    if scheme.marks_entities and scheme.outside is not None:
        spans = [[(it.start, it.end, it.label) for it in each] for each in found]
        student.fit(texts, spans, **fit)
    else:
        words = [each.units for each in teacher.split_texts(texts)]
        student.fit(words, teacher.tag_words(words), **fit)


def _teach_vectors(teacher: Any, student: Any, texts: list[str], fit: dict[str, Any]) -> None:
    prompts = itertools.cycle(sorted({*teacher.prompts.values(), teacher.prompt_text()}))
    texts = [prompt + text for prompt, text in zip(prompts, texts, strict=False)]
    targets = teacher.encode(texts, prompt="")
    student.prompts, student.default_prompt, student.pool_prompt = {}, None, True
    student.learn_vocabulary(texts)
    student.dense_layers[0].kernel.assign(_rotation(student.pooled_vectors(texts), targets))
    Siamese(student, "vectors").fit(texts, targets, **fit)
    student.prompts, student.default_prompt = dict(teacher.prompts), teacher.default_prompt


def _rotation(vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The orthogonal map that brings them nearest. It keeps the student's own similarities."""
    left, _, right = np.linalg.svd(vectors.T @ targets, full_matrices=False)
    return left @ right * np.linalg.norm(targets) / np.linalg.norm(vectors)
