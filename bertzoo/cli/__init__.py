"""The `bertzoo` command: arguments and printing over the same calls that Python makes."""

import io
import os
import sys
import threading
import warnings
from typing import Any

import typer
from tqdm import tqdm

from bertzoo import __version__, startup
from bertzoo.cli import (
    distilling,
    embedding,
    exporting,
    generating,
    predicting,
    pretrained,
    pretraining,
    serving,
    training,
)
from bertzoo.notices import UntrainedWarning
from bertzoo.text.inputs import is_instance
from bertzoo.text.tables import one_line

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    pretrained.presets,
    pretrained.fill_mask,
    pretrained.next_sentence,
    pretraining.pretrain,
    training.train,
    training.evaluate,
    predicting.predict,
    embedding.embed,
    embedding.search,
    generating.generate,
    distilling.distill,
    exporting.export,
    serving.serve,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print it.")
) -> None:
    """BERT on JAX, PyTorch or TensorFlow. KERAS_BACKEND chooses among those installed."""
    if version or not context.invoked_subcommand:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def launch() -> None:
    """The installed command. One that trains starts itself again, to get huge pages from glibc.

    XLA takes a step's gigabytes anew from the system each time, in a quarter of the step's time.
    """
    trains = sys.argv[1:2] in (["train"], ["pretrain"])
    if trains and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        huge_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # read only as a process starts
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | huge_pages)
    # No command needs Keras's support for these, whose import is a third of a short run.
    startup.UNWANTED.update(("IPython", "jax", "matplotlib", "pandas", "sklearn"))
    main()


def main() -> None:
    # TensorFlow's start-up chatter would bury our errors. Under XLA its oneDNN ops are not used.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows would be cp1252
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which SIGTERM would leak
    warnings.showwarning = _show_warning
    # A command either trains a new head, or refuses it in an error of its own.
    warnings.simplefilter("ignore", UntrainedWarning)
    try:
        sys.exit(app(prog_name="bertzoo", standalone_mode=False))
    except typer.TyperException as error:
        print(f"error: {one_line(error.format_message())}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # `| head` has enough
    except (ValueError, TypeError, OSError, ImportError, FloatingPointError) as error:
        sys.exit(f"error: {one_line(error)}")
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        sys.exit(
            "error: Out of memory. Lower --max-length, or --batch-size with more --accumulate."
        )


def _is_out_of_memory(error: Exception) -> bool:
    return (
        isinstance(error, MemoryError)
        or is_instance(error, "torch", "OutOfMemoryError")
        or is_instance(error, "tensorflow", "errors.ResourceExhaustedError")
        or "out of memory" in str(error).lower()  # JAX has one class for every fault
        or "RESOURCE_EXHAUSTED" in str(error)
    )


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {one_line(message)}", file=sys.stderr)
