"""ALBERT: factorised embeddings, cross-layer parameter sharing, and sentence order prediction."""

from dataclasses import replace

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, classes

_BLOCK = "encoder.albert_layer_groups.0.albert_layers.0"

ALBERT = replace(
    BERT,
    model_type="albert",
    prefix="albert.",
    defaults={
        "embedding_size": 128,
        "shared_block": True,
        "activation": "gelu_tanh",
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "sentence_task": "order",
    },
    classes=classes("Albert", pretraining="AlbertForPreTraining"),
    config=BERT.config
    | {"embedding_size": "embedding_size", "classifier_dropout": "classifier_dropout_prob"},
    required=BERT.required | {"num_hidden_groups": 1, "inner_group_num": 1},
    ignored="""down_scale_factor gap_size layers_to_keep net_structure_type num_memory_blocks""",
    backbone={
        **{ours: theirs for ours, theirs in BERT.backbone.items() if ours.startswith("embeddings")},
        "widening": "encoder.embedding_hidden_mapping_in",
        "blocks.0.attention.qkv": (
            f"{_BLOCK}.attention.query",
            f"{_BLOCK}.attention.key",
            f"{_BLOCK}.attention.value",
        ),
        "blocks.0.attention.out": f"{_BLOCK}.attention.dense",
        "blocks.0.attention_norm": f"{_BLOCK}.attention.LayerNorm",
        "blocks.0.feed_forward.up": f"{_BLOCK}.ffn",
        "blocks.0.feed_forward.down": f"{_BLOCK}.ffn_output",
        "blocks.0.feed_forward_norm": f"{_BLOCK}.full_layer_layer_norm",
        "pooler": "pooler",
    },
    heads={
        "masked_token_head.transform": "predictions.dense",
        "masked_token_head.norm": "predictions.LayerNorm",
        "masked_token_head.bias": "predictions.bias",
        "next_sentence_head": "sop_classifier.classifier",
        **TASK_HEADS,
    },
    tied={
        "predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "predictions.decoder.bias": "predictions.bias",
    },
)
