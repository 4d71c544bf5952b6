"""ELMo: two language models, one reading each way, over words that are read by their characters."""

from typing import Any

import keras
from keras import ops

from bertzoo.backbones.base import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.baselines.characters import CHARACTERS_KEY, CharacterTokenizer
from bertzoo.baselines.config import ElmoConfig
from bertzoo.baselines.lstm import ProjectedLstm, text_numbers
from bertzoo.baselines.vocabularies import train_like
from bertzoo.baselines.word_layers import CharacterCnn
from bertzoo.layers.pooling import pool


@keras.saving.register_keras_serializable("bertzoo")
class Elmo(BackboneModel):
    """It also takes `character_ids`, (B, L, 50), and of `token_ids` reads only the shape.

    Unlike in a BiLSTM, the directions never meet, or each could see the word that it predicts.
    """

    config_class = ElmoConfig
    tokenizer_class = CharacterTokenizer
    train_tokenizer = train_like
    column_cost = 16

    def __init__(self, config: ElmoConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        units, dtype = config.hidden_size // 2, self.dtype_policy
        self.seeds = keras.random.SeedGenerator()
        self.words = CharacterCnn(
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
                ProjectedLstm(*sizes, way == "backward", dtype=dtype, name=f"{way}_{index}")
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

    def encode(self, inputs: dict[str, Tensor], training: bool, *, states: Any = None) -> Tensor:
        self._check_keys(inputs)
        words, numbers = self.words(inputs[CHARACTERS_KEY]), text_numbers(inputs)

        def read(stack: list[ProjectedLstm]) -> list[Tensor]:
            outputs = [words]
            for index, lstm in enumerate(stack):
                x = kernels.dropout(outputs[-1], self.config.dropout * training, self.seeds)
                skips = index and self.config.skip_connections
                outputs.append(lstm(x, numbers) + outputs[-1] if skips else lstm(x, numbers))
            return outputs

        both = zip(read(self.forward_layers), read(self.backward_layers), strict=True)
        *earlier, last = (ops.concatenate(halves, axis=-1) for halves in both)
        if states is not None:
            states += earlier
        return last

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return pool(ops.cast(x, "float32"), inputs, "mean")

    def _looks_trained(self) -> bool:
        return any(layer.trained for layer in (*self.forward_layers, *self.backward_layers))
