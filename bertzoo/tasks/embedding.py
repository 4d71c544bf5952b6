"""One vector a text, such that texts of similar meaning are close: SBERT."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.inference import retrieval
from bertzoo.inference.labelling import zero_shot
from bertzoo.inference.prefetch import one_ahead
from bertzoo.layers import VectorHead
from bertzoo.layers.pooling import POOLINGS, pool, unit_length
from bertzoo.notices import check_choice, did_you_mean, progress_bar
from bertzoo.tasks.task import Task, register_task
from bertzoo.text.inputs import as_strings, check_count, each_text, like_input, prefixed
from bertzoo.text.long_texts import Passage, in_chunks, split_passages, text_chunks
from bertzoo.text.nearest import SIMILARITIES, Hit, PassageVectors, nearest, score_matrix, unit_rows
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer, TruncationCount

_AT_ONCE = 8192  # texts or vectors
_PASSAGE_TOKENS = 128  # in a longer one, the rest drowns the sentence that matches
_ZERO_SHOT_SCALE = 20  # from a cosine to a logit, as in contrastive training
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


@register_task
class Embedding(Task):
    """Pools the tokens' vectors, then applies any `dense` layers. `bertzoo.Siamese` trains it.

    Args:
        pooling: "mean", "cls" or "max", or a list of them to lay side by side.
        dense: A (width, activation) for each layer after the pooling.
        normalize: Whether the vectors have length 1.
        dimensions: Keep only this many of each vector's numbers.
        prompts: Texts to put before an input, by name. `search` uses "query" and "document".
        default_prompt: The name of the one that is used unless another is named.
        pool_prompt: Whether a prompt's tokens count in the pooling.
        trained_for: What `similarity` and `search` compute: "cosine", "dot", or the negated
            "euclidean" or "manhattan" distance.
    """

    task = "embedding"
    output_name = "vectors"
    how_to_train = "Train and score it through bertzoo.Siamese(model, objective)."
    evaluate_search, mine_negatives = retrieval.evaluate_search, retrieval.mine_negatives

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        pooling: str | Sequence[str] = "mean",
        dense: Sequence[tuple[int, str]] = (),
        normalize: bool = False,
        dimensions: int | None = None,
        prompts: dict[str, str] | None = None,
        default_prompt: str | None = None,
        pool_prompt: bool = True,
        trained_for: str = "cosine",
    ) -> None:
        super().__init__(backbone, tokenizer)
        modes = [pooling] if isinstance(pooling, str) else list(pooling)
        for mode in modes or [""]:
            check_choice("pooling", mode, POOLINGS)
        check_choice("similarity", trained_for, SIMILARITIES)
        if dimensions is not None:
            check_count("dimensions", dimensions)
        self.pooling = modes[0] if len(modes) == 1 else modes
        self.normalize, self.dimensions, self.trained_for = normalize, dimensions, trained_for
        self.prompts, self.default_prompt = dict(prompts or {}), default_prompt
        self.pool_prompt = pool_prompt
        self.prompt_text()  # checks the default's name

        width = len(modes) * backbone.config.hidden_size
        self.dense_layers = []
        for index, (units, activation) in enumerate(dense):
            self.dense_layers.append(VectorHead(units, activation, name=f"dense_layer_{index}"))
            self.dense_layers[-1].build((None, width))
            width = units
        self.width = min(width, dimensions or width)
        self.build()

    @property
    def dense(self) -> list[tuple[int, str]]:
        """The (width, activation) of each layer after the pooling."""
        return [(layer.units, layer.activation) for layer in self.dense_layers]

    def call(self, inputs: dict[str, Tensor], training: bool = False, skip: int = 0) -> Tensor:
        """Float32 vectors, (B, width)."""
        vectors = self._pooled(inputs, training and self.backbone.trainable, skip)
        for layer in self.dense_layers:
            vectors = layer(vectors)
        return (unit_length(vectors) if self.normalize else vectors)[..., : self.width]

    def _pooled(self, inputs: dict[str, Tensor], training: bool = False, skip: int = 0) -> Tensor:
        x = ops.cast(self.backbone.encode(inputs, training), "float32")
        return ops.concatenate([pool(x, inputs, mode, skip) for mode in np.ravel(self.pooling)], -1)

    def encode(
        self,
        text: Any,
        normalize: bool | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
        batch_size: None = None,
    ) -> np.ndarray:
        """A float32 vector for a text, or one a row for any number of them.

        `normalize` scales each to length 1, which many models do by themselves. `prompt` goes
        before each text, or else the one of `prompts` that `prompt_name` names.
        """
        if batch_size is not None:  # sentence-transformers has one
            raise TypeError("There is no batch_size to set: texts are packed by their lengths.")
        vectors, count = np.empty((_count(text) or 0, self.width), np.float32), 0
        for chunk in self.encode_chunks(text, normalize, prompt, prompt_name):
            # Growing in place, where joining the chunks at the end would need twice the memory.
            if (count := count + len(chunk)) > len(vectors):
                vectors.resize((count, self.width), refcheck=False)
            vectors[count - len(chunk) : count] = chunk
        return vectors[0] if isinstance(text, str | tuple) else vectors

    def encode_chunks(
        self,
        text: Any,
        normalize: bool | None = None,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Iterator[np.ndarray]:
        """`encode`, at most 8,192 rows at a time, for more vectors than fit in memory."""
        if normalize is False and self.normalize:
            raise ValueError("This model normalises its vectors. Load it with normalize=False.")
        prefix, tally = self.prompt_text(prompt, prompt_name), TruncationCount()
        # A long text counts as several, so that a GPU never waits long for the tokenizer.
        portions = in_chunks(each_text(text), lambda each: 1 + len(each) // 128, _AT_ONCE)
        chunks = (prefixed(prefix, texts) for texts in portions)
        with progress_bar(_count(text), "text") as bar:
            for sequences in one_ahead(partial(self.tokenizer.sequences, tally=tally), chunks):
                vectors = self.vectors(self.sequences(sequences), self.skipped_tokens(prefix), bar)
                yield unit_rows(vectors) if normalize else vectors
        tally.warn(self.max_length)

    def similarity(self, a: Any, b: Any) -> Any:
        """Each of `a` with each of `b`, by `trained_for`. A single text or vector has no axis."""
        (rows, one_row), (columns, one_column) = self._chunks(a, "a"), self._chunks(b, "b")
        scores = score_matrix(self._joined(rows), self._joined(columns), self.trained_for)
        scores = scores[0 if one_row else slice(None), 0 if one_column else slice(None)]
        return float(scores) if one_row and one_column else scores

    def search(self, queries: Any, corpus: Any, top_k: int = 10) -> Any:
        """For each query, the `top_k` of the corpus with the highest `similarity`, best first.

        Each may be texts or vectors. The corpus is read once, a chunk at a time, so it may be a
        memory-mapped array, or an iterator of texts or of arrays. A long text scores as the best of
        its `passages`.
        """
        check_count("top_k", top_k)
        wanted, single = self._chunks(queries, "queries", self.role_prompt("query"))
        chunks = self._corpus_chunks(corpus)
        indices, scores = nearest(self._joined(wanted), chunks, top_k, self.trained_for)
        hits = [
            list(map(Hit, *row, strict=True))
            for row in zip(indices.tolist(), scores.tolist(), strict=True)
        ]
        return like_input(hits, single)

    def passages(self, text: Any) -> Any:
        """The pieces of a text, cut between sentences, that each fit the model."""
        texts, single = as_strings(text, "text")
        prompt = self.role_prompt("document")
        found = [each for chunk in text_chunks(texts) for each in self._passages(chunk, prompt)]
        return like_input(found, single)

    def zero_shot(
        self, text: Any, labels: Any, template: str | None = None, top_k: int | None = None
    ) -> Any:
        """The label whose name, in `template`'s {}, is nearest to the text, and its probability."""
        prompt = self.role_prompt("query")

        def cosines(texts: list[str], names: list[str]) -> np.ndarray:
            vectors, counts = self.passage_vectors(texts, prompt)
            whole = unit_rows(np.add.reduceat(unit_rows(vectors), np.cumsum(counts) - counts))
            return _ZERO_SHOT_SCALE * whole @ self.encode(names, True, prompt).T

        return zero_shot(cosines, text, labels, "{}" if template is None else template, top_k)

    def _predict(self, x: Any) -> np.ndarray:
        return self.vectors(self.sequences(x)) if isinstance(x, dict) else self.encode(x)

    def check_exportable(self) -> None:
        if not self.pool_prompt and any(self.prompts.values()):
            raise ValueError("An export cannot leave a prompt's tokens out of the pooling.")
        super().check_exportable()

    # For the commands too

    def passage_vectors(self, texts: list[Any], prompt: str, bar: Any = None) -> PassageVectors:
        """For one of `text_chunks`. A pair stays whole."""
        split = iter(self._passages([it for it in texts if isinstance(it, str)], prompt))
        parts = [[it.text for it in next(split)] if isinstance(it, str) else [it] for it in texts]
        sequences = self.sequences(prefixed(prompt, list(chain.from_iterable(parts))))
        vectors = self.vectors(sequences, self.skipped_tokens(prompt), bar)
        return PassageVectors(vectors, np.array(list(map(len, parts)), int))

    def _passages(self, texts: list[str], prompt: str) -> list[list[Passage]]:
        taken = len(self.tokenizer.pieces([prompt]).token_ids)
        room = int(self.tokenizer.room(False)) - taken
        return split_passages(self.tokenizer, texts, room, _PASSAGE_TOKENS)

    # For `Siamese` and distillation too

    def vectors(self, sequences: Sequences, skip: int = 0, bar: Any = None) -> np.ndarray:
        """`encode` for texts that are tokenised already."""
        for name in self.heads:
            self.require_trained(name)
        return self.runner.per_sequence(self, sequences, self.width, bar=bar, skip=skip)

    def pooled_vectors(self, texts: list[str]) -> np.ndarray:
        """What the first of the `dense` layers reads."""
        width = np.size(self.pooling) * self.backbone.config.hidden_size
        return self.runner.per_sequence(self._pooled, self.sequences(texts), width)

    def prompt_text(self, prompt: str | None = None, name: str | None = None) -> str:
        """`prompt`, or else the one that `name` names, or else the default one."""
        if prompt is not None and name is not None:
            raise ValueError("Pass either `prompt` or `prompt_name`, not both.")
        name = self.default_prompt if name is None else name
        if name is not None and name not in self.prompts:
            hint = did_you_mean(name, self.prompts) if self.prompts else "It has none."
            raise ValueError(f"This model has no prompt named {name!r}. {hint}")
        return self.prompts.get(name or "", "") if prompt is None else prompt

    def role_prompt(self, role: str) -> str:
        """The prompt for a "query" or a "document". As in sentence-transformers, no default."""
        names = _DOCUMENT_PROMPTS if role == "document" else [role]
        return next((self.prompts[name] for name in names if name in self.prompts), "")

    def skipped_tokens(self, prefix: str) -> int:
        """How many tokens at the start of a text with this prompt stay out of the pooling."""
        if self.pool_prompt or not prefix:
            return 0
        return len(self.tokenizer(prefix).token_ids) - self.tokenizer.closing_length

    def _corpus_chunks(self, corpus: Any) -> Iterator[np.ndarray | PassageVectors]:
        corpus, sample = _peeked(corpus)
        unit = self.trained_for == "cosine"
        if isinstance(sample, list) and sample and isinstance(sample[0], PassageVectors):
            for vectors, counts in corpus:  # as a file of vectors is read
                checked = self._joined(_checked_chunks([vectors], self.width, "corpus", unit))
                yield PassageVectors(checked, counts)
        elif _holds_numbers(sample):
            yield from self._chunks(corpus, "corpus")[0]
        else:
            with progress_bar(None, "passage") as bar:
                for texts in text_chunks(each_text(corpus)):
                    vectors, counts = self.passage_vectors(texts, self.role_prompt("document"), bar)
                    yield PassageVectors(unit_rows(vectors) if unit else vectors, counts)

    def _chunks(
        self, given: Any, name: str, prompt: str | None = None
    ) -> tuple[Iterator[np.ndarray], bool]:
        """Texts or vectors as chunks for `score_matrix`, and whether there was a single one."""
        (given, sample), unit = _peeked(given), self.trained_for == "cosine"
        if not _holds_numbers(sample):
            return self.encode_chunks(given, unit or None, prompt), isinstance(given, str | tuple)
        if isinstance(given, Iterator):
            return _checked_chunks(given, self.width, name, unit), False
        vectors = np.asarray(given)
        return _checked_chunks([vectors], self.width, name, unit), vectors.ndim == 1

    def _joined(self, chunks: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([np.empty((0, self.width), np.float32), *chunks])


def _count(texts: Any) -> int | None:
    return len(texts) if isinstance(texts, Sized) and not isinstance(texts, str | tuple) else None


def _peeked(given: Any) -> tuple[Any, Any]:
    """The same items, and all of them again or, from an iterator, a list of the first."""
    if getattr(given, "dtype", None) == np.dtype(object) and np.ndim(given) == 1:
        given = list(given)  # pandas holds a column of vectors so
    if not isinstance(given, Iterator):
        return given, given
    sample = list(islice(given, 1))
    return chain(sample, given), sample


def _holds_numbers(given: Any) -> bool:
    if isinstance(given, list):
        return bool(given) and all(np.asarray(given[at]).dtype.kind in "fiu" for at in (0, -1))
    return hasattr(given, "__array__") and np.asarray(given).dtype.kind in "fiu"


def _checked_chunks(
    arrays: Iterable[Any], width: int, name: str, unit: bool
) -> Iterator[np.ndarray]:
    for vectors in map(np.atleast_2d, arrays):
        if vectors.shape[1:] != (width,):
            raise ValueError(
                f"`{name}` has the shape {vectors.shape}; this model's vectors are {width} long."
            )
        for start in range(0, len(vectors), _AT_ONCE):
            chunk = vectors[start : start + _AT_ONCE].astype(np.float32, copy=False)
            if not np.isfinite(chunk).all():
                raise ValueError(f"A vector in `{name}` is not finite.")
            yield unit_rows(chunk) if unit else chunk
