"""ELECTRA: BERT's encoder, trained to detect the tokens that a small generator has replaced."""

from dataclasses import replace

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, classes

ELECTRA = replace(
    BERT,
    model_type="electra",
    prefix="electra.",
    defaults={
        "pooler": False,
        "pooler_activation": "gelu",
        "sentence_task": None,
        "token_head_activation": "gelu",
    },
    classes=classes("Electra", replaced_tokens="ElectraForPreTraining"),
    config=BERT.config | {"embedding_size": "embedding_size"},
    required=BERT.required
    | {"summary_type": "first", "summary_use_proj": True, "summary_activation": "gelu"},
    ignored="summary_last_dropout",
    backbone=BERT.backbone
    | {"widening": "embeddings_project", "pooler": "sequence_summary.summary"},
    heads={
        "masked_token_head.transform": "generator_predictions.dense",
        "masked_token_head.norm": "generator_predictions.LayerNorm",
        "masked_token_head.bias": "generator_lm_head.bias",
        "replaced_token_head.transform": "discriminator_predictions.dense",
        "replaced_token_head.verdict": "discriminator_predictions.dense_prediction",
        **TASK_HEADS,
    },
    tied={"generator_lm_head.weight": "embeddings.word_embeddings.weight"},
    in_classifier={
        "sequence_summary.summary": "classifier.dense",
        "classifier": "classifier.out_proj",
    },
)
