"""The one transformer. `encode` is its forward pass, and a task adds a head.

token ids (B, L) → embeddings (B, L, H) → blocks (B, L, H) → pooler on [CLS] (B, H)
"""

import itertools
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
        common = {"stddev": 0.0 if blank else config.initializer_range, "dtype": self.dtype_policy}
        self.embeddings = embeddings or layers.Embeddings(
            vocab_size=config.vocab_size,
            hidden_size=config.embedding_width,
            max_positions=config.max_positions,
            first_position=config.first_position,
            num_segments=config.num_segments,
            dropout=config.input_dropout,
            norm_epsilon=config.norm_epsilon if config.embedding_norm else None,
            name="embeddings",
            **common,
        )
        if config.widens_embeddings:
            self.widening = layers.Projection(config.hidden_size, name="widening", **common)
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
                **common,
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

    @direct_calls()
    def encode(
        self, inputs: dict[str, Tensor], training: bool, *, states: Any = None, patterns: Any = None
    ) -> Tensor:
        """The forward pass: ids (B, L) to vectors (B, L, H). `states` gets each block's input."""
        patterns = self.attention_patterns(inputs) if patterns is None else patterns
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

    def attention_patterns(self, inputs: dict[str, Tensor]) -> list[layers.AttentionPattern]:
        """For each layer, which tokens attend to which."""
        self._check_keys(inputs)
        positions = inputs.get("position_ids")
        pattern = layers.AttentionPattern(
            sequence_ids=inputs.get("sequence_ids"),
            padding_mask=inputs.get("padding_mask"),
            positions=row_positions(inputs["token_ids"]) if positions is None else positions,
            causal=self.config.causal,
        )
        return [pattern] * self.config.num_layers

    def encode_only(self, keep: Keep, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """`keep(encode(...))`, but faster: the last block finishes only the kept tokens."""
        *earlier, last = self.attention_patterns(inputs)
        x = self.encode(inputs, training, patterns=earlier)
        return self.blocks[-1].call_only(keep, x, last, training)

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return self.pooler(pool(x, inputs, "cls"))

    def summarize(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """One vector for each text, without computing those of all its tokens."""
        if self.config.causal:  # only the last token has seen the whole text
            return self.encode_only(lambda x: pool(x, inputs, "last"), inputs, training)
        return self.pooler(self.encode_only(lambda x: pool(x, inputs, "cls"), inputs, training))

    def attention_maps(self, inputs: dict[str, Tensor], states: list[Tensor]) -> list[Tensor]:
        steps = zip(itertools.cycle(self.blocks), states, self.attention_patterns(inputs))
        return [block.attention.maps(x, pattern) for block, x, pattern in steps]

    def projections(self) -> list[layers.Projection]:
        parts = ((block.attention, block.feed_forward) for block in self.blocks)
        return [each for a, f in parts for each in (a.qkv, a.out, f.up, f.down)]

    def activation_bytes(self, tokens: float, width: int) -> float:
        # A rough fit. For 32 rows of 512 tokens BERT-base gets 20 GB, as JAX takes on a CPU.
        config = self.config
        per_token = config.num_layers * (40 * config.hidden_size + 12 * config.num_heads * width)
        return tokens * per_token if self.trainable else 0

    def _looks_trained(self) -> bool:
        # The blocks' biases start at zero. The embeddings say nothing: ELECTRA shares them.
        biases = (w for block in self.blocks for w in block.weights if w.name in ("beta", "bias"))
        return any(ops.convert_to_numpy(bias.value).any() for bias in biases)
