"""Time every other verb on one input, a stream, and two sizes: python benchmarks/verbs.py STS_CSV

The model is tiny, so that the work around it shows. Time should grow no faster than the job.
"""

import csv
import functools
import random
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import bertzoo

SIZES = (2_000, 20_000)
rng = random.Random(0)
pairs, _ = bertzoo.read(sys.argv[1], text=5, pair=6, label=4, extra_cells=True)
sentences = sorted({text for pair in pairs for text in pair})


def texts(count: int, most_sentences: int = 2) -> list[str]:
    lengths = (rng.randint(1, most_sentences) for _ in range(count))
    return [f"{at} {' '.join(rng.choices(sentences, k=k))}" for at, k in enumerate(lengths)]


def load(task: str, **options: Any) -> Any:
    model = bertzoo.presets.load("bert-tiny-uncased", task, dtype="auto", **options)
    for head in model.heads.values():  # a verb refuses a head that is still at its start
        head.set_weights([1.01 * each for each in head.get_weights()])
    return model


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def jobs(folder: Path) -> dict[str, Callable[[list[str]], Any]]:
    masked, embedder = load("pretraining"), load("embedding")
    classifier, tagger = (
        load("classification", labels=[0, 1]),
        load("tagging", labels=["O", "B", "I"]),
    )
    answerer, chooser = load("question-answering"), load("multiple-choice")

    def read(x: list[str]) -> Any:
        with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *((text, len(text) % 2) for text in x)])
        return bertzoo.read(folder / "table.csv")

    return {
        "classify": classifier.classify,
        "classify, one text of 2,000 sentences among them": lambda x: classifier.classify(
            [*x, " ".join(sentences[:2000])]
        ),
        "fill_mask": lambda x: masked.fill_mask([f"[MASK] {text}" for text in x]),
        "next_sentence": lambda x: masked.next_sentence(x, x[::-1]),
        "tag": tagger.tag,
        "tag, as one text": lambda x: tagger.tag(" ".join(x)),
        "answer": lambda x: answerer.answer("Who is playing?", x),
        "answer, in one context": lambda x: answerer.answer("Who is playing?", " ".join(x)),
        "choose": lambda x: chooser.choose(x, ["yes", "no"]),
        "encode": embedder.encode,
        "search, 100 queries": lambda x: embedder.search(x[:100], x),
        "features": embedder.features,
        "write and read a CSV file": read,
    }


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Job | One of a stream, ms |", *(f"{size:,} texts, s |" for size in SIZES))
    print("|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as name:
        for title, job in jobs(Path(name)).items():
            stream = np.median([seconds(job, [text]) for text in texts(60, 8)])
            job(texts(SIZES[0]))  # compiles most shapes
            times = (f"{seconds(job, texts(size)):.2f} |" for size in SIZES)
            print(f"| {title} | {1000 * stream:.1f} |", *times, flush=True)
        siamese = bertzoo.Siamese(load("embedding"), "contrastive")
        fit = functools.partial(siamese.fit, batch_size=128, epochs=1, verbose=0)
        times = (seconds(fit, list(zip(*[iter(texts(size))] * 2, strict=True))) for size in SIZES)
        print("| Siamese.fit | |", *(f"{each:.2f} |" for each in times))
        base = bertzoo.presets.load("bert-base-uncased")
        for path in (Path(name) / "folder", Path(name) / "model.keras"):
            saving, loading = (
                seconds(bertzoo.presets.save, base, path),
                seconds(bertzoo.presets.load, path),
            )
            print(f"BERT-base as {path.name}: saves in {saving:.1f} s, loads in {loading:.1f} s")


if __name__ == "__main__":
    main()
