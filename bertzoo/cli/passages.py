"""How `embed` and `search` treat texts that are too long for the model."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.data.reading import FileReader
from bertzoo.data.vector_files import read_passages, read_vectors
from bertzoo.text.long_texts import in_chunks, text_chunks
from bertzoo.text.nearest import PassageVectors, unit_rows

_VECTORS_AT_ONCE = 8192


def has_long_text(embedder: Any, reader: FileReader) -> bool:
    with warnings.catch_warnings(action="ignore"):  # the pass that does the work gives them
        chunks = text_chunks(x for _, x in reader.with_text())
        return any(len(each) > 1 for chunk in chunks for each in embedder.passages(chunk))


def passages_of(
    texts: Iterable[str], embedder: Any, prompt: str, normalize: bool = False
) -> Iterator[np.ndarray]:
    """For each text, its passages' vectors, or none if it fits."""
    for chunk in text_chunks(texts):
        is_long = [len(each) > 1 for each in embedder.passages(chunk)]
        vectors, counts = embedder.passage_vectors(list(compress(chunk, is_long)), prompt)
        parts = iter(np.split(unit_rows(vectors) if normalize else vectors, np.cumsum(counts)))
        yield from (next(parts) if each else vectors[:0] for each in is_long)


def stored_corpus(path: Path, embedder: Any, reader: FileReader) -> Iterator[Any]:
    """The file's vectors for `search`. Passages that it lacks are encoded now."""
    if (passages := read_passages(path)) is None and has_long_text(embedder, reader):
        texts = (x for _, x in reader.with_text())
        passages = passages_of(texts, embedder, embedder.role_prompt("document"))
    if not passages:
        return read_vectors(path)
    both = zip(chain.from_iterable(read_vectors(path)), passages, strict=True)
    by_text = (own if len(own) else whole[None] for whole, own in both)
    return (
        PassageVectors(np.concatenate(chunk), np.array(list(map(len, chunk))))
        for chunk in in_chunks(by_text, len, _VECTORS_AT_ONCE)
    )


def best_passages(embedder: Any, text: str, queries: list[str]) -> dict[str, Any]:
    """For each query, the passage by which it found the text, if that has several."""
    if len(passages := embedder.passages(text)) == 1:
        return {query: {} for query in queries}
    hits = embedder.search(queries, [each.text for each in passages], top_k=1)
    return {
        query: dict(zip(("passage", "start", "end"), passages[hit.index], strict=True))
        for query, [hit] in zip(queries, hits, strict=True)
    }
