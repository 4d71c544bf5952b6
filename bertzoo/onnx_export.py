"""A model as ONNX, with its tokenizer beside it.

One exporter serves every backend, so that all give the same graph. It patches JAX as it works, so
it always gets a process of its own.
"""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bertzoo import onnx_int8
from bertzoo.backends.backend_subprocess import run_on_backend
from bertzoo.checkpoints.checkpoint import check_can_save_to
from bertzoo.loading import checkpoint_of, model_from
from bertzoo.notices import warn
from bertzoo.storage import AnyPath, current_file, replacing_files
from bertzoo.tasks.task import Task, check_is_task
from bertzoo.text.inputs import as_texts
from bertzoo.training.resuming import weights_digest

_ORIGINAL = "float32/model.onnx"
_LEAST_AGREEMENT = 0.98


def export_onnx(
    model: Task, folder: AnyPath, int8: bool = False, texts: Any = None
) -> dict[str, float] | None:
    """Write `model.onnx` and its weights, `tokenizer.json` and, for the labels, `config.json`.

    The graph is the model's direct call, in float32, for any batch size and length. `int8`
    quantizes it, and returns its agreement with the original on `texts` or on ten sentences.
    """
    check_is_task(model)
    for package in ("jax2onnx", *["onnxruntime"] * int8):
        if not find_spec(package):
            raise ImportError(f"Export needs {package}. Install bertzoo with the extra [onnx].")
    if texts is not None and not (int8 and (texts := as_texts(texts, "texts")[0])):
        raise ValueError("The texts to compare on must not be empty, and need int8=True or --int8.")
    if int8 and not model.backbone.projections():
        raise ValueError("Only a transformer is exported in int8.")
    path, model = Path(folder).expanduser(), model.product()
    check_can_save_to(path)
    if any(path.glob("model*.safetensors")) or any(path.glob("pytorch_model*.bin")):
        raise FileExistsError(f"{path} holds a saved model, whose files would be lost.")
    model.check_exportable()
    checkpoint = checkpoint_of(model, model.name)
    ours = (
        checkpoint.settings["bertzoo"] | model.options | {"weights_digest": weights_digest(model)}
    )
    settings = checkpoint.settings | {"bertzoo": ours}
    if model.compute_dtype != "float32" or getattr(model.backbone.config, "lora_rank", None):
        model = model_from(checkpoint, None, "float32", True, {})
    files = {
        "config.json": json.dumps(settings, indent=2, ensure_ascii=False),
        "tokenizer.json": model.tokenizer.standalone(),
    }
    with replacing_files(path) as draft:
        for name, text in files.items():
            (draft / name).write_text(text, encoding="utf-8")
        graph = draft / "model.onnx"
        run_on_backend("jax", _write_int8_graph if int8 else _write_graph, model, graph)
        if int8:
            figures = onnx_int8.agreement(model, texts, draft / _ORIGINAL, graph)
            shutil.rmtree((draft / _ORIGINAL).parent)
        for weights in draft.glob("*.data"):
            shutil.copymode(draft / "config.json", weights)  # it is born private
    if int8 and next(iter(figures.values())) < _LEAST_AGREEMENT:
        warn("int8 changes this model's answers noticeably. Score it before you ship it.")
    return figures if int8 else None


def is_export_of(model: Task, folder: Path) -> bool:
    """Whether the folder holds an export of these very weights."""
    config = current_file(folder, "config.json")
    return bool(config and weights_digest(model.product()).encode() in config.read_bytes())


def _write_int8_graph(model: Task, path: Path) -> None:
    (original := path.parent / _ORIGINAL).parent.mkdir()
    _write_graph(model, original)
    onnx_int8.quantize(original, path)


def _write_graph(model: Task, path: Path) -> None:
    from bertzoo.backends.compiling.onnx import write_onnx

    write_onnx(model, model.input_axes, model.output_name, path)
