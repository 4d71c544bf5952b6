"""LSTMs over rows that hold several texts.

Keras's `LSTM` layer cannot forget in the middle of a row, so here its cell is stepped by a loop
that can. Padding is then one more text, and changes no result.
"""

import functools
from typing import Any

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import Step, TensorTuple, kernels
from bertzoo.layers.base import InputShape
from bertzoo.layers.projection import Projection


def text_numbers(inputs: dict[str, Tensor]) -> Tensor:
    """(B, L): for padded or packed inputs, a number for each text of a row, and 0 for padding."""
    numbers = inputs.get("sequence_ids", ops.ones_like(inputs["token_ids"], "int32"))
    return numbers * ops.cast(inputs.get("padding_mask", 1), "int32")


def edges(numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each token is the first of its text, and whether it is the last."""
    outside = -ops.ones_like(numbers[:, :1])
    before = ops.concatenate([outside, numbers[:, :-1]], axis=1)
    after = ops.concatenate([numbers[:, 1:], outside], axis=1)
    return ops.not_equal(numbers, before), ops.not_equal(numbers, after)


def unroll(
    step: Step, state: TensorTuple, inputs: TensorTuple, reverse: bool = False
) -> TensorTuple:
    """The state after each position, where `step` takes one position of `inputs`, (B, L, ...)."""

    def turned(x: Tensor) -> Tensor:  # the ONNX exporter has no loop that runs backward
        return ops.flip(x, axis=1) if reverse else x

    states = kernels.scan(step, state, tuple(ops.swapaxes(turned(x), 0, 1) for x in inputs))
    return tuple(turned(ops.swapaxes(each, 0, 1)) for each in states)


def _zeros(x: Tensor, width: int) -> Tensor:
    return ops.zeros((ops.shape(x)[0], width), "float32")


@keras.saving.register_keras_serializable("bertzoo")
class Lstm(keras.Layer):
    """Reads each text from its first token or, if `backward`, from its last. Always in float32."""

    def __init__(self, units: int, backward: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.units, self.backward = units, backward
        self.cell = keras.layers.LSTMCell(units, dtype="float32", name="cell")

    def build(self, x_shape: InputShape) -> None:
        self.cell.build((None, x_shape[-1]))

    def call(self, x: Tensor, numbers: Tensor) -> Tensor:
        """(B, L, H) to (B, L, units). `numbers`, (B, L), is the same for the tokens of one text."""

        def step(state: TensorTuple, now: TensorTuple) -> TensorTuple:
            vector, restarts = now
            state = tuple(ops.where(restarts, 0.0, part) for part in state)
            return tuple(self.cell.call(vector, state)[1])

        restarts = edges(numbers)[self.backward][..., None]
        return unroll(step, (_zeros(x, self.units),) * 2, (x, restarts), self.backward)[0]

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return bool(ops.convert_to_numpy(self.cell.bias.value)[: self.units].any())

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return (*x_shape[:-1], self.units)


@keras.saving.register_keras_serializable("bertzoo")
class ProjectedLstm(keras.Layer):
    """ELMo's LSTM, which Keras lacks: a wide memory of `cell_size`, and a narrow output.

    The memory and the output are clipped to ± `cell_clip` and `output_clip`.
    """

    def __init__(
        self,
        units: int,
        cell_size: int,
        cell_clip: float | None = 3.0,
        output_clip: float | None = 3.0,
        backward: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.cell_size, self.backward = units, cell_size, backward
        self.cell_clip, self.output_clip = cell_clip, output_clip
        self.gates = Projection(4 * cell_size, units**-0.5, dtype=self.dtype_policy, name="gates")

    def build(self, x_shape: InputShape) -> None:
        self.gates.build(x_shape)
        matrix = functools.partial(self.add_weight, initializer="glorot_uniform", autocast=False)
        self.feedback = matrix((self.units, 4 * self.cell_size), name="feedback")
        self.narrowing = matrix((self.cell_size, self.units), name="narrowing")

    def call(self, x: Tensor, numbers: Tensor) -> Tensor:
        """As `Lstm`."""

        def times(vectors: Tensor, kernel: keras.Variable) -> Tensor:
            no_bias = ops.zeros(kernel.shape[1])
            product = kernels.linear(ops.cast(vectors, x.dtype), kernel.value, no_bias)
            return ops.cast(product, "float32")

        def step(state: TensorTuple, now: TensorTuple) -> TensorTuple:
            from_input, restarts = now
            output, memory = (ops.where(restarts, 0.0, part) for part in state)
            gates = ops.cast(from_input, "float32") + times(output, self.feedback)
            i, g, f, o = ops.split(gates, 4, axis=-1)  # input, candidate, forget and output
            # The 1 is the forget bias. The published weights assume it.
            memory = ops.sigmoid(f + 1) * memory + ops.sigmoid(i) * ops.tanh(g)
            memory = _clipped(memory, self.cell_clip)
            output = times(ops.sigmoid(o) * ops.tanh(memory), self.narrowing)
            return _clipped(output, self.output_clip), memory

        empty = _zeros(x, self.units), _zeros(x, self.cell_size)
        inputs = self.gates.call(x), edges(numbers)[self.backward][..., None]
        return ops.cast(unroll(step, empty, inputs, self.backward)[0], x.dtype)

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return bool(ops.convert_to_numpy(self.gates.bias.value).any())

    def compute_output_shape(self, x_shape: InputShape) -> InputShape:
        return (*x_shape[:-1], self.units)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return ops.clip(x, -limit, limit) if limit else x
