"""The command that exports a model for other runtimes."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.printing import say
from bertzoo.cli.run_folder import model_file_in


def export(
    model: shared.Model,
    output: Annotated[Path, Option(help="The folder for model.onnx, its tokenizer and labels.")],
    task: Annotated[str | None, Option(help="By default, what the model was trained for.")] = None,
) -> None:
    """Export a model to ONNX, for any batch size and length."""
    loaded = bertzoo.presets.load(model, task, dtype="float32")

    from bertzoo.onnx_export import is_export_of

    if (found := model_file_in(output)) and not is_export_of(loaded, output):
        raise FileExistsError(
            f"{output} holds a {found} that is not from this export, and would be lost. Choose "
            "another --output, or delete that folder."
        )
    bertzoo.export_onnx(loaded, output)
    say(f"Wrote {output / 'model.onnx'}")
