"""What the machine runs fast, and the choices that follow from it."""

import os
import shutil
import subprocess
from pathlib import Path

import keras

from bertzoo.backends.compiling import compiler
from bertzoo.backends.distribution import distribution
from bertzoo.backends.kernels import kernels
from bertzoo.notices import warn

_POLICIES = ("float32", "mixed_bfloat16", "mixed_float16")


def choose_policy(dtype: str | keras.DTypePolicy | None) -> str:
    """The name of the dtype policy that a `dtype=` option stands for."""
    if dtype == "int8":
        _check_int8()
    if dtype in ("auto", "int8"):  # only the blocks' linear layers are quantized
        return _fastest_policy()
    policy = dtype or keras.config.dtype_policy()
    name = getattr(policy, "name", policy)
    if name not in _POLICIES:
        # Half-precision weights would swallow the small updates of fine-tuning.
        raise ValueError(f"The dtype must be {', '.join(_POLICIES)}, int8 or auto, not {name!r}.")
    return name


def _fastest_policy() -> str:
    if accelerators := distribution.accelerators():
        return "mixed_bfloat16" if accelerators[0].has_bfloat16 else "mixed_float16"
    return "mixed_bfloat16" if _cpu_has("avx512_bf16", "amx_bf16") else "float32"


def _check_int8() -> None:
    # Without VNNI, a CPU's int8 matrix multiplications overflow.
    has_kernel = kernels.linear_int8 and _cpu_has("avx512_vnni", "avx_vnni")
    if not has_kernel or distribution.accelerators():
        raise ValueError(
            'int8 needs KERAS_BACKEND=torch, on a Linux CPU with VNNI. Elsewhere use dtype="auto".'
        )


def _cpu_has(*flags: str) -> bool:
    cpu_info = Path("/proc/cpuinfo")
    return cpu_info.exists() and not set(flags).isdisjoint(cpu_info.read_text().split())


def inference_batch(tokens: int) -> tuple[int, int]:
    """For a job of this size: the tokens in a batch, and the width of its narrowest row."""
    if distribution.accelerators():
        return 32768, 128
    if not compiler.compiles:
        return 2048, 32
    # On a CPU, XLA is slow to allocate a larger batch's buffers at every call. Attention costs less
    # in narrow rows, but a job must be large enough to pay for compiling their shapes.
    return 1024, 32 if tokens >= 30_000 else 64 if tokens >= 4000 else 128


def prefers_few_shapes() -> bool:
    """Whether a new shape costs a compilation, or the capture of a CUDA graph."""
    return compiler.compiles or bool(distribution.accelerators())


def sequences_per_decoding() -> int:
    """How many texts are generated at once. GPT-1's KV cache for each is 20 to 80 MB."""
    return 128 if distribution.accelerators() else 32


def tokens_per_compilation() -> int:
    """About how many tokens could be trained on in the time that one more shape compiles."""
    if not compiler.compiles_training:
        return 0
    return 10_000_000 if distribution.accelerators() else 20_000


def has_memory_for(size: float) -> bool:
    """Whether so many bytes take at most a third of a CPU's memory. Elsewhere it is assumed."""
    if distribution.accelerators() or not hasattr(os, "sysconf"):
        return True
    return size <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 3


def describe() -> str:
    """The backend and its device, such as "jax on CPU". Warns of a GPU that it cannot see."""
    name, accelerators = keras.config.backend(), distribution.accelerators()
    if not accelerators and not distribution.cpu_was_chosen() and _has_nvidia_gpu():
        warn(
            f"This machine has an NVIDIA GPU that {name} cannot see, so the CPU does the work. "
            f"Install bertzoo with the extra [{name}-cuda]."
        )
    device, count = accelerators[0].name if accelerators else "CPU", distribution.replicas().count
    return f"{name} on {device}" if count == 1 else f"{name} on {count} × {device}"


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")
