"""BERT. The other encoders' tables say how they differ from this one."""

from bertzoo.checkpoints.families.family import TASK_HEADS, Family, classes

BERT = Family(
    model_type="bert",
    prefix="bert.",
    defaults={},
    activations={
        **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
        **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
        **dict.fromkeys(("silu", "swish"), "silu"),
        "relu": "relu",
    },
    classes=classes("Bert", pretraining="BertForPreTraining"),
    config={
        "vocab_size": "vocab_size",
        "num_layers": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "num_segments": "type_vocab_size",
        "activation": "hidden_act",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "classifier_dropout": "classifier_dropout",
        "norm_epsilon": "layer_norm_eps",
        "initializer_range": "initializer_range",
    },
    required={
        "position_embedding_type": "absolute",
        "is_decoder": False,
        "add_cross_attention": False,
        "directionality": "bidi",
    },
    ignored="""pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers
        pooler_size_per_head pooler_type""",
    backbone={
        "embeddings.tokens": "embeddings.word_embeddings.weight",
        "embeddings.positions": "embeddings.position_embeddings.weight",
        "embeddings.segments": "embeddings.token_type_embeddings.weight",
        "embeddings.norm": "embeddings.LayerNorm",
        "blocks.{}.attention.qkv": (
            "encoder.layer.{}.attention.self.query",
            "encoder.layer.{}.attention.self.key",
            "encoder.layer.{}.attention.self.value",
        ),
        "blocks.{}.attention.out": "encoder.layer.{}.attention.output.dense",
        "blocks.{}.attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
        "blocks.{}.feed_forward.up": "encoder.layer.{}.intermediate.dense",
        "blocks.{}.feed_forward.down": "encoder.layer.{}.output.dense",
        "blocks.{}.feed_forward_norm": "encoder.layer.{}.output.LayerNorm",
        "pooler": "pooler.dense",
    },
    heads={
        "masked_token_head.transform": "cls.predictions.transform.dense",
        "masked_token_head.norm": "cls.predictions.transform.LayerNorm",
        "masked_token_head.bias": "cls.predictions.bias",
        "next_sentence_head": "cls.seq_relationship",
        **TASK_HEADS,
    },
    tied={
        "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
    buffers=r"embeddings\.(position|token_type)_ids",
)
