"""Each family's names for our config fields and weights. One table serves loading and saving."""

from bertzoo.checkpoints.families.albert import ALBERT
from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.distilbert import DISTILBERT
from bertzoo.checkpoints.families.electra import ELECTRA
from bertzoo.checkpoints.families.family import Family
from bertzoo.checkpoints.families.gpt import GPT, GPT2
from bertzoo.checkpoints.families.modernbert import MODERNBERT
from bertzoo.checkpoints.families.mpnet import MPNET
from bertzoo.checkpoints.families.roberta import CAMEMBERT, ROBERTA, XLM_ROBERTA

_ENCODERS = (BERT, ROBERTA, XLM_ROBERTA, CAMEMBERT, ALBERT, ELECTRA, DISTILBERT, MPNET, MODERNBERT)
FAMILIES = {family.model_type: family for family in (*_ENCODERS, GPT, GPT2)}

__all__ = ["FAMILIES", "Family"]
