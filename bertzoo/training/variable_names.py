"""A name for each variable of a model and its optimizer, which is the same in every process."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras


def named_variables(model: keras.Model) -> dict[str, keras.Variable]:
    """The weights and dropout seeds, then the optimizer's step, moments and loss scale.

    Keras's own `path` may hold a counter, so a name is the path of attributes from the model.
    """
    paths = {id(variable): path for path, variable in _walk(model)}
    # Keras names an optimizer's variable after the path of the weight that it is for.
    weights = {f"{it.path.replace('/', '_')}_": paths.get(id(it), "") for it in model.weights}

    def for_optimizer(name: str) -> str:
        start = max(filter(name.startswith, weights), key=len, default="")
        return f"optimizer{weights.get(start, '')}/{name.removeprefix(start)}"

    names = [f"model{paths.get(id(each), '/other')}" for each in model.variables]
    names += [for_optimizer(each.name) for each in model.optimizer.variables]
    named, seen = {}, Counter[str]()
    for name, variable in zip(names, [*model.variables, *model.optimizer.variables], strict=True):
        seen[name] += 1  # an optimizer that wraps another repeats some of its names
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = variable
    return named


def _walk(value: Any, path: str = "") -> Iterator[tuple[str, keras.Variable]]:
    if isinstance(value, keras.Variable | keras.random.SeedGenerator):
        yield path, getattr(value, "state", value)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _walk(each, f"{path}/{index}")
    elif isinstance(value, keras.Layer):
        for name in sorted(dir(value), reverse=True):  # a shared layer keeps its first name
            if not name.startswith("_") and not hasattr(type(value), name):
                yield from _walk(getattr(value, name, None), f"{path}/{name}")
