"""Install what the checks need into .venv-dev, then run them all: `python3 tests/run.py`.

Arguments go to pytest, for example `--large` or `-k saving`.
"""

import os
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Into how many processes each backend's tests are split. Compiled programs fill the memory.
SHARDS = {"tensorflow": 3, "jax": 4, "torch": 3}
# Tiny models spend their time compiling. The tests on real checkpoints run without these flags.
QUICK_XLA = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
)
NO_TESTS_MATCHED = 5  # pytest's exit status


def run(*command, cwd=ROOT, **variables):
    """Run a command, print its output in one piece, and return it with its exit status."""
    command = [str(part) for part in command]
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # tests start many processes, which each import much
    started = time.monotonic()
    result = subprocess.run(
        command,
        cwd=cwd,
        env={name: value for name, value in (os.environ | variables).items() if value},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    shown = [f"{name}={value}" for name, value in variables.items() if value]
    output = f"({time.monotonic() - started:.0f} s)\n{result.stdout}"
    print("$", *shown, Path(command[0]).name, *command[1:], output, flush=True)
    return result


def environment(folder, *requirement):
    """The folder of programs of a virtual environment with the requirement installed."""
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    if not programs.exists():
        venv.create(folder, with_pip=True)
    print("Installing", *requirement, flush=True)
    run(
        programs / "python", "-m", "pip", "install", "-q", "--no-compile", *requirement
    ).check_returncode()
    return programs


def wheel_works(tools):
    """Install the wheel with JAX alone and run the main job."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(
            tools / "python", "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT
        ).check_returncode()
        wheel = next(folder.glob("*.whl"))
        programs = environment(folder / "clean", f"{wheel}[jax]")
        result = run(
            programs / "bertzoo",
            "fill-mask",
            "Soccer is a really fun [MASK].",
            cwd=folder,
            KERAS_BACKEND="",
            KERAS_HOME=name,
        )
        return result.stdout.split()[:4] == ["sport", "0.767", "game", "0.164"]


def run_tests(tools, backend, shard):
    """pytest's exit status for one shard of the test files, or else for the real checkpoints."""
    # The tests marked `once` run on PyTorch, which has nothing to compile.
    marks = "not " * bool(shard) + "(hub or usual_xla)" + " and not once" * (backend != "torch")
    chosen = ["-m", marks, *([f"--shard={shard}"] if shard else [])]
    command = (tools / "python", "-m", "pytest", "-q", *chosen, *sys.argv[1:])
    # One thread each, because two processes run at a time.
    variables = {"KERAS_BACKEND": backend, "OMP_NUM_THREADS": "1"}
    return run(*command, **variables, XLA_FLAGS=QUICK_XLA if shard else "").returncode


def main():
    tools = environment(ROOT / ".venv-dev", "-e", f"{ROOT}[dev]")
    static = [("ruff", "check"), ("ruff", "format", "--check"), ("mypy",), ("lint-imports",)]
    results = {" ".join(each): run(tools / each[0], *each[1:]).returncode == 0 for each in static}
    with ThreadPoolExecutor(2) as pool:
        wheel = pool.submit(wheel_works, tools)
        jobs = {
            f"{backend} {shard or 'hub'}": pool.submit(run_tests, tools, backend, shard)
            for backend, count in SHARDS.items()
            for shard in (None, *(f"{index + 1}/{count}" for index in range(count)))
        }
    results |= {name: job.result() in (0, NO_TESTS_MATCHED) for name, job in jobs.items()}
    results["finding tests"] = any(job.result() != NO_TESTS_MATCHED for job in jobs.values())
    results["wheel"] = wheel.result()
    if failed := [name for name, passed in results.items() if not passed]:
        sys.exit(f"Failed: {', '.join(failed)}")
    print("All checks passed.")


if __name__ == "__main__":
    main()
