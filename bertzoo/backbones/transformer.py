"""The one transformer: embeddings, a stack of blocks, and a pooler."""

import functools
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.config import TransformerConfig
from bertzoo.backbones.recompute import recomputed
from bertzoo.backends import Tensor
from bertzoo.layers.attention import Pick
from bertzoo.layers.embeddings import columns
from bertzoo.layers.pooling import pool


@keras.saving.register_keras_serializable("bertzoo")
class Transformer(BackboneModel):
    """BERT and its relatives. See `BackboneModel` for its inputs and outputs.

    `blank` leaves the weights for a checkpoint. `embeddings` are another model's, to be shared.
    """

    config_class = TransformerConfig

    def __init__(
        self,
        config: TransformerConfig,
        blank: bool = False,
        embeddings: layers.Embeddings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        shared = {"stddev": 0.0 if blank else config.initializer_range, "dtype": self.dtype_policy}
        self.embeddings = embeddings or layers.Embeddings(
            vocab_size=config.vocab_size,
            hidden_size=config.embedding_width,
            max_positions=config.max_positions,
            first_position=config.first_position,
            num_segments=config.num_segments,
            dropout=config.dropout
            if config.embedding_dropout is None
            else config.embedding_dropout,
            norm_epsilon=config.norm_epsilon if config.embedding_norm else None,
            name="embeddings",
            **shared,
        )
        if config.widens_embeddings:
            self.widening = layers.Projection(config.hidden_size, name="widening", **shared)
        self.blocks = [
            layers.EncoderBlock(
                hidden_size=config.hidden_size,
                num_heads=config.num_heads,
                intermediate_size=config.intermediate_size,
                activation=config.activation,
                dropout=config.dropout,
                attention_dropout=config.attention_dropout,
                norm_epsilon=config.norm_epsilon,
                name=f"block_{index}",
                **shared,
            )
            for index in range(1 if config.shared_block else config.num_layers)
        ]
        if config.pooler:
            self.pooler = layers.Pooler(
                config.hidden_size, config.pooler_activation, dtype=self.dtype_policy, name="pooler"
            )
        self.build()

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        if not self.embeddings.built:
            self.embeddings.build((None, None))
        if self.config.widens_embeddings:
            self.widening.build((None, None, self.config.embedding_width))
        for block in self.blocks:
            block.build((None, None, self.config.hidden_size))
        if self.config.pooler:
            self.pooler.build((None, self.config.hidden_size))

    def call(
        self,
        inputs: dict[str, Tensor],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
        caches: list[layers.KeyValueCache] | None = None,
        pick: Pick | None = None,
    ) -> dict[str, Any]:
        """With `caches`, one a block, the inputs bring their own `attention_mask`.

        With `pick`, the last block finishes only the vectors that it takes, and they are the one
        output.
        """
        if training:
            self.check_trainable()
        self._check_keys(inputs, *["attention_mask"] * bool(caches))
        mask = inputs["attention_mask"] if caches else _attention_mask(inputs, self.config.causal)
        x = self.embeddings(
            inputs["token_ids"],
            inputs.get("segment_ids"),
            inputs.get("position_ids"),
            training=training,
        )
        x = self.widening(x) if self.config.widens_embeddings else x
        states, maps = [x], []
        for index in range(self.config.num_layers):
            block = self.blocks[index % len(self.blocks)]
            if attention_maps:
                maps.append(block.attention.maps(x, mask))
            cache = caches[index] if caches else None
            if pick and index == self.config.num_layers - 1:
                return {"sequence_output": block.call(x, mask, training, cache, pick)}
            if training and self.recompute:
                x = recomputed(block, x, mask)
            else:
                x = block.call(x, mask, training, cache)
            if hidden_states:
                states.append(x)

        outputs = {"sequence_output": x}
        if self.config.pooler:
            outputs["pooled_output"] = self.pooled(x, inputs)
        if hidden_states:
            outputs["hidden_states"] = states
        if attention_maps:
            outputs["attention_maps"] = maps
        return outputs

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return self.pooler(pool(x, inputs, "cls"))

    def summarize(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        # In a decoder only the last token has seen the whole text.
        pick = functools.partial(pool, inputs=inputs, mode="last" if self.config.causal else "cls")
        x = self(inputs, training=training, pick=pick)["sequence_output"]
        return x if self.config.causal else self.pooler(x)

    def projections(self) -> list[layers.Projection]:
        """Those of the blocks, where nearly all of the time goes."""
        return [each for block in self.blocks for each in block.projections()]

    def use_int8(self) -> None:
        for projection in self.projections():
            projection.int8 = True

    def activation_bytes(self, tokens: float, width: int) -> float:
        # For 32 rows of 512 tokens this gives BERT-base 20 GB, about what JAX takes on a CPU.
        config, tokens = self.config, tokens * self.trainable
        return (
            tokens * config.num_layers * (40 * config.hidden_size + 12 * config.num_heads * width)
        )

    def check_trainable(self, recompute: bool = False) -> None:
        if self.blocks[0].attention.qkv.int8:
            raise ValueError(
                'dtype="int8" is for inference only. To train, load with dtype="auto".'
            )

    @property
    def attention_shape(self) -> tuple[int, int]:
        return self.config.num_layers, self.config.num_heads

    def _has_moved(self) -> bool:
        # Not the embeddings', which ELECTRA's generator borrows.
        biases = (
            it for block in self.blocks for it in block.weights if it.name in ("beta", "bias")
        )
        return any(ops.convert_to_numpy(weight.value).any() for weight in biases)


def _attention_mask(inputs: dict[str, Tensor], causal: bool) -> Tensor:
    """Which keys each query may see. No query is left without one, so no softmax is undefined."""
    own_text = _own_text(inputs)
    if not causal:
        return own_text
    keys = columns(inputs["token_ids"])[None, None]
    queries = ops.swapaxes(keys, 2, 3)
    earlier = keys < queries if own_text is None else ops.logical_and(keys < queries, own_text)
    return ops.logical_or(earlier, ops.equal(keys, queries))


def _own_text(inputs: dict[str, Tensor]) -> Tensor:
    if "sequence_ids" in inputs:
        sequence_ids = inputs["sequence_ids"]
        return ops.equal(sequence_ids[:, None, :, None], sequence_ids[:, None, None, :])
    if "padding_mask" in inputs:
        real = ops.cast(inputs["padding_mask"], "bool")[:, None, None, :]
        return ops.logical_or(real, ops.logical_not(ops.any(real, axis=-1, keepdims=True)))
    return None
