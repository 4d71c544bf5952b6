"""Finding a checkpoint's files, in a folder or on the Hugging Face Hub."""

import copy
import json
import os
import re
from pathlib import Path
from typing import Any

from bertzoo import catalog
from bertzoo.notices import did_you_mean
from bertzoo.storage import AnyPath, current_file

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def is_keras_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".keras")


class Files:
    """The files of a preset, hub id or folder. Each is downloaded when it is first asked for."""

    def __init__(self, source: AnyPath, revision: str | None = None) -> None:
        self.name, path = os.fspath(source), Path(source).expanduser()
        self.preset = None
        self._repository, self._revision = None, revision
        self._folder, self._prefix = path, ""
        if path.is_dir() and (source not in catalog.names() or self._holds_a_model()):
            return
        if path.is_file():
            raise ValueError(f"{source} is a file. A model is a folder or a .keras file.")
        if source in catalog.names():
            self.preset = catalog.info(self.name)
            self._repository, self._revision = self.preset.source, revision or self.preset.revision
        elif isinstance(source, str) and _HUB_ID.fullmatch(source):
            self._repository = source
        else:
            raise FileNotFoundError(f"There is no folder {source}.")

    @property
    def hub_id(self) -> str | None:
        return self._repository

    @property
    def address(self) -> tuple[str, str | None]:
        """What finds these files again from anywhere: an id and a revision, or a full path."""
        return self._repository or str(self._folder.resolve()), self._revision

    def within(self, subfolder: str) -> Files:
        if not subfolder:
            return self
        inner = copy.copy(self)
        inner.name, inner._prefix = f"{self.name}/{subfolder}", f"{self._prefix}{subfolder}/"
        return inner

    def get(self, name: str) -> Path | None:
        name = self._prefix + name
        if Path(name).anchor or ".." in Path(name).parts:
            raise ValueError(f"{self.name} names {name}, a file outside itself.")
        if self._repository:
            return self._download(self._repository, name)
        return current_file(self._folder, name)

    def json(self, name: str) -> Any:
        path = self.get(name)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise ValueError(f"{name} of {self.name} is not valid JSON: {error}") from None

    def redundant_json(self, name: str) -> Any:
        """For a file that only repeats others, or defaults: offline, a cache may do without it."""
        try:
            return None if self.preset else self.json(name)
        except OSError:
            if self._repository:
                return None
            raise

    def matching(self, pattern: str) -> list[Path]:
        """A folder's files whose names are not known beforehand. The hub's are not listed."""
        return [] if self._repository else sorted(self._folder.glob(pattern))

    def has_tokenizer_files(self) -> bool:
        """Whether it has the files of a tokenizer, as transformers saves them."""
        if self.preset or self._repository:
            return bool(self._repository)
        names = ("tokenizer.json", "vocab.txt", "vocab.json")
        return not self.keras_nlp_preset() and any(map(self.get, names))

    def keras_nlp_preset(self) -> tuple[Path, str] | None:
        """The folder and its backbone's class, if keras-nlp saved it."""
        config = None if self._repository or self.preset else self.json("config.json")
        kind = config.get("class_name") if isinstance(config, dict) else None
        return (self._folder, kind) if kind else None

    def _holds_a_model(self) -> bool:
        """A folder with a preset's name may also be the output of a run that has only begun."""
        return bool(self.get("config.json") or self.matching("*.json") or self.matching("*.txt"))

    def _download(self, repository: str, name: str) -> Path | None:
        """None only if the repository is known to lack the file."""
        from huggingface_hub import (
            hf_hub_download,
            repo_info,
            snapshot_download,
            try_to_load_from_cache,
        )
        from huggingface_hub.utils import tqdm

        class QuietIfQuick(tqdm):
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                # Of the hub's three bars, only one is shown.
                silent = not kwargs.get("desc", "").startswith("Downloading")
                super().__init__(*args, **kwargs | {"delay": 1e9 if silent else 1, "leave": False})

        try:
            if self.preset and not try_to_load_from_cache(
                repository, "config.json", revision=self._revision
            ):
                # Without a network this fails at once, where the download would try for 25 s.
                repo_info(repository, revision=self._revision)
            folder = snapshot_download(
                repository,
                revision=self._revision,
                allow_patterns=[name, "config.json", "modules.json"],  # something must match
                tqdm_class=QuietIfQuick,
            )
            self._revision = Path(folder).name  # so that all files come from one commit
            if (path := Path(folder, name)).exists():
                return path
            # Offline, or after an error, the snapshot is whatever the cache happens to hold.
            if _is_absent(repository, name, self._revision):
                return None
            return Path(hf_hub_download(repository, name, revision=self._revision))
        except Exception as error:  # the hub's errors and its HTTP library's share no base
            raise self._explain(error, name) from error

    def _explain(self, error: BaseException, name: str) -> OSError:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        if not self.preset and re.search(r"\b40[134]\b", cause):
            cause += " If it is private, set HF_TOKEN or run `hf auth login`."
        if self.preset or self._revision or "/" in self.name:
            return OSError(
                f"Could not get {self.name} from the Hugging Face Hub, to look for its {name}: "
                + cause
            )
        return FileNotFoundError(
            f"{self.name!r} is not a preset or a folder, and the Hugging Face Hub did not give it. "
            + did_you_mean(self.name, catalog.names(), "`bertzoo presets` lists the presets.")
        )


def _is_absent(repository: str, name: str, commit: str) -> bool:
    """By the cache's record of a missing file or its list of all files, or else by the hub's."""
    from huggingface_hub import get_cached_repo_tree, list_repo_files, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    if (cached := try_to_load_from_cache(repository, name, revision=commit)) is not None:
        return not isinstance(cached, str)
    try:
        return name not in [file.path for file in get_cached_repo_tree(repository, revision=commit)]
    except CachedRepoTreeNotFoundError:
        return name not in list_repo_files(repository, revision=commit)
