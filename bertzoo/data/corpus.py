"""Raw text for pretraining: finding the files and splitting them into documents."""

import glob
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal, get_args

from bertzoo.data.formats import TABLE_SUFFIXES
from bertzoo.data.layout import Columns, Layout
from bertzoo.data.lines import format_suffix, has_tabs, read_text_lines
from bertzoo.data.reading import FileReader
from bertzoo.notices import check_choice, did_you_mean
from bertzoo.storage import AnyPath
from bertzoo.text.sentences import split_sentences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.vocabularies import train_bpe, train_word_piece

DocumentKind = Literal["block", "file", "line"]

_LONGEST_PART = 65536
_VOCABULARY_SAMPLE = 50_000_000  # characters


class Corpus:
    """Documents in files of any size, streamed from disk.

    Args:
        paths: Files, folders and globs. Plain text, JSON Lines and CSV may be gzipped.
        document: What a document is in plain text: a "block" of lines between blank lines, a
            "file" or a "line". In a table it is a record.
        title: Instead of `document`, a regex for the start of a document's first line.
        text: A table's text column, if it cannot be inferred.
        encoding: The files' encoding, if not UTF-8.
        cache_dir: Where the tokens are cached. By default ~/.cache/bertzoo, or $BERTZOO_CACHE.
    """

    def __init__(
        self,
        paths: AnyPath | Iterable[AnyPath],
        *,
        document: DocumentKind = "block",
        title: str | None = None,
        text: Columns | None = None,
        encoding: str | None = None,
        cache_dir: AnyPath | None = None,
    ) -> None:
        if document not in get_args(DocumentKind):
            hint = did_you_mean(str(document), get_args(DocumentKind))
            raise ValueError(f"A document cannot be a {document!r}. {hint}")
        try:
            self._title = None if title is None else re.compile(title)
        except re.error as error:
            raise ValueError(f"The title {title!r} is not a regular expression: {error}") from None
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.paths = [Path(path).expanduser().absolute() for path in given]
        self.document, self.title, self.text, self.encoding = document, title, text, encoding
        self.cache_dir = cache_dir
        if not self.files:
            raise ValueError("The corpus is empty: no paths were given.")

    @property
    def files(self) -> list[Path]:
        """Each file once, in the order of `paths` and then of their names."""
        return list(dict.fromkeys(file for path in self.paths for file in _files_at(path)))

    def __iter__(self) -> Iterator[str]:
        """Each document's text."""
        return ("".join(parts).strip() for parts in self.documents())

    def documents(self) -> Iterator[Iterable[str]]:
        """Each document as chunks of text, so that none has to fit in memory."""
        for path in self.files:
            if not path.stat().st_size:
                continue
            may_be_table = self.document == "block" and not self.title
            if format_suffix(path) in TABLE_SUFFIXES or (
                may_be_table and has_tabs(path, self.encoding)
            ):
                yield from self._records(path)
            else:
                for _, parts in groupby(self._numbered_parts(path), itemgetter(0)):
                    yield map(itemgetter(1), parts)

    def train_tokenizer(
        self, vocab_size: int = 30522, lowercase: bool = False, kind: str = "wordpiece"
    ) -> Tokenizer:
        """At most `vocab_size` tokens: BERT's "wordpiece" or GPT-1's "bpe". Hangul stays whole."""
        trainers = {"wordpiece": train_word_piece, "bpe": train_bpe}
        check_choice("tokenizer", kind, trainers)
        return trainers[kind](self.sample(), vocab_size, lowercase)

    def sample(self) -> list[str]:
        """Sentences sampled evenly from the corpus, enough to learn a vocabulary."""
        sample: list[str] = []
        size, stride = 0, 1
        sentences = (each for parts in self.documents() for each in split_sentences(parts))
        for number, sentence in enumerate(sentences):
            if number % stride == 0:
                sample.append(unicodedata.normalize("NFC", sentence))
                size += len(sentence)
                if size > _VOCABULARY_SAMPLE:  # subsample, to keep covering the whole corpus
                    sample, stride = sample[::2], 2 * stride
                    size = sum(map(len, sample))
        if not sample:
            raise ValueError(f"The corpus is empty: {self.describe()} has no text.")
        return sample

    def describe(self) -> str:
        """A short description of the paths, for messages."""
        return f"{self.paths[0]}{' and the rest' * (len(self.paths) > 1)}"

    def _records(self, path: Path) -> Iterator[list[str]]:
        layout = Layout(text=self.text, encoding=self.encoding, skip_missing=True)
        for _, x in FileReader(path, layout).with_text():
            yield [x if isinstance(x, str) else "\n".join(x)]

    def _numbered_parts(self, path: Path) -> Iterator[tuple[int, str]]:
        """The non-blank lines, or chunks of long ones, each with its document's number."""
        number, begins_line = 0, True
        for part in read_text_lines(path, self.encoding, _LONGEST_PART):
            is_blank = begins_line and not part.strip()
            if begins_line and self._title:
                number += bool(self._title.match(part.strip()))
            elif begins_line:
                number += self.document == "line" or (self.document == "block" and is_blank)
            begins_line = part.endswith(("\n", "\r"))
            if not is_blank:
                yield number, part


def _files_at(path: Path) -> list[Path]:
    """Hidden files and folders are skipped unless they are named explicitly."""
    pattern = glob.escape(str(path)) if path.exists() else str(path)
    matches = [
        Path(match)
        for ending in ("", "/**")
        for match in glob.glob(pattern + ending, recursive=True)  # noqa: PTH207
    ]
    if files := sorted({match for match in matches if match.is_file()}):
        return files
    if path.is_dir():
        raise ValueError(f"The corpus is empty: there are no files in {path}.")
    raise FileNotFoundError(f"There is no file or folder {path}.")
