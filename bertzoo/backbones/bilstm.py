"""The encoder before the transformer: an LSTM in each direction, and attention to sum them up."""

import math
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.elmo import Elmo
from bertzoo.backbones.recurrent_config import BiLstmConfig
from bertzoo.backends import Tensor, backend
from bertzoo.layers.pooling import pool
from bertzoo.layers.recurrent import text_numbers


@keras.saving.register_keras_serializable("bertzoo")
class BiLstm(BackboneModel):
    """Word vectors or an ELMo that it is given stay as they are: the feature-based approach."""

    config_class = BiLstmConfig
    column_cost = 16

    def __init__(self, config: BiLstmConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        width, dtype = config.hidden_size, self.dtype_policy
        self.given_size = config.elmo.hidden_size if config.elmo else config.vector_size
        self.learns_words, self.reads_characters = not self.given_size, bool(config.elmo)
        self.seeds = keras.random.SeedGenerator()
        if config.elmo:
            self.elmo = Elmo(config.elmo, dtype=dtype, name="elmo")
            self.elmo.trainable = False
            self.mix = layers.LayerMix(config.elmo.num_layers + 1, dtype="float32", name="mix")
        else:
            sizes = (self.given_size, 0.0) if self.given_size else (width, width**-0.5)
            self.tokens = layers.TokenTable(
                config.vocab_size, *sizes, trainable=self.learns_words, name="tokens"
            )
        if self.given_size:
            stddev = self.given_size**-0.5
            self.widening = layers.Projection(width, stddev, dtype="float32", name="widening")
        self.forward_layers, self.backward_layers = (
            [
                layers.Lstm(width // 2, way == "backward", name=f"{way}_{index}")
                for index in range(config.num_layers)
            ]
            for way in ("forward", "backward")
        )
        if config.pooler:
            self.pooler = layers.AttentionPooling(name="pooler")
        self.build()

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        (self.mix if self.config.elmo else self.tokens).build((None, None))
        if self.given_size:
            self.widening.build((None, self.given_size))
        for layer in self.layers:
            if not layer.built:
                layer.build((None, None, self.config.hidden_size))

    def call(
        self,
        inputs: dict[str, Tensor],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
    ) -> dict[str, Any]:
        self._check_keys(inputs)
        numbers, states = text_numbers(inputs), [self.embed(inputs)]
        for pair in zip(self.forward_layers, self.backward_layers, strict=True):
            x = backend().dropout(states[-1], self.config.dropout * training, self.seeds)
            states.append(ops.concatenate([lstm(x, numbers) for lstm in pair], axis=-1))

        outputs = {"sequence_output": states[-1]}
        if self.config.pooler:
            outputs["pooled_output"] = self.pooled(states[-1], inputs)
        if hidden_states:
            outputs["hidden_states"] = states
        if attention_maps:
            count = self.attention_shape[0]
            outputs["attention_maps"] = [
                self.pooler(states[-1], numbers)[:, None] for _ in range(count)
            ]
        return keras.tree.map_structure(lambda each: ops.cast(each, self.compute_dtype), outputs)

    def embed(self, inputs: dict[str, Tensor]) -> Tensor:
        """(B, L, H) in float32, before the LSTMs."""
        if self.config.elmo:
            states = self.elmo(inputs, training=False, hidden_states=True)["hidden_states"]
            return self.widening(self.mix(states))
        x = self.tokens(inputs["token_ids"])
        # Its own table is kept small, as it must be to score a translation's next token too.
        return self.widening(x) if self.given_size else x * math.sqrt(self.config.hidden_size)

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        x = ops.cast(x, "float32")
        return pool(ops.matmul(self.pooler(x, text_numbers(inputs)), x), inputs, "cls")

    @property
    def attention_shape(self) -> tuple[int, int]:
        return int(self.config.pooler), 1

    def _has_moved(self) -> bool:
        return any(layer.trained for layer in (*self.forward_layers, *self.backward_layers))
