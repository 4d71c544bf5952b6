"""GPT-1: causal attention, no segment embeddings, and no layer norm on the embeddings."""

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
