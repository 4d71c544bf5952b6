"""PyTorch runs eagerly, so a new shape costs nothing. A shape that comes again is replayed."""

import functools
import math
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
import torch

from bertzoo.backends import Tensor
from bertzoo.backends import compiling as plain
from bertzoo.backends.compiling import cuda_graph
from bertzoo.backends.compiling.tape import Tape
from bertzoo.backends.distribution import distribution
from bertzoo.backends.kernels.fused_adamw import FusedAdamW
from bertzoo.backends.kernels.prepared import keeping_casts

Record = Callable[[Any], tuple[Any, Any]]  # from inputs to their outputs, and a replay or None

_MOST_SHAPES = 256
_GPU = threading.Lock()
_PLAIN_CALLS = 2  # they fill the caches, which a recording must not do
_TAPED_TOKENS = 256  # in a larger batch, a CPU's arithmetic outweighs the Python around it


class Compiler(plain.Compiler):
    compiles = False

    def inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        return _Inference(model, function)

    def refresh(self, function: Any) -> None:
        function.refresh()

    def decoding(self, model: keras.Model, function: plain.CachedStep) -> plain.StartDecoding:
        def start(cache: list[Tensor]) -> plain.Function:
            casts: dict[int, Tensor] = {}

            @torch.no_grad()
            def step(inputs: dict[str, Any]) -> Tensor:
                with keeping_casts(casts):
                    outputs, cache[:] = function(_on_device(inputs), cache)
                return outputs

            return step

        return start

    def fetch(self, outputs: Tensor, rows: int | None = None) -> Callable[[], np.ndarray]:
        outputs = outputs[:rows]
        if not outputs.is_cuda:
            return lambda: keras.ops.convert_to_numpy(outputs)
        # Into pinned memory. A plain copy would wait for the batches that were started since.
        copy, copied = outputs.to("cpu", non_blocking=True), torch.cuda.Event()
        copied.record(torch.cuda.current_stream(outputs.device))
        return lambda: copied.synchronize() or keras.ops.convert_to_numpy(copy)

    def prepare_to_fit(self, model: keras.Model) -> None:
        is_plain = not (model.run_eagerly or model.backbone.recompute)
        is_fused = isinstance(model.optimizer, FusedAdamW)  # other optimizers read values back
        if (
            is_plain
            and is_fused
            and cuda_graph.is_available()
            and distribution.replicas().count == 1
        ):
            pool = cuda_graph.new_pool()

            def step(batch: Any) -> Any:
                return keras.tree.map_structure(torch.Tensor.detach, model.train_step(batch))

            def record(batch: Any) -> tuple[Any, Any]:
                variables = [*model.trainable_variables, *model.optimizer.variables]
                state = [each.value for each in variables + model.metrics_variables]
                return cuda_graph.checked_graph(step, batch, state, pool)

            replayed = _Replayed(step, record)
            model.train_function = lambda batches: replayed(*batches)


class _Replayed:
    """`function`, which is recorded for each shape of its inputs that keeps coming."""

    def __init__(self, function: Callable[[Any], Any], record: Record) -> None:
        self.function, self.record = function, record
        self.calls: Counter[Any] = Counter()
        self.replays: dict[Any, Any] = {}

    def __call__(self, inputs: Any) -> Any:
        shapes = _shapes(inputs)
        if replay := self.replays.get(shapes):
            return replay(inputs)
        self.calls[shapes] += 1
        is_open = len(self.replays) < _MOST_SHAPES and all(self.replays.values())
        if self.calls[shapes] <= _PLAIN_CALLS or not is_open:
            return self.function(inputs)
        outputs, self.replays[shapes] = self.record(inputs)
        return outputs


class _Inference:
    """A replay reads cast or prepacked copies of the matrices, so it lasts until those change."""

    def __init__(self, model: keras.Model, function: plain.Function) -> None:
        self.function = function
        self.state: Any = None
        self.most_tokens: float = 0
        self.matrices = [weight.value for weight in model.weights if weight.ndim == 2]
        self.places: list[int] = []
        # Graphs have fixed memory, so one thread at a time may launch them.
        self.turn: Any = _GPU if cuda_graph.is_available() else nullcontext()

    def refresh(self) -> None:
        if (places := [each.data_ptr() for each in self.matrices]) != self.places:
            flat = (each.detach().view(-1) for each in self.matrices)
            self.places, self.samples = places, [each[:: len(each) // 16 + 1] for each in flat]
        # torch's version misses changes through `.data` or a fused optimizer, so add a sample.
        versions = [each.is_inference() or each._version for each in self.matrices]
        state = places, versions, torch.cat(self.samples).cpu().numpy().tobytes()
        if state != self.state:
            self.state, self.casts = state, dict[int, Tensor]()
            record, self.most_tokens = functools.partial(Tape.record, self.function), _TAPED_TOKENS
            if cuda_graph.is_available():
                pool, self.most_tokens = cuda_graph.new_pool(), math.inf
                record = functools.partial(cuda_graph.checked_graph, self.function, pool=pool)
            self.replayed = _Replayed(self.function, record)

    def __call__(self, inputs: dict[str, Any]) -> Any:
        is_small = "first_tokens" in inputs and inputs["token_ids"].size <= self.most_tokens
        with self.turn, torch.no_grad(), keeping_casts(self.casts):
            return (self.replayed if is_small else self.function)(_on_device(inputs))


def _on_device(inputs: dict[str, Any]) -> dict[str, Tensor]:
    device = keras.ops.empty((0,)).device

    def moved(array: Any) -> Tensor:
        if not (isinstance(array, np.ndarray) and array.dtype == np.int32):
            return keras.ops.convert_to_tensor(array)
        if device.type == "cuda":  # a plain copy would wait for the batch before
            return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
        return torch.from_numpy(array).to(device)

    return {name: moved(array) for name, array in inputs.items()}


def _shapes(nest: Any) -> Any:
    if isinstance(nest, dict):
        return *nest, *map(_shapes, nest.values())
    return tuple(map(_shapes, nest)) if isinstance(nest, list | tuple) else nest.shape
