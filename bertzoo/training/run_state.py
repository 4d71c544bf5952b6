"""Checkpoints of a training run: one safetensors file each, with everything that it needs."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from bertzoo.storage import (
    FORMAT_VERSION,
    AnyPath,
    check_format_version,
    remove_drafts,
    replacing_file,
)
from bertzoo.training import format_1

_NAME = re.compile(r"step-(\d+)\.safetensors")


@dataclass
class RunState:
    """What a checkpoint holds besides the variables."""

    name: str  # random, the same for the whole run
    seed: int
    step: int  # batches done, which is also the position in the data
    # What may not change, by what to call it in a refusal, and what may.
    fixed: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    # Digests of the weights that the run began with and that it has now.
    origins: list[str] = field(default_factory=list)
    holdout_seed: int | None = None  # None in a run that began in format 1
    watchers: dict[str, dict[str, Any]] = field(default_factory=dict)  # callbacks' counters
    ended_as: int | None = None  # once it is over, perhaps early: the batches that were asked for
    honest_margin: float | None = None  # that of the head's `Probe`
    honest_lean: list[float] | None = None  # likewise
    history: list[tuple[int, dict[str, Any]]] = field(default_factory=list)


class CheckpointFolder:
    def __init__(self, path: AnyPath) -> None:
        self.path = Path(path).expanduser()

    def files(self) -> list[Path]:
        """Oldest first."""
        found = [path for path in self.path.glob("step-*") if _NAME.fullmatch(path.name)]
        return sorted(found, key=lambda path: (len(path.name), path.name))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear what a killed save left."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise OSError(f"Another run is using {self.path}.") from None
        with lock:
            remove_drafts(self.path)
            yield

    def latest(self) -> RunState | None:
        if not self.files():
            return None
        with self._open_latest() as file:
            if "format_version" not in (file.metadata() or {}):
                raise FileExistsError(f"{self.files()[-1]} is not a checkpoint of bertzoo's.")
            check_format_version(int(file.metadata()["format_version"]))
            return RunState(**json.loads(file.metadata()["run"]))

    def arrays(self, variables: Collection[str]) -> dict[str, Callable[[], np.ndarray]]:
        """A reader for each array of the latest checkpoint. Format 1 needs the variables' names."""
        file = self._open_latest()
        keys = {key: key for key in file.keys()}  # noqa: SIM118
        if file.metadata()["format_version"] == "1":
            keys = dict(zip(variables, format_1.stored_names(variables), strict=True))
        return {name: functools.partial(file.get_tensor, key) for name, key in keys.items()}

    def delete(self) -> None:
        """Only what is ours, and the folder if that was all."""
        for path in (*self.files(), self.path / "lock"):
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def save(self, arrays: dict[str, np.ndarray], state: RunState, keep: int) -> None:
        """Raises FloatingPointError, and writes nothing, unless every number is finite."""
        arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FloatingPointError
        # Settings may be NumPy's numbers, and a callback may have logged anything.
        run = json.dumps(asdict(state), default=lambda it: getattr(it, "tolist", it.__str__)())
        metadata = {"format_version": str(FORMAT_VERSION), "run": run}
        with replacing_file(self.path / f"step-{state.step:08}.safetensors") as draft:
            try:
                safetensors.numpy.save_file(arrays, draft, metadata)
            except safetensors.SafetensorError as error:
                raise OSError(f"Could not write a checkpoint to {self.path}: {error}") from None
        for old in self.files()[:-keep]:
            old.unlink()

    def _open_latest(self) -> Any:
        path = self.files()[-1]
        try:
            return safetensors.safe_open(path, framework="numpy")
        except safetensors.SafetensorError as error:
            raise ValueError(
                f"{path} is damaged ({error}). Delete it to resume from the one before, if any."
            ) from None
