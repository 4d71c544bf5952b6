"""DistilBERT: half of BERT's blocks, and no segment embeddings."""

from dataclasses import replace

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, classes

DISTILBERT = replace(
    BERT,
    model_type="distilbert",
    prefix="distilbert.",
    defaults={
        "num_layers": 6,
        "num_segments": 0,
        "pooler": False,
        "pooler_activation": "relu",
        "sentence_task": None,
    },
    classes=classes("DistilBert"),
    config={
        "vocab_size": "vocab_size",
        "num_layers": "n_layers",
        "hidden_size": "dim",
        "num_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "max_positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
        "initializer_range": "initializer_range",
    },
    # Sinusoidal positions are stored like learned ones.
    ignored="qa_dropout sinusoidal_pos_embds tie_weights_",
    backbone={
        "embeddings.tokens": "embeddings.word_embeddings.weight",
        "embeddings.positions": "embeddings.position_embeddings.weight",
        "embeddings.norm": "embeddings.LayerNorm",
        "blocks.{}.attention.qkv": (
            "transformer.layer.{}.attention.q_lin",
            "transformer.layer.{}.attention.k_lin",
            "transformer.layer.{}.attention.v_lin",
        ),
        "blocks.{}.attention.out": "transformer.layer.{}.attention.out_lin",
        "blocks.{}.attention_norm": "transformer.layer.{}.sa_layer_norm",
        "blocks.{}.feed_forward.up": "transformer.layer.{}.ffn.lin1",
        "blocks.{}.feed_forward.down": "transformer.layer.{}.ffn.lin2",
        "blocks.{}.feed_forward_norm": "transformer.layer.{}.output_layer_norm",
        "pooler": "pre_classifier",
    },
    heads={
        "masked_token_head.transform": "vocab_transform",
        "masked_token_head.norm": "vocab_layer_norm",
        "masked_token_head.bias": "vocab_projector.bias",
        **TASK_HEADS,
    },
    tied={"vocab_projector.weight": "embeddings.word_embeddings.weight"},
)
