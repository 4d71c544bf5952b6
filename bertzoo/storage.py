"""Atomic writes: the previous version stays intact if a write fails or is killed."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

# The version of training checkpoints, and of what we add to saved folders and `.keras` files.
FORMAT_VERSION = 2

AnyPath = str | os.PathLike[str]

_DRAFT = ".bertzoo-draft-"
_COMMITTED = ".bertzoo-committed"
_LOCK = ".bertzoo-lock"
_REMOVED = ".bertzoo-removed"  # suffix that marks a file for deletion by a commit


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This was saved in format {version}, and this bertzoo reads up to "
            f"{FORMAT_VERSION}. Upgrade bertzoo."
        )


@contextmanager
def replacing_file(path: AnyPath) -> Iterator[Path]:
    """Yield a path to write. It atomically replaces `path` once the block has succeeded."""
    target = Path(path).expanduser().resolve()
    with _draft_folder(target.parent) as draft:
        yield draft / Path(path).name
        _flush(draft / Path(path).name)
        _keep_permissions(draft / Path(path).name, target)
        (draft / Path(path).name).replace(target)


@contextmanager
def replacing_files(folder: Path, remove: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files then atomically replace the same names in `folder`.

    Several files cannot be renamed at once, so one rename commits the whole draft and its files
    move out afterwards. `current_file` handles a move that was interrupted. The files named in
    `remove` are deleted by the same commit.
    """
    with _draft_folder(folder) as draft:
        yield draft
        for name in remove:
            (draft / f"{name}{_REMOVED}").touch()
        for file in _files_under(draft):
            _flush(file)
        with filelock.FileLock(folder / _LOCK):
            _move_committed(folder)
            for file in _files_under(draft):
                _keep_permissions(file, folder / file.relative_to(draft))
            draft.rename(folder / _COMMITTED)
            _move_committed(folder)
            with suppress(OSError):  # Windows deletes it on release
                (folder / _LOCK).unlink()


def remove_drafts(folder: Path) -> None:
    """Delete the drafts of interrupted writes. No other process may be writing to the folder."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def check_writable(folder: Path) -> None:
    """Fail now, and leave nothing behind, if files could not be written in `folder` later."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {error.strerror}.") from None


def check_not_an_input(output: Path, *inputs: AnyPath | None) -> None:
    """Refuse an output that is one of the inputs under any name, or lies inside one."""
    places = [each for each in (output, *output.resolve().parents) if each.exists()]
    for given in (Path(each).expanduser() for each in inputs if each):
        if given.exists() and any(map(given.samefile, places)):
            raise ValueError(
                f"The output would replace or change {given}, which is an input. Choose another."
            )


def current_file(folder: Path, name: str) -> Path | None:
    """A file of the folder, as its last committed save left it."""
    if (folder / _COMMITTED / f"{name}{_REMOVED}").exists():
        return None
    return next(
        (path for path in (folder / _COMMITTED / name, folder / name) if path.is_file()), None
    )


@contextmanager
def _draft_folder(parent: Path) -> Iterator[Path]:
    draft = parent / f"{_DRAFT}{uuid.uuid4().hex[:8]}"
    draft.mkdir(0o700, parents=True)  # its files may be replacing private ones
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_committed(folder: Path) -> None:
    committed = folder / _COMMITTED
    if committed.is_dir():
        for file in _files_under(committed):
            target = folder / file.relative_to(committed)
            if file.suffix == _REMOVED:
                target.with_suffix("").unlink(missing_ok=True)
            else:
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
        shutil.rmtree(committed)


def _files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _keep_permissions(draft: Path, target: Path) -> None:
    if target.is_file():
        if not os.access(target, os.W_OK):
            raise PermissionError(f"{target} is read-only.")
        with suppress(OSError, AttributeError):  # needs group membership; Windows has no groups
            os.chown(draft, -1, target.stat().st_gid)
        shutil.copymode(target, draft)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
