"""ModernBERT: pre-norm, rotary positions, local and global layers, GeGLU, and no biases."""

from dataclasses import replace
from typing import Any

from bertzoo.checkpoints.families.bert import BERT
from bertzoo.checkpoints.families.family import TASK_HEADS, classes


def _in_flat_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 reads the published keys, but writes a list of layers and a dict for RoPE."""
    flat = dict(settings)
    if kinds := flat.pop("layer_types", None):
        every = [*kinds, "full_attention"].index("full_attention", 1)
        is_regular = all(
            (it == "full_attention") == (at % every == 0) for at, it in enumerate(kinds)
        )
        flat |= {"global_attn_every_n_layers": every} if is_regular else {"layer_types": kinds}
    ropes = flat.pop("rope_parameters", None) or {}
    for kind, name in (("full_attention", "global"), ("sliding_attention", "local")):
        rope = ropes.get(kind) or {}
        flat |= {f"{name}_rope_theta": rope["rope_theta"]} if "rope_theta" in rope else {}
        flat |= {"rope_scaling": rope} if rope.get("rope_type", "default") != "default" else {}
    return flat


MODERNBERT = replace(
    BERT,
    model_type="modernbert",
    prefix="model.",
    defaults={
        "vocab_size": 50368,
        "num_layers": 22,
        "max_positions": 8192,
        "num_segments": 0,
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "norm_epsilon": 1e-5,
        "pooler": False,
        "pooler_activation": "gelu",
        "token_head_activation": "gelu",
        "sentence_task": None,
        "pre_norm": True,
        "gated": True,
        "use_bias": False,
        "rope_theta": 160_000.0,
        "local_attention": 128,
        "local_rope_theta": 10_000.0,
        "global_every": 3,
        "pooler_in_heads": True,
    },
    classes=classes("ModernBert"),
    normalize=_in_flat_keys,
    config={
        "vocab_size": "vocab_size",
        "num_layers": "num_hidden_layers",
        "hidden_size": "hidden_size",
        "num_heads": "num_attention_heads",
        "intermediate_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "dropout": "mlp_dropout",
        "attention_dropout": "attention_dropout",
        "embedding_dropout": "embedding_dropout",
        "classifier_dropout": "classifier_dropout",
        "norm_epsilon": "norm_eps",
        "initializer_range": "initializer_range",
        "rope_theta": "global_rope_theta",
        "local_rope_theta": "local_rope_theta",
        "local_attention": "local_attention",
        "global_every": "global_attn_every_n_layers",
        "pooler_input": "classifier_pooling",
        "pooler_activation": "classifier_activation",
        "token_head_activation": "classifier_activation",
    },
    required={
        **dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False),
        "decoder_bias": True,
        "rope_scaling": None,
        "layer_types": None,
    },
    # Published files carry some of BERT's keys, which this model never reads.
    ignored="""attention_probs_dropout_prob cls_token_id deterministic_flash_attn hidden_act
        hidden_dropout_prob initializer_cutoff_factor layer_norm_eps position_embedding_type
        reference_compile repad_logits_with_grad sep_token_id sparse_pred_ignore_index
        sparse_prediction""",
    backbone={
        "embeddings.tokens": "embeddings.tok_embeddings.weight",
        "embeddings.norm": "embeddings.norm",
        "blocks.{}.attention_norm": "layers.{}.attn_norm",
        "blocks.{}.attention.qkv": "layers.{}.attn.Wqkv",
        "blocks.{}.attention.out": "layers.{}.attn.Wo",
        "blocks.{}.feed_forward_norm": "layers.{}.mlp_norm",
        "blocks.{}.feed_forward.up": "layers.{}.mlp.Wi",
        "blocks.{}.feed_forward.down": "layers.{}.mlp.Wo",
        "final_norm": "final_norm",
        "pooler.transform": "head.dense",
        "pooler.norm": "head.norm",
    },
    heads={
        "masked_token_head.transform": "head.dense",
        "masked_token_head.norm": "head.norm",
        "masked_token_head.bias": "decoder.bias",
        **TASK_HEADS,
        "span_head": "classifier",
    },
    tied={"decoder.weight": "embeddings.tok_embeddings.weight"},
)
