"""The commands that make sentence vectors and search with them."""

import sys
from collections.abc import Iterator
from itertools import islice, tee
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.printing import one_line, print_columns, print_json
from bertzoo.data.texts import read_texts
from bertzoo.data.vector_files import check_vector_output, read_vectors, write_vectors

DEFAULT_EMBEDDER = "all-MiniLM-L6-v2"


def embed(
    context: Context,
    file: Annotated[Path, Argument(help="A .txt file of one text a line, or a table. Any size.")],
    output: Annotated[Path, Option(help="A .npy, or a .parquet of row, text and vector.")],
    model: shared.Model = DEFAULT_EMBEDDER,
    pooling: shared.Pooling = None,
    normalize: Annotated[bool, Option("--normalize", help="Scale each to length 1.")] = False,
    prompt: Annotated[str | None, Option(help="Put this before each text.")] = None,
    prompt_name: Annotated[
        str | None, Option(help="One of the model's. By default, its prompt for documents.")
    ] = None,
    max_length: shared.MaxLength = None,
    dtype: shared.Dtype = "float32",
    text: shared.Text = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    header: shared.Header = None,
    skip_missing: shared.SkipMissing = False,
    extra_cells: shared.ExtraCells = False,
) -> None:
    """Write a vector for each text of a file."""
    check_vector_output(output)
    if output.resolve() == file.resolve():
        raise ValueError(f"The output would replace {file}, and its other columns would be lost.")
    rows, again = tee(read_texts(file, shared.layout_from(context.params, None)))
    embedder = _load(model, dtype, pooling, max_length)
    if prompt is None and prompt_name is None and (prompt := embedder.role_prompt("document")):
        print(f"Each text gets the model's prompt, {prompt!r}.", file=sys.stderr)
    encoded = embedder.encode_chunks(
        (row.text for row in rows), normalize or None, prompt, prompt_name
    )
    chunks = ((list(islice(again, len(vectors))), vectors) for vectors in encoded)
    count = write_vectors(output, chunks, embedder.width)
    print(f"Wrote {count:,} vectors of {embedder.width} numbers to {output}", file=sys.stderr)


def search(
    context: Context,
    queries: Annotated[list[str], Argument(help="One or more.")],
    corpus: Annotated[Path, Option(help="A .txt file of one text a line, or a table. Any size.")],
    vectors: Annotated[
        Path | None, Option(help="The corpus's, from `bertzoo embed` with the same model.")
    ] = None,
    top_k: Annotated[int, Option(min=1, help="How many texts to show for each query.")] = 5,
    model: shared.Model = DEFAULT_EMBEDDER,
    pooling: shared.Pooling = None,
    max_length: shared.MaxLength = None,
    dtype: shared.Dtype = "float32",
    text: shared.Text = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    header: shared.Header = None,
    skip_missing: shared.SkipMissing = False,
    extra_cells: shared.ExtraCells = False,
    json: shared.Json = False,
) -> None:
    """Show the texts of a file that are closest in meaning to each query."""
    layout = shared.layout_from(context.params, None)
    texts: Iterator[Any] = (row.text for row in read_texts(corpus, layout))
    embedder = _load(model, dtype, pooling, max_length)
    if vectors:
        first = next(texts)
        counts = sum(map(len, read_vectors(vectors))), 1 + sum(1 for _ in texts)
        if counts[0] != counts[1]:
            raise ValueError(f"{vectors} has {counts[0]:,} vectors for {counts[1]:,} texts.")
        ours = embedder.encode(first, prompt=embedder.role_prompt("document"))
        if embedder.similarity(ours, next(read_vectors(vectors))[0]) < 0.995:
            raise ValueError(
                f"{vectors} was made from another text, or with another --model, pooling or prompt."
            )
        texts = read_vectors(vectors)
    results = embedder.search(queries, texts, top_k)

    wanted = {hit.index for hits in results for hit in hits}
    found = {at: row for at, row in enumerate(read_texts(corpus, layout)) if at in wanted}
    records = [
        {
            "query": query,
            **hit._asdict(),
            "row": found[hit.index].number,
            "text": found[hit.index].text,
        }
        for query, hits in zip(queries, results, strict=True)
        for hit in hits
    ]
    if json:
        print_json(records)
    else:
        names = ["query"] * (len(queries) > 1) + ["score", "row", "text"]
        print_columns(
            [each[name] if name == "score" else one_line(each[name]) for name in names]
            for each in records
        )


def _load(source: str, dtype: str, pooling: str | None, max_length: int | None) -> Any:
    return bertzoo.presets.load(
        source, "embedding", dtype=dtype, pooling=pooling, max_length=max_length
    )
