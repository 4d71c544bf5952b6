"""The building blocks of the models: tensors in, tensors out, on any backend.

Axes in docstrings: B rows of a batch, L positions in a row, H hidden size, N attention heads,
D width of a head, V vocabulary size.
"""

from typing import Any

from bertzoo import startup
from bertzoo.layers.attention import SelfAttention
from bertzoo.layers.attention_pattern import AttentionPattern
from bertzoo.layers.block import EncoderBlock, FeedForward
from bertzoo.layers.embeddings import Embeddings
from bertzoo.layers.heads import (
    Classifier,
    LayerMix,
    MaskedTokenHead,
    NextSentenceHead,
    NormalizedPooler,
    Pooler,
    ReplacedTokenHead,
    VectorHead,
)
from bertzoo.layers.norm import Norm
from bertzoo.layers.positions import RelativePositionBias
from bertzoo.layers.pre_norm_block import PreNormBlock
from bertzoo.layers.projection import Projection

__all__ = [
    "AttentionPattern",
    "Classifier",
    "Embeddings",
    "EncoderBlock",
    "FeedForward",
    "LayerMix",
    "MaskedTokenHead",
    "NextSentenceHead",
    "Norm",
    "NormalizedPooler",
    "Pooler",
    "PreNormBlock",
    "Projection",
    "RelativePositionBias",
    "ReplacedTokenHead",
    "SelfAttention",
    "VectorHead",
]


def __getattr__(name: str) -> Any:
    """The baselines' layers are building blocks too. They are imported when one is asked for."""
    if name not in startup.BASELINE_LAYERS.split():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return startup.saved_class(name)
