"""sentence-transformers, which sorts by length as it comes."""

from typing import Any

from sentence_transformers import SentenceTransformer


def encoder(work: Any) -> Any:
    return SentenceTransformer(work.checkpoint, model_kwargs={"dtype": work.dtype}).encode
