"""A model as ONNX, with its tokenizer beside it.

One exporter serves every backend, so that all give the same graph. It patches JAX as it works, so
it always gets a process of its own.
"""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

from bertzoo.backends.backend_subprocess import run_on_backend
from bertzoo.backends.compiling import compiler
from bertzoo.checkpoints.checkpoint import check_can_save_to
from bertzoo.loading import checkpoint_of, model_from
from bertzoo.storage import AnyPath, current_file, replacing_files
from bertzoo.tasks.task import Task, check_is_task
from bertzoo.training.resuming import weights_digest


def export_onnx(model: Task, folder: AnyPath) -> None:
    """Write `model.onnx` and its weights, `tokenizer.json` and, for the labels, `config.json`.

    The graph is the model's direct call, in float32, for any batch size and length.
    """
    check_is_task(model)
    if not find_spec("jax2onnx"):
        raise ImportError("Writing ONNX needs jax2onnx. Install bertzoo with the extra [onnx].")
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
    texts = {
        "config.json": json.dumps(settings, indent=2, ensure_ascii=False),
        "tokenizer.json": model.tokenizer.standalone(),
    }
    with replacing_files(path) as draft:
        for name, text in texts.items():
            (draft / name).write_text(text, encoding="utf-8")
        run_on_backend("jax", _write_graph, model, draft / "model.onnx")
        for weights in draft.glob("*.data"):
            shutil.copymode(draft / "config.json", weights)  # it is born private


def is_export_of(model: Task, folder: Path) -> bool:
    """Whether the folder holds an export of these very weights."""
    config = current_file(folder, "config.json")
    return bool(config and weights_digest(model.product()).encode() in config.read_bytes())


def _write_graph(model: Task, path: Path) -> None:
    compiler.write_onnx(model, model.input_axes, model.output_name, path)
