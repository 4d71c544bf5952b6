"""The task with no head."""

from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BackboneModel
from bertzoo.backends import Tensor
from bertzoo.inference.inspection import hidden_states
from bertzoo.tasks.task import Task, register_task
from bertzoo.text.tokenizer import Tokenizer


@register_task
class Backbone(Task):
    """A backbone and its tokenizer: for `features`, `attention`, and models of your own."""

    task = "backbone"
    how_to_train = 'Load it with task="classification", or put model.backbone in your own model.'

    def __init__(self, backbone: BackboneModel, tokenizer: Tokenizer) -> None:
        super().__init__(backbone, tokenizer)
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        return self.backbone(inputs, training=training)

    def _predict(self, x: Any) -> dict[str, Any]:
        """The backbone's outputs as arrays, with zeros for padding."""
        sequences, config = self.sequences(x), self.backbone.config
        width = x["token_ids"].shape[1] if isinstance(x, dict) else sequences.lengths.max(initial=1)
        vectors = self.runner.per_token(
            hidden_states, sequences, config.hidden_size, of=self.backbone, layers=(-1,)
        )
        outputs = {"sequence_output": sequences.pad(vectors, width)}
        if config.pooler:
            real = sequences.pad(np.ones(len(vectors), np.int32), width)
            padded = keras.tree.map_structure(
                ops.convert_to_tensor,
                (outputs["sequence_output"], {"token_ids": real, "padding_mask": real}),
            )
            pooled = ops.cast(self.backbone.pooled(*padded), "float32")
            outputs["pooled_output"] = np.asarray(ops.convert_to_numpy(pooled))
        return outputs
