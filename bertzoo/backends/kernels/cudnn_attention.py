"""JAX's FlashAttention on a GPU, through cuDNN. It takes a mask, but has no dropout."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bertzoo.backends import Tensor, self_check
from bertzoo.backends.distribution import distribution


def attend(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, kernel: Any = "cudnn"
) -> Tensor:
    rows, _, length, _ = query.shape
    mask = jnp.broadcast_to(mask, (rows, 1, length, length))
    by_token = (each.swapaxes(1, 2) for each in (query, key, value))
    return jax.nn.dot_product_attention(*by_token, mask=mask, implementation=kernel).swapaxes(1, 2)


def is_proven(query: Tensor) -> bool:
    """Whether it gives XLA's results and gradients for this shape. It is asked while tracing."""
    devices, (_, _, length, width) = distribution.accelerators(), query.shape
    is_one_gpu = devices and devices[0].has_bfloat16 and distribution.replicas().count == 1
    # In a narrower row attention costs less than this trial's compilation would.
    if not is_one_gpu or length < 256 or length % 64 or width % 8 or width > 128:
        return False

    def both(kernel: str, inputs: Tensor, weights: Tensor) -> Any:
        texts = jnp.arange(length) // 100
        run = functools.partial(attend, mask=texts[:, None] == texts, kernel=kernel)
        context, gradient = jax.vjp(lambda each: run(*each), inputs)
        return context, *gradient(weights)

    def agrees() -> bool:
        noise = np.random.default_rng(0).normal(size=(4, 2, 2, length, width)).astype(query.dtype)
        with jax.ensure_compile_time_eval():
            found = [both(kernel, jnp.asarray(noise[:3]), noise[3]) for kernel in ("cudnn", "xla")]
        return self_check.all_close(*([np.array(it, "f") for it in each] for each in found))

    return self_check.passes_once("cuDNN's attention", (query.dtype, length, width), agrees)
