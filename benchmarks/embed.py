"""`bertzoo embed` on a file and on one ten times as long: its speed and peak memory.

python benchmarks/embed.py FILE_OF_LINES
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from memory import run_measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=Path, help="repeated up to each count, and numbered")
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    arguments, flags = parser.parse_known_args()
    lines = arguments.lines.read_text(encoding="utf-8").splitlines()
    print("| Lines | Seconds | Peak, MB |\n|---|---|---|")
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            file, output = Path(folder, "lines.txt"), Path(folder, "vectors.npy")
            numbered = zip(range(count), itertools.cycle(lines))
            file.write_text("".join(f"{line} {at}\n" for at, line in numbered), encoding="utf-8")
            _, seconds, peak = run_measured(
                "-m", "bertzoo", "embed", file, "--output", output, *flags
            )
        print(f"| {count:,} | {seconds:.0f} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
