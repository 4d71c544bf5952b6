"""Tokenising a corpus once, and noticing when that must be done again."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import filelock

from bertzoo.data.corpus import Corpus
from bertzoo.notices import progress_bar
from bertzoo.storage import current_file, remove_drafts, replacing_files
from bertzoo.text.documents import DocumentFiles, Documents, Sentences, tokenize
from bertzoo.text.tokenizer import Tokenizer

_LAYOUT = 4  # raise it when the files' layout or the splitting changes


def cached_documents(corpus: Corpus, tokenizer: Tokenizer) -> Documents:
    """Each corpus and tokenizer has one folder, so a changed text replaces its old tokens."""
    home = Path(corpus.cache_dir or os.environ.get("BERTZOO_CACHE") or "~/.cache/bertzoo")
    reading = [corpus.paths, corpus.document, corpus.title, corpus.text, corpus.encoding]
    folder = home.expanduser() / f"tokens-{_digest([reading, tokenizer.digest])[:24]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the text can be read back from it
    # Unlike mtime, ctime also moves when a file is replaced by an older one.
    stats = ((path, path.stat()) for path in corpus.files)
    version = _digest([_LAYOUT, [(p, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in stats]])

    with filelock.FileLock(folder / "lock"):  # one process works, and the others wait for it
        if not (documents := _open(folder, version)):
            remove_drafts(folder)
            with replacing_files(folder) as draft:
                _write(draft, corpus, tokenizer, version)
            documents = _open(folder, version)
    assert documents is not None
    return documents


def temporary_documents(batches: Iterable[Sentences], tokenizer: Tokenizer) -> Documents:
    """For text that is not in a file. The tokens last as long as the result."""
    files = DocumentFiles(*(tempfile.TemporaryFile() for _ in DocumentFiles._fields))  # noqa: SIM115
    documents = Documents.write(files, batches, tokenizer)
    if not documents:
        raise ValueError("The corpus is empty: x has no text.")
    return documents


def _write(folder: Path, corpus: Corpus, tokenizer: Tokenizer, version: str) -> None:
    with ExitStack() as stack:
        files = (stack.enter_context((folder / name).open("wb")) for name in DocumentFiles._fields)
        batches = _counted(tokenize(corpus.documents(), tokenizer))
        written = Documents.write(DocumentFiles(*files), batches, tokenizer)
    if not written:
        raise ValueError(f"The corpus is empty: {corpus.describe()} has no text.")
    manifest = {
        "version": version,
        "sizes": [(folder / name).stat().st_size for name in DocumentFiles._fields],
        "documents": [written.dtype, written.files_digest, written.first, written.last],
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))


def _open(folder: Path, version: str) -> Documents | None:
    """The files stay open, so a run keeps its tokens though another replaces them."""
    found = [current_file(folder, name) for name in ("manifest.json", *DocumentFiles._fields)]
    if not all(found):
        return None
    manifest_path, *paths = filter(None, found)
    manifest = json.loads(manifest_path.read_bytes())
    if (manifest["version"], manifest["sizes"]) != (version, [p.stat().st_size for p in paths]):
        return None
    return Documents(DocumentFiles(*(path.open("rb") for path in paths)), *manifest["documents"])


def _counted(batches: Iterable[Sentences]) -> Iterator[Sentences]:
    with progress_bar(None, " tokens", "Tokenising") as bar:
        for batch in batches:
            bar.update(len(batch.tokens.token_ids))
            yield batch


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()
