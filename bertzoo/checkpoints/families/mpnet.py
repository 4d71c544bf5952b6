"""MPNet: RoBERTa's layout without segments, and with a relative position bias for all layers."""

from dataclasses import replace

from bertzoo.checkpoints.families.family import classes
from bertzoo.checkpoints.families.roberta import ROBERTA

_ATTENTION = "encoder.layer.{}.attention"

MPNET = replace(
    ROBERTA,
    model_type="mpnet",
    prefix="mpnet.",
    defaults=ROBERTA.defaults | {"vocab_size": 30527, "num_segments": 0, "relative_bias": True},
    classes=classes("MPNet"),
    config={
        ours: theirs
        for ours, theirs in ROBERTA.config.items()
        if ours not in ("num_segments", "classifier_dropout")
    },
    required={"relative_attention_num_buckets": 32, "pad_token_id": 1},
    backbone=ROBERTA.backbone
    | {
        "position_bias.buckets": "encoder.relative_attention_bias.weight",
        "blocks.{}.attention.qkv": tuple(f"{_ATTENTION}.attn.{part}" for part in "qkv"),
        "blocks.{}.attention.out": f"{_ATTENTION}.attn.o",
        "blocks.{}.attention_norm": f"{_ATTENTION}.LayerNorm",
    },
)
