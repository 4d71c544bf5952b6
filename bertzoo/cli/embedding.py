"""The commands that make sentence vectors and search with them."""

import warnings
from collections import defaultdict
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.options import DEFAULT_EMBEDDER
from bertzoo.cli.passages import best_passages, has_long_text, passages_of, stored_corpus
from bertzoo.cli.printing import print_columns, print_json, say
from bertzoo.cli.search_quality import load_reranker
from bertzoo.data.layout import Layout
from bertzoo.data.reading import Example, FileReader
from bertzoo.data.vector_files import (
    check_made_from,
    check_vector_output,
    read_vectors,
    write_vectors,
)
from bertzoo.inference.retrieval import RERANKED
from bertzoo.notices import warn
from bertzoo.storage import check_not_an_input
from bertzoo.text.nearest import unit_rows
from bertzoo.text.tables import one_line


@shared.reads(shared.TEXT_FILE)
def embed(
    file: Annotated[Path, Argument(help="A .txt file of one text a line, a table or a folder.")],
    output: Annotated[Path, Option(help="A .npy, or a .parquet of row, text and vector.")],
    model: shared.Model = DEFAULT_EMBEDDER,
    pooling: shared.Pooling = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale each to length 1.")] = False,
    prompt: Annotated[str | None, Option(help="Put this before each text.")] = None,
    prompt_name: Annotated[
        str | None, Option(help="One of the model's. By default, its prompt for documents.")
    ] = None,
    max_length: shared.MaxLength = None,
    passages: Annotated[
        bool, Option(help="Also store the vectors of a long text's passages, for `search`.")
    ] = True,
    dtype: shared.Dtype = "float32",
    *,
    layout: Layout,
) -> None:
    """Write a vector for each text of a file."""
    check_vector_output(output)
    check_not_an_input(output, file)
    reader = _texts_of(file, layout)
    embedder = _load(model, dtype, pooling, max_length)
    if prompt is None and prompt_name is None and (prompt := embedder.role_prompt("document")):
        say(f"Each text gets the model's prompt, {prompt!r}.")
    rows, again = tee(reader)
    texts = (x for _, x in rows if x is not None)
    encoded = embedder.encode_chunks(texts, normalize or None, prompt, prompt_name)
    all_fit, of_passages = passages and not has_long_text(embedder, reader), None
    if passages and not all_fit:
        say("Some texts are too long for the model. Their passages get vectors too, for `search`.")
        prefix = embedder.prompt_text(prompt, prompt_name)
        of_passages = partial(passages_of, embedder=embedder, prompt=prefix, normalize=normalize)
    files = reader.table.files
    count = write_vectors(output, again, encoded, embedder.width, files, of_passages, all_fit)
    if reader.table.unit == "line" and reader.table.roles and not files:
        last = max(row.number for row in reader.table.rows())
        if last > count:
            warn(f"Skipped {last - count:,} blank lines of {file.name}. They are not texts.")
    say(f"Wrote {count:,} vectors of {embedder.width} numbers to {output}")


@shared.reads(shared.TEXT_FILE)
def search(
    queries: Annotated[list[str], Argument(help="One or more.")],
    corpus: Annotated[Path, Option(help="A .txt file of one text a line, a table or a folder.")],
    vectors: Annotated[
        Path | None, Option(help="The corpus's, from `bertzoo embed` with the same model.")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="How many texts to show for each query.")] = 5,
    model: shared.Model = DEFAULT_EMBEDDER,
    rerank: shared.Rerank = None,
    pooling: shared.Pooling = None,
    max_length: shared.MaxLength = None,
    dtype: shared.Dtype = "float32",
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Show the texts of a file that are closest in meaning to each query, or their passages."""
    reader = _texts_of(corpus, layout)
    embedder = _load(model, dtype, pooling, max_length)
    reranker = load_reranker(rerank, dtype) if rerank else None
    if vectors:
        check_made_from(vectors, reader)
    texts = (x for _, x in reader.with_text())
    searched = stored_corpus(vectors, embedder, reader) if vectors else texts
    results = embedder.search(queries, searched, max(top_k, RERANKED) if rerank else top_k)

    wanted = {hit.index for hits in results for hit in hits}
    with warnings.catch_warnings(action="ignore"):  # the first pass has given them
        if vectors:  # the longest text shows another max_length, whatever the hits are
            wanted |= {0, max(enumerate(reader.with_text()), key=lambda it: len(it[1].x))[0]}
        found = {at: each for at, each in enumerate(reader.with_text()) if at in wanted}
        if vectors:
            _check_vectors(vectors, embedder, found)
    found_by = defaultdict(list)
    for query, hits in zip(queries, results, strict=True):
        if reranker is not None:
            order = reranker.rank(query, [found[hit.index].x for hit in hits], top_k)
            hits[:] = [each._replace(index=hits[each.index].index) for each in order]
        for hit in hits:
            found_by[hit.index].append(query)
    passages = {at: best_passages(embedder, found[at].x, found_by[at]) for at in found_by}
    files = reader.table.files
    records = [
        {"query": query, **hit._asdict(), "row": row.number}
        | ({"file": files[row.number - 1]} if files else {})
        | {"text": x, **passages[hit.index][query]}
        for query, hits in zip(queries, results, strict=True)
        for hit in hits
        for row, x in [found[hit.index]]
    ]
    if json:
        print_json(records)
    else:
        names = ["query"] * (len(queries) > 1) + ["score", "file" if files else "row", "text"]
        print_columns(
            [each[name] if name == "score" else one_line(each[name]) for name in names]
            for record in records
            for each in [record | {"text": record.get("passage", record["text"])}]
        )


def _texts_of(path: Path, layout: Layout) -> FileReader:
    reader = FileReader(path, layout)
    if reader.pair:
        raise ValueError(f"{path.name} has pairs: {reader.describe()}. Choose one with --text.")
    return reader


def _check_vectors(path: Path, embedder: Any, examples: dict[int, Example]) -> None:
    """Encode these texts again. Then a hit is right even if the file does not say what it holds."""
    stored, first = [], 0
    for chunk in read_vectors(path):
        stored += [chunk[at - first] for at in sorted(examples) if 0 <= at - first < len(chunk)]
        first += len(chunk)
    texts = [examples[at].x for at in sorted(examples)]
    both = [embedder.encode(texts, prompt=embedder.role_prompt("document")), np.array(stored)]
    ours, theirs = map(unit_rows, both) if embedder.trained_for == "cosine" else both
    # This is a cosine of 0.995, which int8 and half precision stay within.
    if (np.linalg.norm(ours - theirs, axis=1) > 0.1 * np.linalg.norm(ours, axis=1)).any():
        raise ValueError(
            f"{path} was made from other texts, or with another --model, pooling, prompt or "
            "--max-length. Run `bertzoo embed` again."
        )


def _load(source: str, dtype: str, pooling: str | None, max_length: int | None) -> Any:
    return bertzoo.presets.load(
        source, "embedding", dtype=dtype, pooling=pooling, max_length=max_length
    )
