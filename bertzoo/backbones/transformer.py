"""The one transformer. `encode` is its forward pass, and a task adds a head.

token ids (B, L) → embeddings (B, L, H) → blocks (B, L, H) → pooler on [CLS] (B, H)
"""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any

import keras
from keras import ops

from bertzoo import layers
from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.config import TransformerConfig
from bertzoo.backbones.gradient_checkpointing import checkpointed
from bertzoo.backends import Tensor
from bertzoo.layers.base import direct_calls
from bertzoo.layers.block import Keep
from bertzoo.layers.embeddings import row_positions
from bertzoo.layers.pooling import pool
from bertzoo.layers.positions import rotation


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
        self.attention_shape = config.num_layers, config.num_heads
        stddev = 0.0 if blank else config.initializer_range
        common = {"stddev": stddev, "use_bias": config.use_bias, "dtype": self.dtype_policy}
        self.embeddings = embeddings or layers.Embeddings(
            vocab_size=config.vocab_size,
            hidden_size=config.embedding_width,
            max_positions=config.max_positions,
            first_position=config.first_position,
            learned_positions=not config.rope_theta,
            num_segments=config.num_segments,
            dropout=config.input_dropout,
            norm_epsilon=config.norm_epsilon if config.embedding_norm else None,
            name="embeddings",
            **common,
        )
        if config.widens_embeddings:
            self.widening = layers.Projection(config.hidden_size, name="widening", **common)
        count = 1 if config.shared_block else config.num_layers
        self.blocks = [_block(config, index, common) for index in range(count)]
        if config.pre_norm:
            self.final_norm = layers.Norm(
                config.norm_epsilon, config.use_bias, dtype=self.dtype_policy, name="final_norm"
            )
        if config.relative_bias:
            self.position_bias = layers.RelativePositionBias(
                config.num_heads, stddev, name="position_bias"
            )
        if config.pooler:
            self.pooler = _pooler(config, dtype=self.dtype_policy, name="pooler")
        for attention in (block.attention for block in self.blocks):
            attention.qkv.lora_rank = attention.out.lora_rank = config.lora_rank
        self.build()
        if config.lora_rank:
            for part in (each for each in self.layers if each.name != "pooler"):
                for weight in part.weights:
                    weight.trainable = weight.name in ("a", "b")

    def build(self, input_shape: Any = None) -> None:
        if self.built:
            return
        if not self.embeddings.built:
            self.embeddings.build((None, None))
        if self.config.widens_embeddings:
            self.widening.build((None, None, self.config.embedding_width))
        for block in self.blocks:
            block.build((None, None, self.config.hidden_size))
        if self.config.pre_norm:
            self.final_norm.build((None, None, self.config.hidden_size))
        if self.config.relative_bias:
            self.position_bias.build((None, None))
        if self.config.pooler:
            self.pooler.build((None, self.config.hidden_size))

    def encode(
        self, inputs: dict[str, Tensor], training: bool, *, states: Any = None, patterns: Any = None
    ) -> Tensor:
        """The forward pass: ids (B, L) to vectors (B, L, H). `states` gets each block's input."""
        patterns = self.attention_patterns(inputs) if patterns is None else patterns
        return self._finish(self._run_blocks(inputs, patterns, training, states))

    @direct_calls()
    def _run_blocks(
        self, inputs: dict[str, Tensor], patterns: list[Any], training: bool, states: Any = None
    ) -> Tensor:
        if training:
            self.check_trainable()
        ids = inputs["token_ids"], inputs.get("segment_ids"), inputs.get("position_ids")
        x = self.embeddings(*ids, training=training)
        if self.config.widens_embeddings:
            x = self.widening(x)
        for block, pattern in zip(itertools.cycle(self.blocks), patterns):  # ALBERT repeats one
            if states is not None:
                states.append(x)
            if training and self.recompute:
                x = checkpointed(block, x, pattern)
            else:
                x = block(x, pattern, training)
        return x

    def _finish(self, x: Tensor) -> Tensor:
        return self.final_norm.call(x) if self.config.pre_norm else x

    def attention_patterns(self, inputs: dict[str, Tensor]) -> list[layers.AttentionPattern]:
        """For each layer, which tokens attend to which."""
        self._check_keys(inputs)
        config, positions = self.config, inputs.get("position_ids")
        slots = inputs.get("first_tokens", inputs.get("first_positions"))
        pattern = layers.AttentionPattern(
            sequence_ids=inputs.get("sequence_ids"),
            most_texts=math.prod(ops.shape(slots)) if slots is not None else None,
            padding_mask=inputs.get("padding_mask"),
            positions=row_positions(inputs["token_ids"]) if positions is None else positions,
            causal=config.causal,
            bias=self.position_bias.call(inputs["token_ids"]) if config.relative_bias else None,
        )
        if not config.rope_theta:
            return [pattern] * config.num_layers
        turn = functools.partial(
            rotation, pattern.positions, config.hidden_size // config.num_heads
        )
        window, theta = config.local_attention // 2, config.local_rope_theta or config.rope_theta
        local = replace(pattern, rotation=turn(theta), window=window)
        pattern = replace(pattern, rotation=turn(config.rope_theta))
        return [local if at % config.global_every else pattern for at in range(config.num_layers)]

    def encode_only(self, keep: Keep, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """`keep(encode(...))`, but faster: the last block finishes only the kept tokens."""
        *earlier, last = self.attention_patterns(inputs)
        x = self._run_blocks(inputs, earlier, training)
        return self._finish(self.blocks[-1].call_only(keep, x, last, training))

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        x = ops.cast(x, "float32") if self.config.pooler_input == "mean" else x
        return self.pooler(pool(x, inputs, self.config.pooler_input))

    def summarize(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """One vector for each text, without computing those of all its tokens."""
        if self.config.causal:  # only the last token has seen the whole text
            return self.encode_only(lambda x: pool(x, inputs, "last"), inputs, training)
        if self.config.pooler_input == "mean":
            return super().summarize(inputs, training)
        return self.pooler(self.encode_only(lambda x: pool(x, inputs, "cls"), inputs, training))

    def token_vectors(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        x = self.encode(inputs, training)
        return self.pooler(x) if self.config.pooler_in_heads else x

    def attention_maps(self, inputs: dict[str, Tensor], states: list[Tensor]) -> list[Tensor]:
        steps = zip(itertools.cycle(self.blocks), states, self.attention_patterns(inputs))
        return [block.attention_maps(x, pattern) for block, x, pattern in steps]

    def projections(self) -> list[layers.Projection]:
        parts = ((block.attention, block.feed_forward) for block in self.blocks)
        return [each for a, f in parts for each in (a.qkv, a.out, f.up, f.down)]

    def activation_bytes(self, tokens: float, width: int) -> float:
        # A rough fit. For 32 rows of 512 tokens BERT-base gets 20 GB, as JAX takes on a CPU.
        config = self.config
        per_token = config.num_layers * (40 * config.hidden_size + 12 * config.num_heads * width)
        return tokens * per_token if self.trainable else 0

    def _looks_trained(self) -> bool:
        # Biases start at 0, and norms at 1. The embeddings say nothing: ELECTRA shares them.
        vectors = (each for block in self.blocks for each in block.weights if each.ndim == 1)
        return any((ops.convert_to_numpy(it.value) != (it.name == "gamma")).any() for it in vectors)


def _block(config: TransformerConfig, index: int, options: dict[str, Any]) -> layers.EncoderBlock:
    if config.pre_norm:
        options = options | {"first_norm": index > 0 or not config.embedding_norm}
    return (layers.PreNormBlock if config.pre_norm else layers.EncoderBlock)(
        hidden_size=config.hidden_size,
        num_heads=config.num_heads,
        intermediate_size=config.intermediate_size,
        activation=config.activation,
        gated=config.gated,
        dropout=config.dropout,
        attention_dropout=config.attention_dropout,
        norm_epsilon=config.norm_epsilon,
        name=f"block_{index}",
        **options,
    )


def _pooler(config: TransformerConfig, **options: Any) -> keras.Layer:
    sizes = config.hidden_size, config.pooler_activation
    if config.pooler_in_heads:
        return layers.NormalizedPooler(*sizes, config.norm_epsilon, **options)
    return layers.Pooler(*sizes, **options)
