"""The command that runs a fine-tuned model over texts or a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from bertzoo.cli import options as shared
from bertzoo.cli.labelled_files import check_pairs
from bertzoo.cli.printing import one_line, print_json
from bertzoo.cli.training import load_fine_tuned
from bertzoo.data.reading import FileReader
from bertzoo.data.writing import check_output, unique_names, write_records
from bertzoo.notices import progress_bar
from bertzoo.storage import check_not_an_input

_ROWS_AT_ONCE = 4096

Record = dict[str, Any]


def predict(
    context: Context,
    model: shared.Model,
    texts: Annotated[
        list[str] | None,
        Argument(help="One example: a text, a pair, QUESTION CONTEXT, or CONTEXT OPTION..."),
    ] = None,
    file: Annotated[Path | None, Option(help="A file or folder of examples, of any size.")] = None,
    output: Annotated[
        Path | None, Option(help="A .csv, .tsv or .jsonl for the file's columns and the results.")
    ] = None,
    dtype: shared.Dtype = "float32",
    no_answer: shared.NoAnswer = False,
    num_beams: Annotated[int, Option(min=1, help="For translation: search so many beams.")] = 1,
    text: shared.Text = None,
    pair: shared.Pair = None,
    options: shared.Options = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    header: shared.Header = None,
    skip_missing: shared.SkipMissing = False,
    extra_cells: shared.ExtraCells = False,
    json: shared.Json = False,
) -> None:
    """Run a fine-tuned model on one example or on a file."""
    if bool(texts) == bool(file) or (output and not file):
        raise ValueError(
            "Give either one example as arguments, or --file and, if wanted, --output."
        )
    if output:
        check_output(output)
        check_not_an_input(output, file)
    tuned = load_fine_tuned(model, dtype, no_answer)
    if tuned.task == "embedding":
        raise ValueError(
            f"{model} makes sentence vectors. Use `bertzoo embed` or `bertzoo search`."
        )
    if num_beams > 1 and tuned.task != "translation":
        raise ValueError(f"--num-beams is for translation, and {model} is for {tuned.task}.")
    if file:
        layout = shared.layout_from(context.params, tuned.task)
        reader = FileReader(file, layout, trained_on=tuned.columns)
        check_pairs(reader, tuned)
        records = _stream(tuned, reader, num_beams, with_columns=bool(output))
    else:
        records = iter(_results(tuned, [_example(tuned.task, texts or [])], num_beams))

    if output:
        write_records(output, records)
    elif json:
        print_json(records)
    else:
        for record in records:
            print("\t".join(map(_readable, record.values())))


def _example(task: str, texts: list[str]) -> Any:
    if task == "multiple-choice":
        return texts[0], texts[1:]
    counts = {"tagging": [1], "translation": [1], "question-answering": [2]}.get(task, [1, 2])
    if len(texts) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ValueError(
            f"An example for {task} is {wanted} texts, not {len(texts)}. Mind the quotes."
        )
    return texts[0] if len(texts) == 1 else tuple(texts)


def _stream(model: Any, reader: FileReader, beams: int, with_columns: bool) -> Iterator[Record]:
    """A record for every row. One that lacks its text has no values for the results."""
    unscored: Record = {}
    with progress_bar(None, "row") as bar:
        for chunk in reader.chunks(_ROWS_AT_ONCE):
            x = [example.x for example in chunk if example.x is not None]
            results = _results(model, x, beams) if x else []
            unscored, scored = unscored or dict.fromkeys(results[0]), iter(results)
            names = unique_names([*reader.table.names, *(f"predicted_{it}" for it in unscored)])
            for row, given in chunk:
                result = unscored if given is None else next(scored)
                own = map(row.record.get, reader.table.names) if row.record else row.cells
                cells = [*own, *result.values()]
                yield dict(zip(names, cells, strict=True)) if with_columns else result
            bar.update(len(chunk))


def _results(model: Any, x: list[Any], beams: int) -> list[Record]:
    """The model's verb on each example, as a record."""
    match model.task:
        case "classification" if model.multi_label:
            return [{"labels": _records(found)} for found in model.classify(x)]
        case "classification":
            return _records(model.classify(x))
        case "translation":
            return [{"translation": text} for text in model.translate(x, num_beams=beams)]
        case "regression":
            return [{"score": score} for score in model.score(x).tolist()]
        case "tagging" if isinstance(x[0], list):
            return [{"tags": tags} for tags in model.tag_words(x)]
        case "tagging":
            return [{"entities": _records(found)} for found in model.tag(x)]
    firsts, seconds = map(list, zip(*x, strict=True))
    if model.task == "multiple-choice":
        return _records(model.choose(firsts, seconds))
    return _records([best for (best,) in model.answer(firsts, seconds)])


def _records(results: list[Any]) -> list[Record]:
    return [result._asdict() for result in results]


def _readable(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_readable, value))
    if isinstance(value, dict):
        return " ".join(map(_readable, value.values()))
    return f"{value:.3f}" if isinstance(value, float) else one_line("" if value is None else value)
