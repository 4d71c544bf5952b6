"""Check a GPU, offline, and print tables for a report: python benchmarks/gpu.py

It compares the GPU's results with the CPU's, and then runs `compare.py`. The texts and the weights
are random. Without a GPU it compares the CPU with itself, which checks only this script.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import bertzoo

# The largest relative errors, from the CPU in float32: of the vectors, and of a run's last loss.
TOLERANCES = {"float32": (1e-4, 0.01), "mixed_bfloat16": (0.03, 0.1), "mixed_float16": (0.01, 0.1)}
SIZES = {"num_layers": 2, "hidden_size": 128, "num_heads": 2, "dropout": 0, "attention_dropout": 0}
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "-1", "KERAS_TORCH_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}


def write_inputs(folder: Path) -> None:
    """A vocabulary of BERT's size, and pairs of sentences that are as long as STS-B's."""
    rng, letters = random.Random(0), itertools.product("bcdfghklmnprst", "aeiou", repeat=3)
    words = ["".join(each) for each in itertools.islice(letters, 30_517)]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(special + words))

    def sentence() -> str:
        return " ".join(rng.choices(words, k=3 + min(int(rng.expovariate(1 / 10)), 60)))

    rows = (f"a\tb\t1\t{at}\t{at % 5}.5\t{sentence()}\t{sentence()}" for at in range(32_000))
    (folder / "pairs.csv").write_text("\n".join(rows))


def results(folder: Path, dtype: str) -> dict[str, Any]:
    """Vectors, in bulk and one at a time, and the last loss of a run and of one that resumed."""
    import keras

    pairs, scores = bertzoo.read(folder / "pairs.csv", text=5, pair=6, label=4)
    texts = [first for first, _ in pairs[:200]]
    texts += [" ".join(texts[at : at + 25]) for at in range(4)]
    if not (start := folder / "start.keras").exists():
        options = {"weights": False, "tokenizer": folder / "vocab.txt", **SIZES}
        bertzoo.presets.load("bert-base-uncased", "regression", **options).save(start)
    embedder = bertzoo.presets.load(start, "embedding", dtype=dtype)
    vectors = [*embedder.encode(texts), *(embedder.encode(texts[at % 3]) for at in range(12))]

    def stop(epoch: int, logs: Any) -> None:
        raise InterruptedError

    def last_loss(**options: Any) -> float:
        model = bertzoo.presets.load(start, dtype=dtype)
        settings = {"epochs": 2, "learning_rate": 1e-3, "seed": 0, "verbose": 0, **options}
        return model.fit(pairs[:256], scores[:256], **settings).history["loss"][-1]

    with tempfile.TemporaryDirectory() as checkpoints:
        stored = {"checkpoint_dir": checkpoints, "checkpoint_every": 3}
        try:
            last_loss(callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=stop)], **stored)
        except InterruptedError:
            return {"vectors": vectors, "loss": last_loss(), "resumed": last_loss(**stored)}
    raise AssertionError("The run was not stopped.")


def check(folder: Path) -> bool:
    from bertzoo.backends.hardware import describe

    subprocess.run(
        [sys.executable, __file__, "--cpu", folder], env=os.environ | ON_THE_CPU, check=True
    )
    cpu, all_agree = np.load(folder / "cpu.npz"), True
    backend = os.environ["KERAS_BACKEND"]
    print(
        f"{describe()}. " + ", ".join(f"{it} {version(it)}" for it in ("bertzoo", "keras", backend))
    )
    print(
        "\n| Precision | Vectors' error | Loss's error | After a resume | Agrees |"
        + "\n|---"
        + "|---" * 4
        + "|"
    )
    for dtype, (for_vectors, for_loss) in TOLERANCES.items():
        found = results(folder, dtype)
        distances = np.linalg.norm(found["vectors"] - cpu["vectors"], axis=1)
        errors = [(distances / np.linalg.norm(cpu["vectors"], axis=1)).max()]
        errors += [abs(found[name] / cpu["loss"] - 1) for name in ("loss", "resumed")]
        all_agree &= (agrees := bool(np.less(errors, [for_vectors, for_loss, for_loss]).all()))
        cells = dtype, *(f"{it:.1e}" for it in errors), "yes" if agrees else "NO"
        print(f"| {' | '.join(cells)} |")
    return all_agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="bert-base-uncased", help="the size to time")
    parser.add_argument("--scale", type=int, default=200, help="times the work")
    parser.add_argument("--compile", action="store_true", help="add torch.compile: minutes more")
    parser.add_argument("--cpu", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need the GPU too
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    warnings.filterwarnings("ignore", ".*(no trained|never trained|no better than)")
    if given.cpu:
        return np.savez(given.cpu / "cpu.npz", **results(given.cpu, "float32"))
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name))
        if not check(folder):
            sys.exit("The results differ from the CPU's.")
        peers = "transformers(, expert|$)" + "|transformers, compiled" * given.compile
        ours = f"bertzoo on {os.environ['KERAS_BACKEND']}"
        rows = f"(encode|fine-tune|pretrain) bfloat16 ({peers}|{ours})"
        files = "--data", folder / "pairs.csv", "--vocabulary", folder / "vocab.txt"
        options = "--model", given.model, "--scale", str(given.scale), "--only", rows
        sys.stdout.flush()
        subprocess.run(
            [sys.executable, Path(__file__).with_name("compare.py"), *files, *options], check=True
        )


if __name__ == "__main__":
    main()
