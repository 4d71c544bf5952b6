"""ELMo: two language models, one reading each way, over words that are read by their characters."""

from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.recurrent_config import ElmoConfig
from bertzoo.backends import Tensor, backend
from bertzoo.layers.pooling import pool
from bertzoo.layers.recurrent import text_numbers
from bertzoo.text.sequences import CHARACTERS_KEY


@keras.saving.register_keras_serializable("bertzoo")
class Elmo(BackboneModel):
    """It also takes `character_ids`, (B, L, 50), and of `token_ids` reads only the shape.

    Unlike in a BiLSTM, the directions never meet, or each could see the word that it predicts.
    """

    config_class = ElmoConfig
    reads_characters = True
    column_cost = 16

    def __init__(self, config: ElmoConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        units, dtype = config.hidden_size // 2, self.dtype_policy
        self.seeds = keras.random.SeedGenerator()
        self.words = layers.CharacterCnn(
            units,
            config.filters,
            config.character_size,
            config.num_highways,
            config.activation,
            dtype=dtype,
            name="words",
        )
        sizes = (units, config.cell_size, config.cell_clip, config.output_clip)
        self.forward_layers, self.backward_layers = (
            [
                layers.ProjectedLstm(*sizes, way == "backward", dtype=dtype, name=f"{way}_{index}")
                for index in range(config.num_layers)
            ]
            for way in ("forward", "backward")
        )
        self.build()

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self.words.build((None, None, None))
            for lstm in (*self.forward_layers, *self.backward_layers):
                lstm.build((None, None, self.config.hidden_size // 2))

    def call(
        self,
        inputs: dict[str, Tensor],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
    ) -> dict[str, Any]:
        self._check_keys(inputs)
        words, numbers = self.words(inputs[CHARACTERS_KEY]), text_numbers(inputs)

        def read(stack: list[layers.ProjectedLstm]) -> list[Tensor]:
            states = [words]
            for index, lstm in enumerate(stack):
                x = backend().dropout(states[-1], self.config.dropout * training, self.seeds)
                skips = index and self.config.skip_connections
                states.append(lstm(x, numbers) + states[-1] if skips else lstm(x, numbers))
            return states

        both = zip(read(self.forward_layers), read(self.backward_layers), strict=True)
        states = [ops.concatenate(halves, axis=-1) for halves in both]
        outputs = {"sequence_output": states[-1]}
        if hidden_states:
            outputs["hidden_states"] = states
        if attention_maps:
            outputs["attention_maps"] = []
        return outputs

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return pool(ops.cast(x, "float32"), inputs, "mean")

    @property
    def attention_shape(self) -> tuple[int, int]:
        return 0, 0

    def _has_moved(self) -> bool:
        return any(layer.trained for layer in (*self.forward_layers, *self.backward_layers))
