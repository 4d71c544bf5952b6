"""Mixed and broken requests against `bertzoo serve`: python benchmarks/soak.py sts-train.csv

It checks every answer against `encode`, and prints the server's memory each minute, on Linux.
"""

import argparse
import json
import random
import socket
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import numpy as np

import bertzoo

from servers import post, running

BAD_BODIES = (
    {"inputs": []},
    {"inputs": 7},
    {"inputs": "word " * 9000},
    ["a"],
    {"inputs": "\ud800"},
)


def client(
    url: str, texts: list[str], vectors: np.ndarray, until: float, seed: int
) -> Counter[str]:
    rng, seen = random.Random(seed), Counter[str]()
    while time.monotonic() < until:
        chosen = rng.sample(range(len(texts)), rng.choice([1] * 12 + [2, 5, 20, 200]))
        body = {"inputs": [texts[at] for at in chosen]}
        kind = rng.choices(["right", "refused", "left", "broken"], [16, 2, 1, 1])[0]
        if kind == "right":
            error = abs(np.array(post(f"{url}/embed", body)) - vectors[chosen]).max()
            kind = kind if error < 1e-4 else "WRONG"
        elif kind == "refused":
            try:
                post(f"{url}/embed", rng.choice(BAD_BODIES))
                kind = "WRONG"
            except HTTPError as error:
                kind = kind if error.code in (400, 413, 422) else "WRONG"
        else:
            text = json.dumps(body)
            stated = len(text) + (rng.choice([-3, 50]) if kind == "broken" else 0)
            head = f"POST /embed HTTP/1.1\r\nHost: localhost\r\nContent-Length: {stated}\r\n"
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as line:
                line.sendall(f"{head}Content-Type: application/json\r\n\r\n{text}".encode())
        seen[kind] += 1
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="STS-B's sts-train.csv")
    parser.add_argument("--model", default="all-MiniLM-L6-v2")
    parser.add_argument("--minutes", type=int, default=10)
    given = parser.parse_args()
    pairs, _ = bertzoo.read(given.data, text=5, pair=6, label=4, extra_cells=True)
    sentences, rng = [first for first, _ in pairs], random.Random(0)
    texts = [" ".join(rng.sample(sentences, rng.choice([1, 1, 1, 2, 4]))) for _ in range(2000)]
    vectors = bertzoo.presets.load(given.model).encode(texts, normalize=True)
    command = sys.executable, "-m", "bertzoo", "serve", "--model", given.model
    with running(*command) as (url, process), ThreadPoolExecutor(16) as pool:
        until = time.monotonic() + 60 * given.minutes
        clients = [pool.submit(client, url, texts, vectors, until, seed) for seed in range(16)]
        for minute in range(1, given.minutes + 1):
            time.sleep(60)
            status = Path(f"/proc/{process}/status").read_text()
            print(
                f"minute {minute}: {int(status.split('VmRSS:')[1].split()[0]) // 1024} MB",
                flush=True,
            )
        seen = sum((each.result() for each in clients), Counter())
    print(dict(seen))
    sys.exit(bool(seen["WRONG"]))


if __name__ == "__main__":
    main()
