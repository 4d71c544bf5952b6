"""Tiny random models and texts, and transformers as the oracle."""

import json
import os
import random
import re
import string
import subprocess
import sys

import numpy as np

WORDS = "the a cat dog bird sat ran flew on in mat park good bad Oslo Ann left where who".split()  # noqa: SIM905
KOREAN = [
    "학교",
    "##는",
    "부",
    "##산",
    "##에",
    "있다",
    "철",
    "##수가",
    "##수",
    "##가",
    "왔",
    "##다",
]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", ",", "?", "수", "가", "다"),
    *sorted({*WORDS, *string.ascii_letters}),
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *KOREAN,
]
BACKENDS = ("jax", "torch", "tensorflow")
_ROBERTA = {"max_position_embeddings": 130, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_NO_DROPOUT_KEYS = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"))
_FAMILY_SETTINGS = {
    "Roberta": _ROBERTA,
    "XLMRoberta": _ROBERTA,
    "Camembert": _ROBERTA,
    "MPNet": {"max_position_embeddings": 130},
    "ModernBert": {"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 4}
    | {"classifier_pooling": "mean", "pad_token_id": 1}
    | dict.fromkeys(("cls_token_id", "bos_token_id", "sep_token_id", "eos_token_id"), 0)
    | _NO_DROPOUT_KEYS,
    "GPT2": {"n_inner": 48, "intermediate_size": None, "bos_token_id": 0, "eos_token_id": 0}
    | dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "summary_first_dropout"), 0.0)
    | _NO_DROPOUT_KEYS,
    "Albert": {"embedding_size": 16, "classifier_dropout_prob": 0.0},
    "Electra": {"embedding_size": 16},
    "DistilBert": {"hidden_dim": 48, "dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    | {"intermediate_size": None, **_NO_DROPOUT_KEYS},
}


def texts(count, longest=20, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(1, longest))) for _ in range(count)]


def documents(count, sentences=12, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(f"Ann {each}." for each in texts(rng.randint(1, sentences), 8, rng.random()))
        for _ in range(count)
    ]


def write_vocabulary(folder):
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", encoding="utf-8")
    return folder / "vocab.txt"


def write_checkpoint(folder, architecture, **settings):
    """A tiny random transformers model of any family but GPT-1, with its kind of tokenizer."""
    import torch
    import transformers

    family = re.match("(.+?)(For|LMHead|Model)", architecture)[1]
    tokenizer = _tokenizer(family)
    tokenizer.save_pretrained(folder)
    defaults = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "intermediate_size": 48,
        "max_position_embeddings": 128,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    } | _FAMILY_SETTINGS.get(family, {})
    given = {name: value for name, value in (defaults | settings).items() if value is not None}
    torch.manual_seed(0)
    model = getattr(transformers, architecture)(getattr(transformers, f"{family}Config")(**given))
    _randomise(model).save_pretrained(folder)
    return folder


def _tokenizer(family):
    import tokenizers
    import transformers

    if family in ("Roberta", "ModernBert", "GPT2"):
        engine = tokenizers.ByteLevelBPETokenizer()
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        special = ["<|endoftext|>"] if family == "GPT2" else special
        engine.train_from_iterator(documents(40), 330, special_tokens=special, show_progress=False)
        model = json.loads(engine.to_str())["model"]
        mask = tokenizers.AddedToken("<mask>", lstrip=True, special=True)
        merges = list(map(tuple, model["merges"]))
        if family == "GPT2":
            return transformers.GPT2Tokenizer(model["vocab"], merges)
        if family == "Roberta":
            return transformers.RobertaTokenizer(model["vocab"], merges, mask_token=mask)
        engine.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> $B:0 </s>", [("<s>", 0), ("</s>", 2)]
        )
        roles = [f"{role}_token" for role in ("cls", "pad", "sep", "unk", "mask")]
        return transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer.from_str(engine.to_str()),
            **dict(zip(roles, special, strict=True)),
        )
    if family == "MPNet":
        tokens = ["<s>", "<pad>", "</s>", "<mask>", *VOCABULARY]
        return transformers.MPNetTokenizer({token: at for at, token in enumerate(tokens)})
    pieces = ["▁", *".,?수가철", *string.ascii_letters, *(f"▁{word}" for word in [*WORDS, "철"])]
    if family in ("XLMRoberta", "Camembert"):
        pieces = ["<s>", "<pad>", "</s>", "<unk>", *pieces, "<mask>"]
        vocabulary = [(piece, -1.0) for piece in dict.fromkeys(pieces)]
        return getattr(transformers, f"{family}Tokenizer")(vocab=vocabulary)
    if family == "Albert":
        pieces = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", *pieces]
        return transformers.AlbertTokenizer([(piece, -1.0) for piece in dict.fromkeys(pieces)])
    ids = {token: index for index, token in enumerate(VOCABULARY)}
    return transformers.BertTokenizer(ids, do_lower_case=False)


