"""One contender's turn in `compare.py`: turn.py FOLDER JOB DTYPE LIBRARY SETUP.

A contender's module has a function for each job. It loads a model, and returns what is timed.
"""

import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

PROMPTS = ["she opened the old door and", *(f"on day {day} he said that" for day in range(1, 9))]
NEW_TOKENS, NEW_TOKENS_IN_A_BATCH = 128, 24
_LEAST_SECONDS = 2.0


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def best_time(function: Callable[[], Any]) -> float:
    times = [timed(function)[1]]
    while sum(times) < _LEAST_SECONDS:
        times.append(timed(function)[1])
    return min(times)


def encode(contender: Any, work: Any) -> dict[str, Any]:
    function, figures, outputs, first_calls = contender.encoder(work), {}, [], []
    for name, texts in work.texts.items():
        vectors, seconds = timed(functools.partial(function, texts))
        outputs += vectors[:32].tolist()
        first_calls.append(seconds)
        figures[f"{name}, tokens/s"] = work.tokens[name] / best_time(
            functools.partial(function, texts)
        )
    requests = work.texts["Sentences"][:20]  # of changing length
    seconds = [timed(lambda: [function([text]) for text in requests])[1] for _ in range(6)]
    figures["One text, ms"] = 1000 * min(seconds) / len(requests)
    return {"figures": figures, "outputs": outputs, "first_call": first_calls[0], "passes": 1}


def classify(contender: Any, work: Any) -> dict[str, Any]:
    run = functools.partial(contender.classifier(work), work.texts["Sentences"])
    probabilities, first_call = timed(run)
    figures = {"Sentences, tokens/s": work.tokens["Sentences"] / best_time(run)}
    outputs = probabilities[:32].tolist()
    return {"figures": figures, "outputs": outputs, "first_call": first_call, "passes": 1}


def fine_tune(contender: Any, work: Any) -> dict[str, Any]:
    if work.is_expert:
        vars(work).update(work.grouped)
    first_step, seconds, whole_run = contender.fine_tune(work)
    figures = {"tokens/s": work.pair_tokens / seconds, "Two epochs, s": whole_run}
    return {"figures": figures, "first_call": first_step, "passes": 3}


def lora(contender: Any, work: Any) -> dict[str, Any]:
    work.lora_rank = 8
    return fine_tune(contender, work) | {"passes": 2}


def pretrain(contender: Any, work: Any) -> dict[str, Any]:
    first_step, seconds, _, tokens = contender.pretrain(work, work.pretraining_rows, length=128)
    return {"figures": {"tokens/s": tokens / seconds}, "first_call": first_step, "passes": 3}


def generate(contender: Any, work: Any) -> dict[str, Any]:
    function, batch = contender.generator(work), PROMPTS[1:]
    _, first_call = timed(lambda: function(PROMPTS[:1], 2))
    function(batch, 2)
    outputs, seconds = timed(lambda: function(PROMPTS[:1], NEW_TOKENS))
    in_a_batch = best_time(lambda: function(batch, NEW_TOKENS_IN_A_BATCH))
    figures = {
        "One prompt, tokens/s": NEW_TOKENS / seconds,
        "Eight, tokens/s": len(batch) * NEW_TOKENS_IN_A_BATCH / in_a_batch,
    }
    return {"figures": figures, "outputs": outputs, "first_call": first_call}


def start(contender: Any, work: Any) -> dict[str, Any]:
    answer, seconds = timed(
        functools.partial(contender.mask_filler(work), "Soccer is a really fun [MASK].")
    )
    return {"figures": {}, "outputs": answer, "first_call": seconds}


def main() -> None:
    folder, (job, dtype, library, setup) = Path(sys.argv[1]), sys.argv[2:]
    work = SimpleNamespace(**json.loads((folder / "workloads.json").read_text()))
    work.folder, work.checkpoint = folder, str(folder / "checkpoint")
    work.dtype, work.lora_rank, work.is_compiled = dtype, None, setup == "compiled"
    work.is_expert = setup in ("expert", "compiled")
    contender = importlib.import_module(f"contenders.{library.replace('-', '_')}")
    if library == "setup":
        result = {"figures": getattr(contender, job)(work)}
    else:
        result = {"outputs": None} | globals()[job.replace("-", "_")](contender, work)
        sizes = json.loads((folder / "checkpoint/config.json").read_text())
        width = sizes["hidden_size"]
        inner = (2 + (sizes["model_type"] == "modernbert")) * sizes["intermediate_size"]  # a gate
        weights = sizes["num_hidden_layers"] * width * (4 * width + inner)
        result["operations_per_token"] = 2 * weights * result.get("passes", 0)
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main()
