"""The one transformer: embeddings, a stack of blocks, and a pooler."""

import dataclasses
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.config import TransformerConfig
from bertzoo.backbones.recompute import recomputed
from bertzoo.backbones.saving import AtomicallySaved
from bertzoo.backends import Tensor
from bertzoo.layers.attention import Pick
from bertzoo.layers.embeddings import columns
from bertzoo.layers.pooling import pool
from bertzoo.storage import FORMAT_VERSION, check_format_version
from bertzoo.text.sequences import PADDED_KEYS

_PACKED_KEYS = ("position_ids", "sequence_ids", "first_tokens")


@keras.saving.register_keras_serializable("bertzoo")
class Transformer(AtomicallySaved):
    """Token ids to one vector a token.

    It takes a dict of `token_ids` and, if wanted, `segment_ids` and `padding_mask`, each (B, L),
    or the packed arrays of `bertzoo.text.packing`. `blank` leaves the weights for a checkpoint.
    `embeddings` are another model's, to be shared.
    """

    def __init__(
        self,
        config: TransformerConfig,
        blank: bool = False,
        embeddings: layers.Embeddings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.recompute = False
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
        """Returns `sequence_output` (B, L, H) and, with a pooler, `pooled_output` (B, H).

        On request also `hidden_states`, a list that starts with the embeddings, and
        `attention_maps`, a list of one (B, N, L, L) a block. With `caches`, one a block, the
        inputs bring their own `attention_mask`. With `pick`, the last block finishes only the
        vectors that it takes, and they are the one output.
        """
        if training:
            self.check_trainable()
        _check_keys(inputs, *["attention_mask"] * bool(caches))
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
            outputs["pooled_output"] = self.pooler(pool(x, inputs, "cls"))
        if hidden_states:
            outputs["hidden_states"] = states
        if attention_maps:
            outputs["attention_maps"] = maps
        return outputs

    def compute_output_spec(
        self,
        inputs: dict[str, Any],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
    ) -> dict[str, Any]:
        _check_keys(inputs)
        config, (rows, length) = self.config, inputs["token_ids"].shape

        def vectors(*shape: int | None) -> keras.KerasTensor:
            return keras.KerasTensor((*shape, config.hidden_size), self.compute_dtype)

        outputs = {"sequence_output": vectors(rows, length)}
        if config.pooler:
            slots = inputs["first_tokens"].shape if "first_tokens" in inputs else (rows,)
            outputs["pooled_output"] = vectors(*slots)
        if hidden_states:
            outputs["hidden_states"] = [vectors(rows, length) for _ in range(config.num_layers + 1)]
        if attention_maps:
            shape = (rows, config.num_heads, length, length)
            outputs["attention_maps"] = [keras.KerasTensor(shape) for _ in range(config.num_layers)]
        return outputs

    def projections(self) -> list[layers.Projection]:
        """Those of the blocks, where nearly all of the time goes."""
        return [each for block in self.blocks for each in block.projections()]

    def use_int8(self) -> None:
        for projection in self.projections():
            projection.int8 = True

    def check_trainable(self) -> None:
        if self.blocks[0].attention.qkv.int8:
            raise ValueError(
                'dtype="int8" is for inference only. To train, load with dtype="auto".'
            )

    @property
    def input(self) -> dict[str, keras.KerasTensor]:
        """New inputs for padded arrays. keras-nlp's tasks build on these."""
        return {name: keras.Input((None,), dtype="int32", name=name) for name in PADDED_KEYS}

    @property
    def trained(self) -> bool:
        """False for freshly initialised weights, whose biases are still zero."""
        return bool(ops.convert_to_numpy(self.blocks[0].attention_norm.beta.value).any())

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "name": self.name,
            "trainable": self.trainable,
            "frozen": [layer.name for layer in self.layers if not layer.trainable],
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Transformer":
        check_format_version(config["format_version"])
        model = cls(
            TransformerConfig(**config["config"]), name=config["name"], dtype=config["dtype"]
        )
        model.trainable = config["trainable"]
        for name in config["frozen"]:
            model.get_layer(name).trainable = False
        return model


def _check_keys(inputs: Any, *more: str) -> None:
    given = list(inputs) if isinstance(inputs, dict) else type(inputs).__name__
    if "token_ids" not in given or not set(given) <= {*PADDED_KEYS, *_PACKED_KEYS, *more}:
        raise ValueError(
            f"The backbone takes a dict of {', '.join(PADDED_KEYS)}, as `tokenizer.pad` "
            f"returns, not {given}."
        )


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
