"""The command that exports a model for other runtimes."""

from pathlib import Path
from typing import Annotated

from typer import Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.labelled_files import unlabelled_texts
from bertzoo.cli.printing import print_metrics, say
from bertzoo.cli.run_folder import model_file_in
from bertzoo.data.layout import Layout
from bertzoo.storage import check_not_an_input

_MOST_COMPARED = 500


@shared.reads(shared.TEXT_FILE | {"pair": shared.EXAMPLE_FILE["pair"]})
def export(
    model: shared.Model,
    output: Annotated[Path, Option(help="The folder for model.onnx, its tokenizer and labels.")],
    task: Annotated[str | None, Option(help="By default, what the model was trained for.")] = None,
    int8: Annotated[bool, Option("--int8", help="Quantize it, to a quarter of the size.")] = False,
    file: Annotated[
        Path | None, Option(help="Texts on which to compare --int8 with the original.")
    ] = None,
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Export a model to ONNX, for any batch size and length."""
    loaded = bertzoo.presets.load(model, task, dtype="float32")

    from bertzoo.onnx_export import is_export_of

    if (found := model_file_in(output)) and not is_export_of(loaded, output):
        raise FileExistsError(
            f"{output} holds a {found} that is not from this export, and would be lost. Choose "
            "another --output, or delete that folder."
        )
    check_not_an_input(output, file)
    texts = unlabelled_texts(file, layout, loaded)[:_MOST_COMPARED] if file else None
    figures = bertzoo.export_onnx(loaded, output, int8, texts)
    say(f"Wrote {output / 'model.onnx'}")
    if figures:
        say(f"Its agreement with the original, on {file or 'a few sentences (see --file)'}:")
        print_metrics(figures, json)
