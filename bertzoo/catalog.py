"""The preset manifests: one TOML file each, read without a network or a framework."""

import functools
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from bertzoo.notices import did_you_mean


class Preset(NamedTuple):
    """What a preset is and where its weights come from."""

    name: str
    description: str
    family: str
    task: str
    architecture: dict[str, Any]
    parameters: int  # of the backbone, with its pooler if the family has one
    source: str | None = None  # None: it has no published weights
    license: str | None = None
    revision: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012  (of the task)


@functools.cache
def _manifests() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel carries the manifests inside the package; a checkout has them beside it.
    folder = package / "manifests"
    if not folder.is_dir():
        folder = package.parent / "presets"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def names() -> list[str]:
    """The name of every preset."""
    return list(_manifests())


def info(name: str) -> Preset:
    """A preset's architecture, parameter count, source, revision and licence."""
    if name not in _manifests():
        raise ValueError(f"There is no preset named {name!r}. {did_you_mean(name, names())}")
    return Preset(name=name, **tomllib.loads(_manifests()[name].read_text(encoding="utf-8")))