def write_gpt(folder):
    """A tiny random GPT-1, with a BPE vocabulary learned from `documents`."""
    import torch
    import transformers

    from bertzoo.text.vocabularies import train_bpe

    model = json.loads(train_bpe(documents(40), 90, lowercase=True).definition)["model"]
    transformers.OpenAIGPTTokenizer(
        model["vocab"], list(map(tuple, model["merges"]))
    ).save_pretrained(folder)
    sizes = {
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": 128,
        "vocab_size": len(model["vocab"]),
    }
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop", "summary_first_dropout"), 0.0)
    torch.manual_seed(0)
    gpt = transformers.OpenAIGPTLMHeadModel(transformers.OpenAIGPTConfig(**sizes, **rates))
    _randomise(gpt).save_pretrained(folder)
    return folder


def _randomise(model):
    import torch

    with torch.no_grad():  # biases and norms too, or swapped ones would pass
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.15)
    return model


def oracle(source, architecture, **options):
    """The transformers model, which must find every weight and no other."""
    import transformers

    model, report = getattr(transformers, architecture).from_pretrained(
        source, output_loading_info=True, **options
    )
    assert not report["missing_keys"]
    assert not report["mismatched_keys"]
    return model.eval()


def sentence_transformer(source, pooling, dense=(), **options):
    """`dense` lists (inputs, outputs, bias, activation). With any, the vectors are normalised."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    parts = [modules.Transformer(str(source)), modules.Pooling(32, **pooling)]
    parts += [modules.Dense(*sizes, getattr(torch.nn, name)()) for *sizes, name in dense]
    parts += [modules.Normalize()] * bool(dense)
    return SentenceTransformer(modules=parts, device="cpu", **options)


def their_inputs(padded):
    import torch

    names = {
        "token_ids": "input_ids",
        "segment_ids": "token_type_ids",
        "padding_mask": "attention_mask",
    }
    return {names[name]: torch.tensor(array).long() for name, array in padded.items()}


def array(tensor):
    import keras

    if isinstance(tensor, keras.Variable):
        tensor = tensor.value
    if hasattr(tensor, "detach"):
        return tensor.detach().float().cpu().numpy()
    return np.asarray(keras.ops.convert_to_numpy(tensor), np.float32)


def assert_close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(array(ours), array(theirs), rtol=tolerance, atol=tolerance)


def assert_same_weights(first, second, tolerance=1e-5):
    for a, b in zip(first.weights, second.weights, strict=True):
        assert_close(a, b, tolerance)


def assert_weights_equal_theirs(model, oracle, tolerance):
    from bertzoo.checkpoints.checkpoint import Checkpoint

    prefix = f"{oracle.base_model_prefix}."
    theirs = {name.removeprefix(prefix): each for name, each in oracle.state_dict().items()}
    for name, read in Checkpoint.from_model(model, "ours").tensors().items():
        assert_close(read(), theirs[name], tolerance)


def start_python(code, *arguments, **environment):
    """Start code in a new process. A variable set to None is unset."""
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=variables, stdout=pipe, stderr=pipe, encoding="utf-8")


def finish(process, check=True):
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert not check or process.returncode == 0, err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run_python(code, *arguments, check=True, **environment):
    return finish(start_python(code, *arguments, **environment), check)
