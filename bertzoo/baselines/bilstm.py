"""The encoder before the transformer: an LSTM in each direction, and attention to sum them up."""

import math
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.base import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.baselines.alignment import AttentionPooling
from bertzoo.baselines.config import BiLstmConfig
from bertzoo.baselines.elmo import Elmo
from bertzoo.baselines.lstm import Lstm, text_numbers
from bertzoo.baselines.vocabularies import train_like
from bertzoo.baselines.word_layers import TokenTable
from bertzoo.layers.pooling import pool


@keras.saving.register_keras_serializable("bertzoo")
class BiLstm(BackboneModel):
    """Word vectors or an ELMo that it is given stay as they are: the feature-based approach."""

    config_class = BiLstmConfig
    pools_by_attention = True
    column_cost = 16
    train_tokenizer = train_like

    def __init__(self, config: BiLstmConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        width, dtype = config.hidden_size, self.dtype_policy
        self.given_size = config.elmo.hidden_size if config.elmo else config.vector_size
        self.learns_words = not self.given_size
        self.seeds = keras.random.SeedGenerator()
        if config.elmo:
            self.elmo = Elmo(config.elmo, dtype=dtype, name="elmo")
            self.elmo.trainable, self.tokenizer_class = False, Elmo.tokenizer_class
            self.mix = layers.LayerMix(config.elmo.num_layers + 1, dtype="float32", name="mix")
        else:
            sizes = (self.given_size, 0.0) if self.given_size else (width, width**-0.5)
            self.tokens = TokenTable(
                config.vocab_size, *sizes, trainable=self.learns_words, name="tokens"
            )
        if self.given_size:
            stddev = self.given_size**-0.5
            self.widening = layers.Projection(width, stddev, dtype="float32", name="widening")
        self.forward_layers, self.backward_layers = (
            [
                Lstm(width // 2, way == "backward", name=f"{way}_{index}")
                for index in range(config.num_layers)
            ]
            for way in ("forward", "backward")
        )
        if config.pooler:
            self.pooler, self.attention_shape = AttentionPooling(name="pooler"), (1, 1)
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

    def encode(self, inputs: dict[str, Tensor], training: bool, *, states: Any = None) -> Tensor:
        self._check_keys(inputs)
        numbers, x = text_numbers(inputs), self.embed(inputs)
        for pair in zip(self.forward_layers, self.backward_layers, strict=True):
            if states is not None:
                states.append(ops.cast(x, self.compute_dtype))
            x = kernels.dropout(x, self.config.dropout * training, self.seeds)
            x = ops.concatenate([lstm(x, numbers) for lstm in pair], axis=-1)
        return ops.cast(x, self.compute_dtype)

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

    def attention_maps(self, inputs: dict[str, Tensor], states: list[Tensor]) -> list[Tensor]:
        has_pooler = self.config.pooler
        return [self.pooler(states[-1], text_numbers(inputs))[:, None]] if has_pooler else []

    def _looks_trained(self) -> bool:
        return any(layer.trained for layer in (*self.forward_layers, *self.backward_layers))
