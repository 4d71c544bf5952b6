"""The decoder of a seq2seq model. Axes: S source and T target positions."""

from typing import Any, NamedTuple

import keras
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import TensorTuple
from bertzoo.baselines.alignment import LUONG_SCORES, BahdanauAttention, LuongAttention
from bertzoo.baselines.lstm import edges, unroll
from bertzoo.layers.base import InputShape
from bertzoo.layers.projection import Projection
from bertzoo.notices import check_choice

ATTENTIONS = (*LUONG_SCORES, "bahdanau", "none")


class Source(NamedTuple):
    """What a decoder may read of the source at one step."""

    memory: Tensor  # (B, S, H), the encoder's vectors
    keys: Tensor  # (B, S, H)
    visible: Tensor  # (B, 1, S)
    summary: Tensor  # (B, H), the encoder's last state in each direction


@keras.saving.register_keras_serializable("bertzoo")
class AttentionDecoder(keras.Layer):
    """An LSTM that starts from the encoder's summary, and attends to the source at each step.

    With "bahdanau", the query is its previous state, and the context goes into the LSTM. With
    Luong's scores the query is its new state, and the LSTM gets its own previous output. With
    "none", the summary is the context at every step, as in Cho et al. (2014).
    """

    def __init__(self, units: int, attention: str = "general", **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        check_choice("attention", attention, ATTENTIONS)
        self.units, self.form = units, attention
        self.bridge = Projection(units, units**-0.5, dtype="float32", name="bridge")
        self.cell = keras.layers.LSTMCell(units, dtype="float32", name="cell")
        self.blend = Projection(units, (2 * units) ** -0.5, dtype="float32", name="blend")
        if attention == "bahdanau":
            self.attention = BahdanauAttention(units, name="attention")
        elif attention != "none":
            self.attention = LuongAttention(units, attention, name="attention")

    def build(self, x_shape: InputShape) -> None:
        self.bridge.build(x_shape)
        self.cell.build((None, 2 * self.units))
        self.blend.build((None, 2 * self.units))
        if self.form != "none":
            self.attention.build(x_shape, x_shape)

    def call(
        self, x: Tensor, target_numbers: Tensor, memory: Tensor, source_numbers: Tensor
    ) -> Tensor:
        """The vector that predicts each next token, (B, T, H), given the true ones, `x`.

        A target belongs to the source that has its number in its row.
        """
        visible = ops.equal(target_numbers[:, :, None], source_numbers[:, None])
        summaries, keys = self.summaries(memory, source_numbers, visible), self.keys(memory)

        def step(state: TensorTuple, now: TensorTuple) -> TensorTuple:
            vector, restarts, own, summary, *fresh = now
            state = tuple(ops.where(restarts, *both) for both in zip(fresh, state, strict=True))
            return self.step(vector, state, Source(memory, keys, own[:, None], summary))[0]

        fresh = self.first_state(summaries)
        inputs = (x, edges(target_numbers)[0][..., None], visible, summaries, *fresh)
        return unroll(step, tuple(part[:, 0] for part in fresh), inputs)[0]

    def step(self, x: Tensor, state: TensorTuple, source: Source) -> tuple[TensorTuple, Tensor]:
        """Read one token, (B, H). Returns (output, hidden, cell) and the weights, (B, S)."""
        output, hidden, cell = state
        asks_first = self.form not in LUONG_SCORES
        if asks_first:
            context, weights = self._ask(hidden, source)
        fed = ops.concatenate([x, context if asks_first else output], axis=-1)
        hidden, cell = self.cell.call(fed, (hidden, cell))[1]
        if not asks_first:
            context, weights = self._ask(hidden, source)
        output = ops.tanh(self.blend.call(ops.concatenate([hidden, context], axis=-1)))
        return (output, hidden, cell), weights

    def summaries(self, memory: Tensor, numbers: Tensor, visible: Tensor) -> Tensor:
        """(B, T, H): the forward half of the source's last vector, and the rest of its first."""
        is_first, is_last = (ops.cast(edge, "float32")[..., None] for edge in edges(numbers))
        forward, backward = ops.split(memory, 2, axis=-1)
        ends = ops.concatenate([forward * is_last, backward * is_first], axis=-1)
        return ops.matmul(ops.cast(visible, "float32"), ends)

    def first_state(self, summary: Tensor) -> TensorTuple:
        """The (output, hidden, cell) that a translation starts from."""
        hidden = ops.tanh(self.bridge.call(summary))
        return ops.zeros_like(hidden), hidden, ops.zeros_like(hidden)

    def keys(self, memory: Tensor) -> Tensor:
        """The source's side of the scores, which is the same at every step."""
        return memory if self.form == "none" else self.attention.keys(memory)

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return bool(ops.convert_to_numpy(self.blend.bias.value).any())

    def _ask(self, hidden: Tensor, source: Source) -> tuple[Tensor, Tensor]:
        if self.form == "none":
            return source.summary, ops.zeros_like(source.visible[:, 0], "float32")
        # Unscaled, the first updates of W would saturate the softmax for good.
        query = hidden / self.units**0.5 if self.form == "general" else hidden
        answer = self.attention.call(query[:, None], source.memory, source.visible, source.keys)
        return answer[0][:, 0], answer[1][:, 0]
