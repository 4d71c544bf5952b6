"""The few things that each framework does its own way. Nothing else imports a framework.

`plain.Backend` defines them all in `keras.ops`. A framework's file overrides those for which it
has something much faster, and the tests compare the two.
"""

import functools
import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from bertzoo.backends.plain import Backend

Tensor = Any


@functools.cache
def backend() -> "Backend":
    """The implementation for the framework that Keras runs on."""
    import keras

    name = keras.config.backend()
    if name not in ("jax", "torch", "tensorflow"):
        raise ValueError(f"KERAS_BACKEND is {name}; bertzoo runs on jax, torch or tensorflow.")
    # Once it has seen so large a block freed, glibc keeps smaller ones for reuse. Else a batch's
    # buffers may go back to the system after each layer, which costs up to a fifth of the time.
    np.empty(2**25 - 2**16, np.uint8)
    chosen = importlib.import_module(f"bertzoo.backends.{name}").Backend()
    chosen.use_full_float32()
    return chosen
