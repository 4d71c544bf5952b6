"""Models from token ids to hidden vectors."""

from bertzoo.backbones.base import BackboneModel
from bertzoo.backbones.config import TransformerConfig
from bertzoo.backbones.transformer import Transformer

__all__ = ["BackboneModel", "Transformer", "TransformerConfig"]
