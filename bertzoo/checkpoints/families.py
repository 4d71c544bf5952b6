"""How each family's checkpoints spell our config and our weights. A table serves both ways."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    model_type: str
    classes: dict[str, str]  # our task: the transformers class that holds it
    config: dict[str, str]  # our config field: their key
    required: dict[str, Any]  # settings that we compute in one way only
    ignored: frozenset[str]  # keys that change no result
    # Our attribute path: their name. Several names are laid side by side in one of our weights.
    backbone: dict[str, str | tuple[str, ...]]
    heads: dict[str, str]
    tied: dict[str, str]  # a copy that some files store: its original


BERT = Family(
    model_type="bert",
    classes={
        "backbone": "BertModel",
        "embedding": "BertModel",
        "pretraining": "BertForPreTraining",
        "masked-tokens": "BertForMaskedLM",
        "classification": "BertForSequenceClassification",
        "regression": "BertForSequenceClassification",
        "tagging": "BertForTokenClassification",
        "question-answering": "BertForQuestionAnswering",
        "multiple-choice": "BertForMultipleChoice",
    },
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
        "pruned_heads": {},
    },
    ignored=frozenset(
        {
            "pooler_fc_size",
            "pooler_num_attention_heads",
            "pooler_num_fc_layers",
            "pooler_size_per_head",
            "pooler_type",
        }
    ),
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
        "classifier": "classifier",
        "span_head": "qa_outputs",
        "mix.logits": "layer_mix.logits",
        "mix.scale": "layer_mix.scale",
    },
    tied={
        "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
)

FAMILIES = {family.model_type: family for family in (BERT,)}
