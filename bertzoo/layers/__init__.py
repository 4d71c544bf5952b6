"""The building blocks of the models: tensors in, tensors out, on any backend.

Axes in docstrings: B rows of a batch, L positions in a row, H hidden size, N attention heads,
D width of a head, V vocabulary size.
"""

from bertzoo.layers.alignment import AttentionPooling, BahdanauAttention, LuongAttention
from bertzoo.layers.attention import SelfAttention
from bertzoo.layers.block import EncoderBlock, FeedForward
from bertzoo.layers.cache import KeyValueCache
from bertzoo.layers.decoder import AttentionDecoder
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
from bertzoo.layers.recurrent import Lstm, ProjectedLstm
from bertzoo.layers.words import CharacterCnn, Highway, TokenTable

__all__ = [
    "AttentionDecoder",
    "AttentionPooling",
    "BahdanauAttention",
    "CharacterCnn",
    "Classifier",
    "Embeddings",
    "EncoderBlock",
    "FeedForward",
    "Highway",
    "KeyValueCache",
    "LayerMix",
    "Lstm",
    "LuongAttention",
    "MaskedTokenHead",
    "NextSentenceHead",
    "Norm",
    "Pooler",
    "ProjectedLstm",
    "Projection",
    "ReplacedTokenHead",
    "SelfAttention",
    "TokenTable",
    "VectorHead",
]
