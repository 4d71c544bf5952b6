"""Peak memory of a process, for the benchmarks."""

import os
import subprocess
import sys
import time


def run_measured(*arguments: object, python: str = sys.executable) -> tuple[str, float, float]:
    """Run Python with these arguments: its stdout, its seconds, and its peak memory in MB."""
    started = time.perf_counter()
    command = [python, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return output, time.perf_counter() - started, usage.ru_maxrss * bytes_per_unit / 1e6
