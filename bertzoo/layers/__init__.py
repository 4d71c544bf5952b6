"""The building blocks of a transformer: tensors in, tensors out, on any backend.

Axes in docstrings: B rows of a batch, L positions in a row, H hidden size, N attention heads,
D width of a head, V vocabulary size.
"""

from bertzoo.layers.attention import SelfAttention
from bertzoo.layers.block import EncoderBlock, FeedForward
from bertzoo.layers.cache import KeyValueCache
from bertzoo.layers.embeddings import Embeddings
from bertzoo.layers.heads import (
    Classifier,
    MaskedTokenHead,
    NextSentenceHead,
    Pooler,
    ReplacedTokenHead,
    VectorHead,
)
from bertzoo.layers.mix import LayerMix
from bertzoo.layers.norm import Norm
from bertzoo.layers.projection import Projection

__all__ = [
    "Classifier",
    "Embeddings",
    "EncoderBlock",
    "FeedForward",
    "KeyValueCache",
    "LayerMix",
    "MaskedTokenHead",
    "NextSentenceHead",
    "Norm",
    "Pooler",
    "Projection",
    "ReplacedTokenHead",
    "SelfAttention",
    "VectorHead",
]
