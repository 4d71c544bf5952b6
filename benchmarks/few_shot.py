"""Few labels, side by side with SetFit: python benchmarks/few_shot.py TRAIN [TEST] --per-label 8

Both start from the same embedder and get the same samples. The time is that of training alone.
Without TEST, up to 20 rows of each label are set aside from TRAIN. It needs `pip install setfit`.
"""

import argparse
import random
import statistics
import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import bertzoo

Rows = list[tuple[str, Any]]
Classify = Callable[[list[str]], list[Any]]


def ours(model: str, x: list[str], y: list[Any], seed: int, _: Any) -> tuple[Classify, float]:
    tuned = bertzoo.presets.load(model, "classification", dtype="auto")
    started = time.perf_counter()
    tuned.fit(x, y, seed=seed, verbose=0)
    seconds = time.perf_counter() - started
    return lambda texts: [each.label for each in tuned.classify(texts)], seconds


def setfit(model: str, x: list[str], y: list[Any], seed: int, pairs: Any) -> tuple[Classify, float]:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    tuned = SetFitModel.from_pretrained(bertzoo.presets.info(model).source)
    quiet = {"save_strategy": "no", "report_to": "none", "show_progress_bar": False}
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(output_dir=folder, num_iterations=pairs, seed=seed, **quiet)
        trainer = Trainer(tuned, arguments, Dataset.from_dict({"text": x, "label": y}))
        started = time.perf_counter()
        trainer.train()
        seconds = time.perf_counter() - started
    return lambda texts: tuned.predict(texts, as_numpy=True).tolist(), seconds


def by_label(path: str) -> dict[Any, Rows]:
    groups = defaultdict(list)
    for row in dict(zip(*bertzoo.read(path), strict=True)).items():
        groups[row[1]].append(row)
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test", nargs="?")
    parser.add_argument("--model", default="all-MiniLM-L6-v2")
    parser.add_argument("--per-label", type=int, default=8)
    parser.add_argument("--labels", type=int, help="take only so many, at random")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument(
        "--iterations", type=int, help="SetFit's. By default it trains on all pairs"
    )
    given = parser.parse_args()
    warnings.simplefilter("ignore")

    pools, rng = by_label(given.train), random.Random(0)
    pools = {label: pools[label] for label in rng.sample(list(pools), given.labels or len(pools))}
    if given.test:
        test = [
            row for label, rows in by_label(given.test).items() if label in pools for row in rows
        ]
    else:
        test = []
        for rows in pools.values():
            rng.shuffle(rows)
            test += [rows.pop() for _ in range(min(20, len(rows) // 2))]
    results = defaultdict(list)
    for seed in range(given.samples):
        rng = random.Random(seed)
        sample = [row for rows in pools.values() for row in rng.sample(rows, given.per_label)]
        x, y = map(list, zip(*sample, strict=True))
        for name, train in (("bertzoo", ours), ("SetFit", setfit)):
            classify, seconds = train(given.model, x, y, seed, given.iterations)
            found = classify([text for text, _ in test])
            right = [label == row[1] for label, row in zip(found, test, strict=True)]
            results[name].append((100 * statistics.mean(right), seconds))
    for name, runs in results.items():
        accuracies, times = zip(*runs, strict=True)
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        means = statistics.mean(accuracies), statistics.mean(times)
        print(f"{name}: accuracy {means[0]:.1f} ({each}) in {means[1]:.1f} s")


if __name__ == "__main__":
    main()
