"""Pretraining's data pipeline without a model: its speed, and its memory as the corpus grows.

python benchmarks/corpus.py FOLDER_OF_TEXT

The text is repeated up to each size. It is tokenised on all cores, then batched on one.
"""

import argparse
import itertools
import os
import tempfile
import time
from pathlib import Path

import bertzoo
from bertzoo.data.token_cache import cached_documents

from memory import run_measured


def write_corpus(source: str, path: Path, megabytes: int) -> None:
    with path.open("w", encoding="utf-8") as file:
        for document in itertools.cycle(bertzoo.Corpus(source, document="line")):
            file.write(document + "\n\n")
            if file.tell() > megabytes * 1e6:
                return


def measure(folder: Path, stage: str) -> None:
    corpus = bertzoo.Corpus(folder / "corpus.txt", cache_dir=folder)
    tokenizer = bertzoo.presets.tokenizer("bert-base-uncased").with_max_length(128)
    documents = cached_documents(corpus, tokenizer)
    if stage == "tokenise":
        print(documents.token_count)
        return
    from bertzoo.text.masking import Masker
    from bertzoo.training.batches import Batching
    from bertzoo.training.paired_batches import PairedBatches

    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    masker = Masker(tokenizer, 0.15, whole_word=False)
    batches = PairedBatches(documents, tokenizer, masker, "next", Batching(32))
    started = time.perf_counter()
    tokens = sum((batches.share(step, 0)[0]["sequence_ids"] > 0).sum() for step in range(3000))
    print(round(tokens / (time.perf_counter() - started)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stage:
        return measure(Path(arguments.text), arguments.stage)
    print("| Corpus, MB | Tokens | Tokenising, s | Peak, MB | Batching, tokens/s | Peak, MB |")
    print("|---|---|---|---|---|---|")
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(arguments.text, Path(folder, "corpus.txt"), megabytes)
            tokens, seconds, peak = run_measured(__file__, folder, "--stage", "tokenise")
            speed, _, later_peak = run_measured(__file__, folder, "--stage", "batch")
        cells = (megabytes, int(tokens), seconds, peak, int(speed), later_peak)
        print("|", " | ".join(f"{cell:,.0f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
