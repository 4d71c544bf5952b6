"""The command that runs a fine-tuned model over texts or a file."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bertzoo.cli import options as shared
from bertzoo.cli.labelled_files import check_pairs
from bertzoo.cli.printing import print_json
from bertzoo.cli.training import load_fine_tuned
from bertzoo.data.layout import Layout
from bertzoo.data.reading import FileReader
from bertzoo.data.table import Row
from bertzoo.data.writing import check_output, unique_names, write_records
from bertzoo.notices import progress_bar
from bertzoo.storage import check_not_an_input
from bertzoo.text.long_texts import in_chunks
from bertzoo.text.tables import one_line

_ROWS_AT_ONCE = 4096

Record = dict[str, Any]


@shared.reads(shared.EXAMPLE_FILE)
def predict(
    model: shared.Model,
    texts: Annotated[
        list[str] | None,
        Argument(help="One example: a text, a pair, QUESTION CONTEXT, or CONTEXT OPTION..."),
    ] = None,
    file: Annotated[Path | None, Option(help="A file or folder of examples, of any size.")] = None,
    output: Annotated[
        Path | None,
        Option(help="A .csv, .tsv, .jsonl or .parquet for the file's columns and the results."),
    ] = None,
    dtype: shared.Dtype = "float32",
    no_answer: shared.NoAnswer = False,
    num_beams: Annotated[int, Option(min=1, help="For translation: search so many beams.")] = 1,
    top_k: Annotated[int | None, Option(min=1, help="Give so many labels, best first.")] = None,
    labels: Annotated[
        str | None,
        Option(help="Zero-shot, by an embedder or an NLI model.", metavar="NAME,NAME"),
    ] = None,
    template: Annotated[str | None, Option(help="For --labels: a text with {} for each.")] = None,
    word_weights: Annotated[
        bool, Option("--word-weights", help="Add the ten words that the answer rests on most.")
    ] = False,
    entity_rows: Annotated[
        bool, Option("--entity-rows", help="For a tagger: one row for each entity.")
    ] = False,
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Run a fine-tuned model, or with --labels a zero-shot one, on one example or on a file."""
    if bool(texts) == bool(file) or (output and not file):
        raise ValueError(
            "Give either one example as arguments, or --file and, if wanted, --output."
        )
    if output:
        check_output(output)
        check_not_an_input(output, file)
    tuned = load_fine_tuned(model, dtype, no_answer)
    for flag, is_given, is_possible, purpose in (
        ("--num-beams", num_beams > 1, hasattr(tuned, "translate"), "translation"),
        ("--labels", labels is not None, hasattr(tuned, "zero_shot"), "an embedder or NLI model"),
        ("--top-k", top_k, labels or hasattr(tuned, "classify"), "classification"),
        ("--word-weights", word_weights, hasattr(tuned, "word_weights"), "a classifier or scorer"),
        ("--entity-rows", entity_rows, hasattr(tuned, "tag"), "tagging"),
    ):
        if is_given and not is_possible:
            raise ValueError(f"{flag} is for {purpose}, and {model} is for {tuned.task}.")
    if (template and labels is None) or (word_weights and labels):
        raise ValueError("--template needs --labels, and --word-weights does not go with it.")
    if labels is not None:
        run = functools.partial(_zero_shot, tuned, labels, template, top_k)
    elif not hasattr(tuned, "records"):
        raise ValueError(
            f"{model} makes vectors. Use `bertzoo embed` or `bertzoo search`, or pass --labels."
        )
    else:
        options = {"num_beams": num_beams} if num_beams > 1 else {"top_k": top_k} if top_k else {}
        run = functools.partial(_records, tuned, word_weights, options)
    if file:
        layout = replace(layout, task="classification" if labels else tuned.task)
        reader = FileReader(file, layout, trained_on=None if labels else tuned.columns)
        if not labels:
            check_pairs(reader, tuned)
        records = _entity_rows(run, reader) if entity_rows else _stream(run, reader, bool(output))
    else:
        [record] = run([tuned.example_from(texts)])
        records = iter(record["entities"] if entity_rows else [record])

    if output:
        write_records(output, records)
    elif json:
        print_json(records)
    else:
        for record in records:
            print("\t".join(map(_readable, record.values())))


def _records(model: Any, word_weights: bool, options: Record, x: list[Any]) -> list[Record]:
    records = model.records(x, **options)
    if word_weights:
        from bertzoo.inference.word_weights import heaviest_words

        for record, found in zip(records, model.word_weights(x), strict=True):
            record["words"] = heaviest_words(found)
    return records


def _zero_shot(model: Any, labels: str, template: Any, top_k: Any, x: list[Any]) -> list[Record]:
    from bertzoo.inference.labelling import as_records

    if not all(isinstance(each, str) for each in x):
        raise ValueError(
            "--labels takes single texts. Check the quotes, or choose one with --text."
        )
    names = [name.strip() for name in labels.split(",") if name.strip()]
    return as_records(model.zero_shot(x, names, template, top_k))


def _stream(run: Any, reader: FileReader, with_columns: bool) -> Iterator[Record]:
    """A record for every row. One that lacks its text has no values for the results."""
    unscored: Record = {}
    with progress_bar(None, "row") as bar:
        for chunk in reader.chunks(_ROWS_AT_ONCE):
            x = [example.x for example in chunk if example.x is not None]
            results = run(x) if x else []
            unscored, scored = unscored or dict.fromkeys(results[0]), iter(results)
            names = unique_names([*reader.table.names, *(f"predicted_{it}" for it in unscored)])
            for row, given in chunk:
                result = unscored if given is None else next(scored)
                cells = [*_cells(row, reader), *result.values()]
                yield dict(zip(names, cells, strict=True)) if with_columns else result
            bar.update(len(chunk))


def _entity_rows(run: Any, reader: FileReader) -> Iterator[Record]:
    """Each entity after its row's number and other columns. The text would be repeated."""
    kept = [at not in reader.text for at in range(len(reader.table.names))]
    fields = "label", "text", "start", "end", "score"
    names = unique_names(
        ["row", *compress(reader.table.names, kept), *(f"entity_{it}" for it in fields)]
    )
    with progress_bar(None, "row") as bar:
        for chunk in in_chunks(reader.with_text(), lambda example: len(example.x), 1_000_000):
            for (row, _), result in zip(chunk, run([x for _, x in chunk]), strict=True):
                if "entities" not in result:
                    raise ValueError("--entity-rows takes running text, and not lists of words.")
                own = [row.number, *compress(_cells(row, reader), kept)]
                for entity in result["entities"]:
                    yield dict(zip(names, [*own, *map(entity.get, fields)], strict=True))
            bar.update(len(chunk))


def _cells(row: Row, reader: FileReader) -> list[Any]:
    return list(map(row.record.get, reader.table.names)) if row.record else row.cells


def _readable(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_readable, value))
    if isinstance(value, dict):
        return " ".join(map(_readable, value.values()))
    return f"{value:.3f}" if isinstance(value, float) else one_line("" if value is None else value)
