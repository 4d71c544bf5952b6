"""Results on stdout, and remarks on stderr."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bertzoo.text.tables import aligned, as_text, one_line


def say(message: object) -> None:
    print(one_line(message), file=sys.stderr)


def print_json(records: Iterable[Mapping[str, Any]]) -> None:
    for record in records:
        print(as_text(json.dumps(record, ensure_ascii=False)))


def print_columns(rows: Iterable[Iterable[Any]]) -> None:
    for line in aligned(rows):
        print(line)


def print_metrics(metrics: Mapping[str, float], as_json: bool) -> None:
    if as_json:
        print_json([metrics])
    else:
        print_columns(
            (name, f"{value:.4f}" if isinstance(value, float) else value)
            for name, value in metrics.items()
        )


def print_report(
    metrics: Mapping[str, float], report: Any, where: Callable[[int], str], as_json: bool
) -> None:
    """`where` names an example's place in its file, so that a wrong label can be found there."""
    if as_json:
        labels = {label: scores._asdict() for label, scores in report.labels.items()}
        errors = [each._asdict() | {"where": where(each.index)} for each in report.errors]
        return print_json([{**metrics, "labels": labels, "errors": errors}])
    print_metrics(metrics, as_json)
    located = [each._replace(index=where(each.index)) for each in report.errors]
    print(f"\n{report._replace(errors=located)}")
