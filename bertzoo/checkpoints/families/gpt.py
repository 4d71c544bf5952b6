"""GPT-1: causal attention, no segments, and no norm on the embeddings. GPT-2 is pre-norm too."""

from dataclasses import replace

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, Family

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
        "sentence_task": None,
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
    ignored="""n_ctx n_special predict_special_tokens summary_activation summary_proj_to_labels
        summary_type summary_use_proj task_specific_params""",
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
    heads=TASK_HEADS,
    tied={"lm_head.weight": "tokens_embed.weight"},
    buffers=r"position_ids|h\.\d+\.attn\.bias",
    kernels_out_first=False,
)

GPT2 = replace(
    GPT,
    model_type="gpt2",
    defaults=GPT.defaults | {"vocab_size": 50257, "max_positions": 1024, "pre_norm": True},
    activations=BERT.activations,
    classes={
        "backbone": "GPT2Model",
        "generation": "GPT2LMHeadModel",
        "classification": "GPT2ForSequenceClassification",
        "regression": "GPT2ForSequenceClassification",
        "tagging": "GPT2ForTokenClassification",
        "question-answering": "GPT2ForQuestionAnswering",
    },
    config=GPT.config | {"activation": "activation_function", "intermediate_size": "n_inner"},
    required={
        "add_cross_attention": False,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
    },
    ignored=f"{GPT.ignored} reorder_and_upcast_attn",
    backbone=GPT.backbone
    | {
        "embeddings.tokens": "wte.weight",
        "embeddings.positions": "wpe.weight",
        "final_norm": "ln_f",
    },
    tied={"lm_head.weight": "wte.weight"},
    buffers=r"h\.\d+\.attn\.(masked_)?bias",
    in_classifier={"classifier": "score"},
    classifier_has_bias=False,
)
