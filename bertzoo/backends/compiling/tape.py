"""A function's torch calls, recorded once and then replayed without the Python around them.

It is to a CPU what a CUDA graph is to a GPU. On one short text, that Python takes longer than a
small model's arithmetic.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from bertzoo.backends import Tensor

# After one of these, the Python that follows may depend on the inputs' values.
_HOST_READS = ("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__")


class _Slot(int):
    """Stands for a tensor that each replay computes anew. Other arguments are kept as they are."""


class Tape(TorchFunctionMode):
    """Records a function that changes nothing but its own tensors, for inputs of one shape."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self.is_replayable = True
        self._tensors = list(inputs.values())  # kept while it records, so that no id is used twice
        self._slots = {id(each): _Slot(at) for at, each in enumerate(self._tensors)}

    @classmethod
    def record(cls, function: Callable[[Any], Any], inputs: dict[str, Tensor]) -> tuple[Any, Any]:
        """`function(inputs)`, and its replay if it can have one."""
        with cls(inputs) as tape:
            outputs = function(inputs)
        tape.calls.append((lambda result: result, tape._with_slots((outputs,)), {}))
        last_use = {slot: at for at, call in enumerate(tape.calls) for slot in _slots_in(call[1:])}
        tape.calls = [(*call, []) for call in tape.calls]
        for slot, at in last_use.items():  # freed at once, so that the next tensor is in the cache
            tape.calls[at][-1].append(slot)
        tape._tensors = []
        return outputs, tape.replay if tape.is_replayable else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs := kwargs or {})), func.__name__
        if name in _HOST_READS and id(args[0]) in self._slots:
            self.is_replayable = False
        made = _parts(result)
        is_idle = name in ("to", "float", "contiguous") and result is args[0]
        if (any(map(torch.is_tensor, made)) and not is_idle) or name == "__setitem__":
            self.calls.append((func, self._with_slots(args), self._with_slots(kwargs)))
            self._slots |= {id(it): _Slot(at) for at, it in enumerate(made, len(self._tensors))}
            self._tensors += made
        return result

    def _with_slots(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_slots(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self._with_slots, value))
        return self._slots.get(id(value), value) if torch.is_tensor(value) else value

    def replay(self, inputs: dict[str, Tensor]) -> Any:
        values = list(inputs.values())

        def filled(value: Any) -> Any:
            if (kind := type(value)) is _Slot:
                return values[value]
            if kind is dict:
                return {key: filled(each) for key, each in value.items()}
            return kind(map(filled, value)) if kind is list or kind is tuple else value

        for function, args, kwargs, finished in self.calls:
            result = function(*map(filled, args), **(kwargs and filled(kwargs)))
            values += _parts(result)
            for slot in finished:
                values[slot] = None
        return result


def _parts(result: Any) -> Any:
    return result if isinstance(result, list | tuple) else (result,)


def _slots_in(value: Any) -> Iterator[int]:
    if isinstance(value, _Slot):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _slots_in(each)
