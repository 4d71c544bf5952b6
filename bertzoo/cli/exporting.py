"""The command that writes a model for other runtimes."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import bertzoo
from bertzoo.cli import options as shared


def export(
    model: shared.Model,
    output: Annotated[Path, Option(help="The folder for model.onnx, its tokenizer and labels.")],
    task: Annotated[str | None, Option(help="By default, what the model was trained for.")] = None,
) -> None:
    """Write a model as ONNX, for any batch size and length."""
    bertzoo.export_onnx(bertzoo.presets.load(model, task, dtype="float32"), output)
    print(f"Wrote {output / 'model.onnx'}", file=sys.stderr)
