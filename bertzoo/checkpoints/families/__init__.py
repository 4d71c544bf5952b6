"""Each family's names for our config fields and weights. One table serves loading and saving."""

from bertzoo.checkpoints.families.albert import ALBERT
from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.distilbert import DISTILBERT
from bertzoo.checkpoints.families.electra import ELECTRA
from bertzoo.checkpoints.families.family import Family
from bertzoo.checkpoints.families.gpt import GPT
from bertzoo.checkpoints.families.roberta import ROBERTA, XLM_ROBERTA

FAMILIES = {
    family.model_type: family
    for family in (BERT, ROBERTA, XLM_ROBERTA, ALBERT, ELECTRA, DISTILBERT, GPT)
}

__all__ = ["FAMILIES", "Family"]
