"""The README.md of a saved folder, which the Hugging Face Hub shows as its model card."""

import json
import re
import zlib
from pathlib import Path

from bertzoo.storage import current_file
from bertzoo.tasks import Task

# Each task's name on the hub, and a call that shows it.
_TASKS = {
    "classification": ("text-classification", "classify({text})"),
    "regression": ("text-classification", "score({text})"),
    "tagging": ("token-classification", "tag({text})"),
    "question-answering": ("question-answering", 'answer("A question?", {text})'),
    "multiple-choice": ("multiple-choice", 'choose({text}, ["One option", "Another"])'),
    "embedding": ("sentence-similarity", "encode({text})"),
    "generation": ("text-generation", "generate({text})"),
    "pretraining": ("fill-mask", 'fill_mask("A [MASK] text.")'),
    "translation": ("translation", "translate({text})"),
}
_SEAL = "<!-- bertzoo rewrites this card on each save, until it is edited. {:08x} -->\n"


def card_file(model: Task, folder: Path, is_adapter: bool = False) -> dict[str, str]:
    """The card by its file's name, or nothing if the folder has a README.md of the user's."""
    if old := current_file(folder, "README.md"):
        text = old.read_text(encoding="utf-8", errors="replace")
        if text != _sealed(text[: -len(_SEAL.format(0))]):
            return {}
    return {"README.md": _sealed(_card(model, is_adapter))}


def _sealed(text: str) -> str:
    return text + _SEAL.format(zlib.crc32(text.encode()))


def _card(model: Task, is_adapter: bool) -> str:
    origin, config = model.backbone.provenance, model.backbone.config
    tag, call = _TASKS.get(model.task, ("feature-extraction", "features({text})"))
    license = origin.license and re.sub(r"\s+", "-", origin.license).lower()
    metadata = {"base_model": origin.base_model, "license": license, "pipeline_tag": tag}
    if is_adapter and origin.frozen_weights and origin.frozen_weights[0] != origin.base_model:
        del metadata["base_model"]  # the hub would apply the adapter to it
    text = '("A text.", "Its pair.")' if model.options.get("takes_pairs") else '"A text."'
    facts = {
        "Task": model.task,
        "Architecture": f"{config.family}, {model.count_params() / 1e6:.1f} million parameters",
        "Holds": is_adapter and "a LoRA adapter for peft, whose base is in adapter_config.json",
        "Descends from": origin.base_model,
        "That model's licence": origin.license or (origin.base_model and "see its own card"),
        "Trained on": origin.recipe,
        "Validation scores": ", ".join(f"{name} {it}" for name, it in origin.scores.items()),
    }
    parts = [
        "---",
        *(f"{name}: {json.dumps(value)}" for name, value in metadata.items() if value),
        "tags: [bertzoo]\n---\n",
        f"# A model for {model.task}\n",
        *(f"- **{name}:** {value}" for name, value in facts.items() if value),
        "\n## How to use it\n\n```python\nimport bertzoo\n",
        'model = bertzoo.presets.load("this folder, or its id on the hub")',
        f"model.{call.format(text=text)}\n```\n",
    ]
    if labels := model.options.get("labels"):  # as JSON on one line, so that none becomes markup
        parts.append(f"## Labels\n\n```json\n{json.dumps(labels, ensure_ascii=False)}\n```\n")
    return "\n".join(parts) + "\n"
