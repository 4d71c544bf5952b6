"""Writes that leave the earlier version whole if they fail or are killed."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The version of training checkpoints, and of what we add to saved folders and `.keras` files.
FORMAT_VERSION = 1

AnyPath = str | os.PathLike[str]

_DRAFT = ".bertzoo-draft-"
_COMMITTED = ".bertzoo-committed"


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This was saved in format {version}, and this bertzoo reads up to "
            f"{FORMAT_VERSION}. Upgrade bertzoo."
        )


@contextmanager
def replacing_file(path: AnyPath) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `path` once the block has succeeded."""
    target = Path(path).expanduser().resolve()
    with _draft_folder(target.parent) as draft:
        yield draft / Path(path).name
        _flush(draft / Path(path).name)
        (draft / Path(path).name).replace(target)


@contextmanager
def replacing_files(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files then all replace their namesakes in `folder`, or none do.

    Several files cannot be renamed at once, so one rename commits the whole draft and its files
    move out afterwards. `current_file` sees through a move that was cut short.
    """
    _move_committed(folder)
    with _draft_folder(folder) as draft:
        yield draft
        for file in _files_under(draft):
            _flush(file)
        draft.rename(folder / _COMMITTED)
    _move_committed(folder)


def remove_drafts(folder: Path) -> None:
    """Clear what killed writes left. Only for a folder that nobody else is writing to."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def check_writable(folder: Path) -> None:
    """Fail now, and leave nothing behind, if files could not be written in `folder` later."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}.") from None


def current_file(folder: Path, name: str) -> Path | None:
    """A file of the folder, as its last committed save left it."""
    return next(
        (path for path in (folder / _COMMITTED / name, folder / name) if path.is_file()), None
    )


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    draft = parent / f"{_DRAFT}{uuid.uuid4().hex[:8]}"
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_committed(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir():
        for file in _files_under(committed):
            target = folder / file.relative_to(committed)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)
        shutil.rmtree(committed)


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
