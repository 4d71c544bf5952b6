"""Time every job beside every peer, in one run: python benchmarks/compare.py

Each contender runs in its own process, in turn, from strings to results. See docs/speed.md.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from memory import run_measured
from workloads import write_workloads

BACKENDS = ("jax", "torch", "tensorflow")
F32, BF16, INT8 = "float32", "bfloat16", "int8"
LEAST_COSINE = {F32: 0.9999, BF16: 0.99, INT8: 0.5}

QUIET = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTHONWARNINGS": "ignore",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TRANSFORMERS_VERBOSITY": "error",
}


class Turn(NamedTuple):
    job: str
    dtype: str
    library: str
    setup: str = ""  # "as it comes", "expert", or "compiled" for an expert with torch.compile
    backend: str = ""

    @property
    def name(self) -> str:
        name = f"{self.library} on {self.backend}" if self.backend else self.library
        return f"{name}, {self.setup}" if self.setup else name


def all_turns() -> list[Turn]:
    """Within a job and dtype, ratios are to the first."""
    comes, expert, turns = "as it comes", "expert", []

    def add(job: str, dtype: str, *peers: tuple[str, str], keras_nlp: tuple[str, ...] = ()) -> None:
        turns.extend(Turn(job, dtype, *peer) for peer in peers)
        for backend in ["torch"] if dtype == INT8 else BACKENDS:
            turns.extend(Turn(job, dtype, "keras-nlp", setup, backend) for setup in keras_nlp)
            turns.append(Turn(job, dtype, "bertzoo", "", backend))

    encoder, plain = ("sentence-transformers", ""), ("transformers", comes)
    runtimes = [(name, setup) for name in ("onnxruntime", "openvino") for setup in (comes, expert)]
    exported = ("bertzoo-onnx", comes)
    add("encode", F32, encoder, plain, *runtimes[:2], exported, runtimes[3], keras_nlp=(comes,))
    tuned = ("transformers", expert), ("transformers", "compiled")
    add("encode", BF16, encoder, *tuned, *runtimes[2:], keras_nlp=(expert,))
    add("encode", INT8, runtimes[1])
    for dtype in (F32, BF16):
        add("classify", dtype, plain, ("transformers", expert))
    add("fine-tune", F32, plain, keras_nlp=(comes,))
    add("fine-tune", BF16, plain, *tuned, keras_nlp=(comes,))
    for dtype in (F32, BF16):
        add("lora", dtype, plain, ("transformers", expert))
    add("pretrain", BF16, ("transformers", ""), tuned[1])
    add("generate", F32, ("transformers", ""))
    add("generate", BF16, ("transformers", ""))
    add("start", F32, ("transformers", ""))
    return turns


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, help="STS-B's sts-train.csv; else it is downloaded")
    parser.add_argument("--model", default="bert-base-uncased", help="or another encoder")
    parser.add_argument("--length", type=int, default=512, help="the tokens of the longest texts")
    parser.add_argument("--vocabulary", help="a vocab.txt: run offline, with random weights")
    parser.add_argument("--only", default="", help='a pattern for "job dtype library on backend"')
    parser.add_argument("--keras-nlp", help="a Python that has that extra; else it is left out")
    parser.add_argument("--bertzoo", help="a Python for our own turns, such as one with JAX alone")
    parser.add_argument("--scale", type=int, default=1, help="times the work. For a GPU, 200")
    return parser.parse_args()


def take(turn: Turn, folder: Path, python: str) -> dict[str, Any]:
    os.environ.update(QUIET, KERAS_BACKEND=turn.backend or "torch")
    os.environ.pop("THP_MEM_ALLOC_ENABLE", None)
    if turn.setup in (
        "expert",
        "compiled",
    ):  # huge pages for torch, which bertzoo asks for by itself
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    script = Path(__file__).with_name("turn.py")
    _, seconds, peak = run_measured(script, folder, *turn[:4], python=python)
    result = json.loads((folder / "result.json").read_text())
    if turn.job == "start":
        result["figures"]["seconds"] = seconds
    return result | {"peak": peak}


def agreement(turn: Turn, result: dict[str, Any], reference: Any) -> str:
    """Stops the run if a contender's outputs are not those of the job's first."""
    if turn.job in ("encode", "classify"):
        a, b = (np.array(each) for each in (result["outputs"], reference))
        cosine = np.min((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
        agrees, shown = cosine >= LEAST_COSINE[turn.dtype], f"{cosine:.4f}"
    else:  # rounding may send a long continuation another way
        agrees = turn.dtype != F32 or result["outputs"] == reference
        shown = "same" if reference and result["outputs"] == reference else ""
    if not agrees:
        sys.exit(f"The outputs of {turn.name} differ {shown}, so the times do not compare.")
    return shown


def report(
    job: str, turns: list[Turn], folder: Path, options: Any, limits: dict[str, float]
) -> None:
    firsts: dict[str, dict[str, float]] = {}
    for turn in turns:
        python = {"keras-nlp": options.keras_nlp, "bertzoo": options.bertzoo}.get(turn.library)
        result = take(turn, folder, python or sys.executable)
        figures, cells = result["figures"], [turn.dtype, turn.name]
        if not firsts:
            reference = result["outputs"]
            names = [
                "Precision",
                "Library",
                *figures,
                "Limit",
                "First call, s",
                "Peak, MB",
                "Agrees",
            ]
            print(f"\n### {job}\n\n| {' | '.join(names)} |\n{'|---' * len(names)}|")
        first = firsts.setdefault(turn.dtype, figures)
        for name, value in figures.items():
            ratio = value / first[name] if name.endswith("/s") else first[name] / value
            cells.append(f"{value:,.{int(value < 100)}f} ({ratio:.2f})")
        operations = result["operations_per_token"] * next(iter(figures.values()))
        cells.append(f"{operations / 1e9 / limits[turn.dtype]:.0%}" if operations else "")
        cells += [f"{result['first_call']:.1f}", f"{result['peak']:,.0f}"]
        print(f"| {' | '.join([*cells, agreement(turn, result, reference)])} |", flush=True)


def main() -> None:
    options = arguments()
    turns = [
        turn
        for turn in all_turns()
        if re.search(options.only, f"{turn.job} {turn.dtype} {turn.name}")
        and (turn.library != "keras-nlp" or options.keras_nlp)
        and (turn.setup != "compiled" or "compiled" in options.only)  # it takes minutes
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sizes = options.scale, options.length
        write_workloads(folder, options.data, options.model, options.vocabulary, *sizes)
        jobs = list(dict.fromkeys(turn.job for turn in turns))
        needed = {*jobs, *(turn.library for turn in turns)}
        take(Turn("prepare", " ".join(needed), "setup"), folder, sys.executable)
        precisions = " ".join(dict.fromkeys(turn.dtype for turn in turns))
        limits = take(Turn("limit", precisions, "setup"), folder, sys.executable)["figures"]
        print("Matrix products, GFLOP/s:", ", ".join(f"{k} {v:,.0f}" for k, v in limits.items()))
        for job in jobs:
            report(job, [turn for turn in turns if turn.job == job], folder, options, limits)


if __name__ == "__main__":
    main()
