"""A function's GPU kernels, captured once and then launched as one: a CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import torch
from torch.overrides import TorchFunctionMode

from bertzoo.backends import Tensor, self_check

Function = Callable[[Any], Any]  # from a nest of tensors to another


def is_available() -> bool:
    return keras.ops.empty((0,)).is_cuda


def checked_graph(
    function: Function, inputs: Any, state: Sequence[Tensor] = (), pool: Any = None
) -> tuple[Any, Function | None]:
    """`function(inputs)` and, if its replay does the same, a graph for inputs of these shapes.

    `state` is all that it changes in place. The trial leaves that as one plain call does.
    """
    graphs: list[Function] = []
    results: list[Any] = []

    def agrees() -> bool:
        before, seed = _copies(state), _random_state()
        with _HostConstants() as constants:
            results.append(function(inputs))
        after = _copies(state)
        try:
            graphs.append(_Graph(function, inputs, constants, pool))
            _assign(state, before)
            _random_state(seed)
            replayed = graphs[0](inputs)
            outputs = zip(*map(keras.tree.flatten, (replayed, results[0])), strict=True)
            # A gradient's sum has no fixed order, and Adam magnifies the rounding of a small one.
            changes = zip(state, after, before, strict=True)
            checks = [_is_near(*each, 0, 0.01) for each in outputs]
            return all([*checks, *(_is_near(*each, 0.3) for each in changes)])
        finally:
            _assign(state, after)

    is_proven = self_check.passes("A CUDA graph", agrees)
    return results[0] if results else function(inputs), graphs[0] if is_proven else None


class _HostConstants(TorchFunctionMode):
    """A graph cannot copy from the host, as Keras does for a shape. So a call's are kept."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: list[Tensor] = []
        self.again: Iterator[Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in (torch.as_tensor, torch.tensor) or torch.is_tensor(args[0]):
            return func(*args, **kwargs or {})
        if self.again is None:
            self.tensors.append(func(*args, **kwargs or {}))
        return (self.tensors[-1] if self.again is None else next(self.again)).clone()


class _Graph:
    def __init__(
        self, function: Function, inputs: Any, constants: _HostConstants, pool: Any
    ) -> None:
        fixed = keras.tree.map_structure(torch.clone, inputs)  # it reads the same memory each time
        self.inputs, self.constants = keras.tree.flatten(fixed), constants
        constants.again = iter(constants.tensors)
        with constants:
            self.launch, self.outputs = capture(lambda: function(fixed), pool)

    def __call__(self, inputs: Any) -> Any:
        _assign(self.inputs, keras.tree.flatten(inputs))
        self.launch()
        return keras.tree.map_structure(torch.clone, self.outputs)


def capture(run: Callable[[], Any], pool: Any) -> tuple[Callable[[], None], Any]:
    graph = torch.cuda.CUDAGraph()
    # Keras's callbacks may read the last step's loss in another thread meanwhile. The outer context
    # restores the stream, which a failed capture does not.
    with (
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, pool, capture_error_mode="thread_local"),
    ):
        outputs = run()
    return graph.replay, outputs


def new_pool() -> Any:
    """Memory that the graphs of one function share, since one of them runs at a time."""
    return torch.cuda.graph_pool_handle()


def _random_state(state: Tensor = None) -> Tensor:
    source = torch.cuda if torch.cuda.is_available() else torch
    return source.get_rng_state() if state is None else source.set_rng_state(state)


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().clone() for each in tensors]


@torch.no_grad()
def _assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value, non_blocking=True)


@torch.no_grad()
def _is_near(found: Tensor, expected: Tensor, start: Any, share: float) -> bool:
    error, size = ((expected - each * 1.0).norm() for each in (found, start))
    return bool(error <= share * size + 1e-7)
