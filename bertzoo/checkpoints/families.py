"""How each family's checkpoints spell our config and our weights. A table serves both ways."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    model_type: str
    prefix: str  # of the backbone's tensors in a model with a head
    defaults: dict[str, Any]  # our config values, where they are not BERT's
    activations: dict[str, str]  # their name: ours
    classes: dict[str, str]  # our task: the transformers class that holds it, if there is one
    config: dict[str, str]  # our config field: their key
    required: dict[str, Any]  # settings that we compute in one way only
    ignored: frozenset[str]  # keys that change no result
    # Our attribute path: their name. Several names are laid side by side in one of our weights.
    backbone: dict[str, str | tuple[str, ...]]
    heads: dict[str, str]
    tied: dict[str, str]  # a copy that some files store: its original
    buffers: str  # a pattern for stored tensors that are not weights
    kernels_out_first: bool = True  # as torch.nn.Linear stores them, and so every head

    def class_for(self, task: str) -> str:
        return self.classes.get(task, self.classes["backbone"])


_OUR_HEADS = {
    "classifier": "classifier",
    "span_head": "qa_outputs",
    "mix.logits": "layer_mix.logits",
    "mix.scale": "layer_mix.scale",
}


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
    classes={
        "backbone": "BertModel",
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
        **_OUR_HEADS,
    },
    tied={
        "cls.predictions.decoder.weight": "embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    },
    buffers="embeddings.position_ids",
)

GPT = Family(
    model_type="openai-gpt",
    prefix="transformer.",
    defaults={
        "vocab_size": 40478,
        "num_segments": 0,
        "causal": True,
        "embedding_norm": False,
        "activation": "gelu_tanh",
        "norm_epsilon": 1e-5,
        "pooler": False,
    },
    activations={"gelu": "gelu_tanh", "relu": "relu", "silu": "silu", "swish": "silu"},
    classes={"backbone": "OpenAIGPTModel", "generation": "OpenAIGPTLMHeadModel"},
    config={
        "vocab_size": "vocab_size",
        "num_layers": "n_layer",
        "hidden_size": "n_embd",
        "num_heads": "n_head",
        "max_positions": "n_positions",
        "activation": "afn",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "embedding_dropout": "embd_pdrop",
        "classifier_dropout": "summary_first_dropout",
        "norm_epsilon": "layer_norm_epsilon",
        "initializer_range": "initializer_range",
    },
    required={},
    ignored=frozenset(
        {
            "n_ctx",
            "n_special",
            "predict_special_tokens",
            "summary_activation",
            "summary_proj_to_labels",
            "summary_type",
            "summary_use_proj",
            "task_specific_params",
        }
    ),
    backbone={
        "embeddings.tokens": "tokens_embed.weight",
        "embeddings.positions": "positions_embed.weight",
        "blocks.{}.attention.qkv": "h.{}.attn.c_attn",
        "blocks.{}.attention.out": "h.{}.attn.c_proj",
        "blocks.{}.attention_norm": "h.{}.ln_1",
        "blocks.{}.feed_forward.up": "h.{}.mlp.c_fc",
        "blocks.{}.feed_forward.down": "h.{}.mlp.c_proj",
        "blocks.{}.feed_forward_norm": "h.{}.ln_2",
    },
    heads=_OUR_HEADS,
    tied={"lm_head.weight": "tokens_embed.weight"},
    buffers=r"position_ids|h\.\d+\.attn\.bias",
    kernels_out_first=False,
)

FAMILIES = {family.model_type: family for family in (BERT, GPT)}
