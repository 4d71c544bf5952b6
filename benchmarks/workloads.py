"""The texts that every contender of `compare.py` gets. No two are the same."""

import json
import random
from pathlib import Path
from typing import Any
from urllib.request import urlretrieve

import bertzoo

STS_B = (
    "https://raw.githubusercontent.com/sudha93/semanticTextualSimilarity/"
    "f1ecd82418d9b84e48baef14d499d0fc23430360/stsbenchmark/sts-train.csv"
)
BATCH_SIZE, STEPS = 32, 6


def write_workloads(
    folder: Path, data: Path | None, model: str, vocabulary: str | None, scale: int, length: int
) -> None:
    data = data or Path(urlretrieve(STS_B, folder / "sts-train.csv")[0])
    pairs, scores = bertzoo.read(data, text=5, pair=6, label=4, extra_cells=True)
    tokenizer, rng = bertzoo.presets.tokenizer(vocabulary or model), random.Random(0)
    tokenizer = tokenizer.with_max_length(length)
    sentences = sorted({text for pair in pairs for text in pair})

    def paragraph(count: int) -> str:
        return " ".join(rng.sample(sentences, count))

    def full_row() -> str:
        text = paragraph(length // 7)
        return text[: tokenizer.with_max_length(9 * length)(text).offsets[length - 2][1]]

    texts = {
        "Sentences": rng.sample(sentences, min(320 * scale, len(sentences))),
        "Paragraphs": [paragraph(1 + int(rng.expovariate(1 / 4))) for _ in range(64 * scale)],
        f"{length:,} tokens": [full_row() for _ in range(max(2, 3072 // length) * scale)],
    }
    # A few steps stand for an epoch. So pairs come from all over the sorted set, or for a peer that
    # groups its batches by length, whole batches do.
    lengths, steps = tokenizer.sequences(pairs).lengths, STEPS * min(scale, 30)
    by_length = lengths.argsort(kind="stable").tolist()

    def sample(runs: int, size: int) -> dict[str, Any]:
        gap = (len(pairs) - size) / runs
        chosen = [
            by_length[int((run + 0.5) * gap) + at] for run in range(runs) for at in range(size)
        ]
        return {
            "pairs": [pairs[at] for at in chosen],
            "scores": [scores[at] for at in chosen],
            "pair_tokens": int(lengths[chosen].sum()),
        }

    workloads = {
        "model": model,
        "length": length,
        "vocabulary": vocabulary,
        "texts": texts,
        "tokens": {name: len(tokenizer.sequences(each).token_ids) for name, each in texts.items()},
        **sample(steps * BATCH_SIZE, 1),
        "grouped": sample(steps, BATCH_SIZE),
        "batch_size": BATCH_SIZE,
        "documents": [paragraph(200) for _ in range(20 * min(scale, 20))],
        "pretraining_steps": 3 * min(scale, 10),
        "pretraining_rows": min(16 * scale, 256),
        "expert_tokens": min(2048 * scale, 32768),  # in a batch, so long texts come in small ones
    }
    (folder / "workloads.json").write_text(json.dumps(workloads))
