"""Training and validation curves."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bertzoo.notices import did_you_mean
from bertzoo.plot.figures import panels

_NOT_SCORES = ("epoch", "step", "learning_rate", "tokens_per_second")


def history(run: Any, metrics: str | Sequence[str] | None = None) -> Figure:
    """Each metric by epoch, in training and in validation.

    `run` is what `fit` returned, its `.history`, or the `--output` folder of a command.
    """
    is_path = isinstance(run, str | os.PathLike)
    logs = _read_log(Path(run).expanduser()) if is_path else getattr(run, "history", run)
    known = list(dict.fromkeys(name.removeprefix("val_") for name in logs))
    usual = sorted((name for name in known if name not in _NOT_SCORES), key="loss".__ne__)
    names = [metrics] if isinstance(metrics, str) else list(metrics or usual)
    for name in names or ["loss"]:
        if name not in known:
            raise ValueError(f"The run logged no {name!r}. {did_you_mean(name, known)}")
    epochs = getattr(run, "epoch", range(max(map(len, logs.values()))))
    places = dict(zip(epochs, logs.get("step", [each + 1 for each in epochs]), strict=True))
    figure, axes = panels(len(names), 3, (3.4, 2.6))
    for panel, name in zip(axes, names, strict=True):
        for key, kind, color in ((name, "training", "C0"), (f"val_{name}", "validation", "C1")):
            if values := list(logs.get(key, [])):
                own = epochs if key == name else getattr(run, "validated", epochs)
                if len(own) != len(values):
                    raise ValueError(f"Only some epochs have {key}. Pass what `fit` returned.")
                panel.plot([places[each] for each in own], values, ".-", color=color, label=kind)
        panel.set(title=name, xlabel="step" if "step" in logs else "epoch")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        panel.legend(fontsize=8)
    return figure


def _read_log(path: Path) -> dict[str, list[float]]:
    with (path / "log.csv" if path.is_dir() else path).open(encoding="utf-8", newline="") as file:
        # An epoch that was repeated after an interruption is logged twice. Keep the last.
        rows = list({row["epoch"]: row for row in csv.DictReader(file)}.values())
    names = rows[0] if rows else []
    return {name: [float(row[name].replace("NA", "nan")) for row in rows] for name in names}
