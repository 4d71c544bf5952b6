"""What each framework does its own way. Nothing else imports a framework.

There are three objects: `kernels`, `compiler` and `distribution`. Each package defines its class
with Keras alone, and a file named after a framework overrides what that framework does better.
"""

import importlib
from typing import Any

from bertzoo.startup import BACKENDS

Tensor = Any


def for_this_backend[T](base: type[T]) -> T:
    """An instance of the subclass of `base` for the framework that Keras runs on."""
    import keras

    if (name := keras.config.backend()) not in BACKENDS:
        raise ValueError(f"KERAS_BACKEND is {name}; bertzoo runs on jax, torch or tensorflow.")
    return getattr(importlib.import_module(f"{base.__module__}.{name}"), base.__name__)()
