"""What the user gave `compile`, as plain values that a checkpoint can record and compare."""

import functools
import inspect
import zlib
from typing import Any

import keras

LEARNING_RATE = "the optimizer's learning_rate"


def optimizer_settings(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    config = getattr(optimizer, "inner_optimizer", optimizer).get_config()
    return {f"the optimizer's {name}": _plain(it) for name, it in config.items() if name != "name"}


def loss_settings(loss: Any) -> dict[str, Any]:
    if loss is None:
        return {"the loss": "the task's own"}
    loss = keras.losses.get(loss)
    is_keras_s = type(loss).__module__.startswith("keras.")
    settings = loss.get_config() if is_keras_s else vars(loss)
    return {"the loss": _plain(loss if inspect.isfunction(loss) else type(loss))} | {
        f"the loss's {name}": _plain(value)
        for name, value in settings.items()
        if name not in ("name", "dtype") and not name.startswith("_")
    }


def _plain(value: Any, depth: int = 0) -> Any:
    """A function is known by its name and its code, and any other object by its type."""
    if depth > 6:
        return None
    inner = functools.partial(_plain, depth=depth + 1)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if isinstance(value, dict):
        return {str(key): inner(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    code = getattr(getattr(value, "call", value), "__code__", None)
    name = getattr(value, "__name__", type(value).__name__)
    if code is None or getattr(value, "__module__", "").startswith("keras."):
        return name
    cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
    parts = [code.co_names, code.co_consts, getattr(value, "__defaults__", None)]
    parts.append([each for each in cells if not isinstance(each, list | dict)])  # those may be logs
    return f"{name} ({zlib.crc32(code.co_code + repr(inner(parts)).encode()):08x})"
