"""`bertzoo serve` beside other servers, under wrk: python benchmarks/serving.py sts-train.csv

Each request holds one sentence, in OpenAI's format. It needs the program wrk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bertzoo

from servers import post, running

SCRIPT = """
local bodies, at = {}, 0
for line in io.lines(os.getenv("BODIES")) do bodies[#bodies + 1] = line end
function request()
  at = at % #bodies + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, bodies[at])
end
function done(run, latency)
  io.write(string.format("%f %f %f %d", run.requests / run.duration * 1e6, latency:percentile(50),
    latency:percentile(99), run.errors.status + run.errors.timeout + run.errors.read))
end
"""


def load(url: str, folder: Path, clients: int, seconds: int) -> tuple[float, float, float]:
    """Requests a second, and the median and 99th percentile in ms."""
    command = f"wrk -t1 -c{clients} -d{seconds} --timeout 30 -s {folder}/load.lua {url}".split()
    printed = subprocess.check_output(command, env=os.environ | {"BODIES": f"{folder}/bodies"})
    rate, median, p99, failures = map(float, printed.splitlines()[-1].split())
    if failures:
        sys.exit(f"{failures:.0f} requests to {url} failed.")
    return rate, median / 1000, p99 / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="STS-B's sts-train.csv")
    parser.add_argument("--model", default="all-MiniLM-L6-v2")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--infinity", help="the infinity_emb program, from its own environment")
    parser.add_argument("--backends", default="torch", help="such as jax,torch,tensorflow")
    parser.add_argument("--seconds", type=int, default=15)
    given = parser.parse_args()
    pairs, _ = bertzoo.read(given.data, text=5, pair=6, label=4, extra_cells=True)
    texts = np.random.default_rng(0).permutation(sorted({it for pair in pairs for it in pair}))
    source, python = bertzoo.presets.info(given.model).source, sys.executable
    peer = Path(__file__).with_name("servers.py")
    commands = {"sentence-transformers": [python, peer, source, given.dtype]}
    if given.infinity:
        options = f"--model-id {source} --dtype {given.dtype} --host 127.0.0.1 --url-prefix /v1"
        options += " --log-level warning --no-bettertransformer"
        commands["infinity-emb"] = ["env", "DO_NOT_TRACK=1", given.infinity, "v2", *options.split()]
    for backend in given.backends.split(","):
        options = f"serve --model {given.model} --dtype {given.dtype.replace('bf', 'mixed_bf')}"
        program = "env", f"KERAS_BACKEND={backend}", python, "-m", "bertzoo"
        commands[f"bertzoo on {backend}"] = [*program, *options.split()]

    print(
        "| Server | 32 clients, requests/s | p99, ms | One client, median ms |\n|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as name:
        folder, reference = Path(name), None
        (folder / "load.lua").write_text(SCRIPT)
        bodies = (json.dumps({"model": source, "input": [text]}) for text in texts)
        (folder / "bodies").write_text("\n".join(bodies))
        for server, command in commands.items():
            with running(*command) as (address, _):
                url = f"{address}/v1/embeddings"
                answer = post(url, {"model": source, "input": texts[:16].tolist()})
                vectors = np.array([each["embedding"] for each in answer["data"]])
                reference = vectors if reference is None else reference
                if abs(vectors - reference).max() > (1e-4 if given.dtype == "float32" else 0.02):
                    sys.exit(f"The vectors of {server} differ, so the times do not compare.")
                load(url, folder, 32, 3)
                rate, _, p99 = load(url, folder, 32, given.seconds)
                _, median, _ = load(url, folder, 1, given.seconds // 2)
                print(f"| {server} | {rate:,.0f} | {p99:.0f} | {median:.1f} |", flush=True)


if __name__ == "__main__":
    main()
