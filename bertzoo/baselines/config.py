"""The sizes of the recurrent backbones."""

from dataclasses import dataclass
from typing import ClassVar

from bertzoo.backbones.config import check_sizes
from bertzoo.baselines.characters import WORD_LENGTH
from bertzoo.text.inputs import check_count


@dataclass(frozen=True)
class RecurrentConfig:
    """What both have. Their hidden vectors are the two directions' outputs, side by side."""

    family: ClassVar[str]
    causal: ClassVar[bool] = False
    num_segments: ClassVar[int] = 0
    max_positions: ClassVar[int] = (
        4096  # an LSTM has no limit, but a row's masks grow as its square
    )

    vocab_size: int = 10_000  # the most that the first `fit` learns
    num_layers: int = 1
    hidden_size: int = 256
    dropout: float = 0.3

    @property
    def head_dropout(self) -> float:
        """The rate before a task's head."""
        return self.dropout

    def __post_init__(self) -> None:
        check_sizes(self, may_be_zero=("num_highways",))
        if self.hidden_size % 2:
            raise ValueError(f"hidden_size, {self.hidden_size}, is for two directions: not odd.")


@dataclass(frozen=True)
class ElmoConfig(RecurrentConfig):
    """The defaults are the smallest of the published models."""

    family: ClassVar[str] = "elmo"
    pooler: ClassVar[bool] = False

    num_layers: int = 2
    dropout: float = 0.1
    cell_size: int = 1024
    cell_clip: float | None = 3.0
    output_clip: float | None = 3.0
    skip_connections: bool = True
    character_size: int = 16
    # The width, in characters, and the count of each kind of filter.
    filters: tuple[tuple[int, int], ...] = (
        *((1, 32), (2, 32), (3, 64), (4, 128)),
        *((5, 256), (6, 512), (7, 1024)),
    )
    num_highways: int = 1
    activation: str = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "filters", tuple(map(tuple, self.filters)))  # JSON has lists
        for width, count in self.filters or [(1, 0)]:
            check_count("filters", min(width, count))
            if width > WORD_LENGTH:
                raise ValueError(f"A filter of {width} is wider than a word, {WORD_LENGTH}.")
        if self.activation not in ("relu", "tanh"):
            raise ValueError(f"ELMo's activation is relu or tanh, not {self.activation!r}.")


@dataclass(frozen=True)
class BiLstmConfig(RecurrentConfig):
    """It learns its own token vectors, unless it has fixed ones of `vector_size` or an `elmo`."""

    family: ClassVar[str] = "bilstm"

    pooler: bool = True
    vector_size: int | None = None
    elmo: ElmoConfig | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.elmo, dict):  # as JSON has it
            object.__setattr__(self, "elmo", ElmoConfig(**self.elmo))
