"""Everything that differs between one transformer and another."""

from dataclasses import dataclass, fields
from typing import Any

from bertzoo.backends.kernels import ACTIVATIONS
from bertzoo.notices import check_choice
from bertzoo.text.inputs import check_count


@dataclass(frozen=True)
class TransformerConfig:
    """The defaults are BERT-base."""

    family: str = "bert"  # whose names its checkpoints use
    vocab_size: int = 30522
    num_layers: int = 12
    hidden_size: int = 768
    num_heads: int = 12
    intermediate_size: int = 3072
    embedding_size: int | None = None  # None: the same as `hidden_size`
    max_positions: int = 512
    first_position: int = 0  # RoBERTa's table of positions begins with unused rows
    num_segments: int = 2
    shared_block: bool = False  # whether all layers are one block, as in ALBERT
    causal: bool = False  # whether a token sees only those before it
    embedding_norm: bool = True
    activation: str = "gelu"
    dropout: float = 0.1
    attention_dropout: float = 0.1
    embedding_dropout: float | None = None  # None: the same as `dropout`
    classifier_dropout: float | None = None  # likewise
    norm_epsilon: float = 1e-12
    initializer_range: float = 0.02
    pooler: bool = True
    pooler_activation: str = "tanh"
    token_head_activation: str | None = None  # None: the same as `activation`
    sentence_task: str | None = "next"  # what pretraining asks of a pair: "next", "order" or None

    # Later models' changes to BERT
    pre_norm: bool = False  # whether norms come before the sublayers, and one after the last block
    gated: bool = False  # whether the feed-forward network is a gated linear unit
    use_bias: bool = True
    relative_bias: bool = False  # whether attention's scores get a learned bias for each distance
    rope_theta: float | None = None  # for rotary positions, which replace the learned ones
    local_attention: int | None = None  # how many neighbours a token sees in a local layer
    local_rope_theta: float | None = None
    global_every: int = 1  # the layers between are local
    pooler_input: str = "cls"  # or the "mean" of the tokens
    pooler_in_heads: bool = False  # whether it has a norm, and is under the heads on tokens too

    lora_rank: int | None = None  # of attention's adapters, which then train in place of the rest

    @property
    def embedding_width(self) -> int:
        """The width of a token's embedding."""
        return self.embedding_size or self.hidden_size

    @property
    def widens_embeddings(self) -> bool:
        """ALBERT projects them even if they are wide enough."""
        return self.embedding_width != self.hidden_size or self.shared_block

    @property
    def input_dropout(self) -> float:
        """The rate after the embeddings."""
        return self.dropout if self.embedding_dropout is None else self.embedding_dropout

    @property
    def head_dropout(self) -> float:
        """The rate before a task's head."""
        return self.dropout if self.classifier_dropout is None else self.classifier_dropout

    def __post_init__(self) -> None:
        check_sizes(self, may_be_zero=("num_segments", "first_position"))
        if self.hidden_size % self.num_heads:
            raise ValueError(
                f"hidden_size ({self.hidden_size}) must be a multiple of num_heads "
                f"({self.num_heads})."
            )
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("classifier_pooling", self.pooler_input, ("cls", "mean"))


def check_sizes(config: Any, may_be_zero: tuple[str, ...] = ()) -> None:
    """The counts and dropout rates of any backbone's config."""
    for field in fields(config):
        name, value = field.name, getattr(config, field.name)
        if field.type is int or (field.type == int | None and value is not None):
            check_count(name, value, least=int(name not in may_be_zero))
        if name.endswith("dropout") and value is not None and not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and under 1, not {value}.")
