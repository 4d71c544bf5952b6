"""The lines of a text file, gzipped or not."""

import functools
import gzip
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path


def read_lines(path: Path, encoding: str | None, longest: int = -1) -> Iterator[str]:
    """Yield lines with their endings, in chunks if over `longest`. Drops a byte-order mark."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding=encoding or "utf-8", newline="") as file:
            yield file.readline(longest).removeprefix("\ufeff")
            yield from iter(functools.partial(file.readline, longest), "")
    except LookupError:
        raise ValueError(f"The encoding {encoding!r} is unknown.") from None
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding or 'UTF-8'} text. If it is text at all, name its "
            "encoding with --encoding (encoding= in Python): cp949 for Korean Windows, cp1252 "
            "for Western, or utf-16."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path.name} is not a complete gzip file: {error}") from None


def read_text_lines(path: Path, encoding: str | None, longest: int = -1) -> Iterator[str]:
    """`read_lines` that rejects binary files, for formats whose parser would not detect them."""
    for line in filter(None, read_lines(path, encoding, longest)):
        if "\0" in line:
            raise ValueError(f"{path} is binary, or UTF-16 without --encoding. It is not text.")
        yield line


def has_tabs(path: Path, encoding: str | None) -> bool:
    """Whether most lines contain a tab, which distinguishes a table from prose."""

    def among(count: int | None) -> bool:
        lines = filter(None, map(str.strip, islice(read_lines(path, encoding, 65536), count)))
        return sum(1 if "\t" in line else -1 for line in lines) > 0

    # Reading a file as plain text loses nothing, so scan all of it only if it looks like a table.
    return among(100) and among(None)


def format_suffix(path: Path) -> str:
    """The suffix that identifies a file's format: ".csv" for data.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
