"""GPT-1's greedy generation beside transformers, each in its own process, from a string to ids.

python benchmarks/generate.py
"""

import argparse
import json
import os
import sys
import time

from memory import run_measured

import bertzoo

PROMPT = "She opened the old door and"
PEER = "transformers"


def peer(dtype: str):
    import torch
    import transformers

    info = bertzoo.presets.info("openai-gpt")
    source = {"pretrained_model_name_or_path": info.source, "revision": info.revision}
    precision = torch.float32 if dtype == "float32" else torch.bfloat16
    model = transformers.AutoModelForCausalLM.from_pretrained(**source, dtype=precision)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(**source)

    def generate(prompts: list[str], count: int) -> list[list[int]]:
        inputs = tokenizer(prompts, return_tensors="pt").to(model.device)
        return model.generate(**inputs, max_new_tokens=count, do_sample=False)[:, -count:].tolist()

    return generate


def measure(library: str, dtype: str, tokens: int) -> None:
    if library == PEER:
        generate = peer(dtype)
    else:
        generate = bertzoo.presets.load("openai-gpt", dtype=dtype).generate_ids
    started = time.perf_counter()
    generate(["We"], 2)
    first_call, started = time.perf_counter() - started, time.perf_counter()
    [ids] = generate([PROMPT], tokens)
    print(json.dumps([ids, tokens / (time.perf_counter() - started), first_call]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--backends", nargs="+", default=["jax", "torch", "tensorflow"])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "mixed_bfloat16"])
    parser.add_argument("--library", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.library:
        return measure(options.library, options.dtypes[0], options.tokens)
    print(
        "| Precision | Library | Tokens/s | Ratio | First call, s | Peak, MB |\n" + "|---" * 6 + "|"
    )
    for dtype in options.dtypes:
        for library in (PEER, *options.backends):
            os.environ["KERAS_BACKEND"] = "torch" if library == PEER else library
            flags = ("--library", library, "--dtypes", dtype, "--tokens", options.tokens)
            output, _, peak = run_measured(__file__, *flags)
            ids, speed, first_call = json.loads(output)
            if library == PEER:
                peer_ids, peer_speed = ids, speed
            elif dtype == "float32" and ids != peer_ids:
                sys.exit(f"{library} wrote another text than the peer.")
            name = library if library == PEER else f"bertzoo on {library}"
            cells = f"{speed:.1f} | {speed / peer_speed:.1f} | {first_call:.1f} | {peak:,.0f}"
            print(f"| {dtype} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
