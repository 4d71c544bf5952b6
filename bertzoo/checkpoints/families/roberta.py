"""RoBERTa: BERT without next sentence prediction, and with positions after the pad id."""

from dataclasses import replace

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, classes

ROBERTA = replace(
    BERT,
    model_type="roberta",
    prefix="roberta.",
    defaults={"first_position": 2, "sentence_task": None, "token_head_activation": "gelu"},
    classes=classes("Roberta"),
    heads={
        "masked_token_head.transform": "lm_head.dense",
        "masked_token_head.norm": "lm_head.layer_norm",
        "masked_token_head.bias": "lm_head.bias",
        **TASK_HEADS,
    },
    tied={
        "lm_head.decoder.weight": "embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    },
    in_classifier={"pooler.dense": "classifier.dense", "classifier": "classifier.out_proj"},
)

XLM_ROBERTA = replace(ROBERTA, model_type="xlm-roberta", classes=classes("XLMRoberta"))
CAMEMBERT = replace(ROBERTA, model_type="camembert", classes=classes("Camembert"))
