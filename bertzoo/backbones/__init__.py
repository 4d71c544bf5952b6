"""Models from token ids to hidden vectors."""

from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.bilstm import BiLstm
from bertzoo.backbones.config import TransformerConfig
from bertzoo.backbones.elmo import Elmo
from bertzoo.backbones.recurrent_config import BiLstmConfig, ElmoConfig
from bertzoo.backbones.transformer import Transformer

__all__ = [
    "BackboneModel",
    "BiLstm",
    "BiLstmConfig",
    "Elmo",
    "ElmoConfig",
    "Transformer",
    "TransformerConfig",
]
