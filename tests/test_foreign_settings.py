"""A setting that changes a result in transformers or sentence-transformers does so here too."""

import json
import shutil

import numpy as np
import pytest
import tokenizers

from bertzoo import presets

import tiny
from tiny import assert_close

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore:Cut")]

TEXTS = ["The cat<e1>sat, [SEP] <E1> Zebra zebra good.", "Ann  left <mask> where?" * 4]
PAIRS = [("who sat", "the cat sat on a mat"), ("where", "Ann left Oslo"), (TEXTS[1], TEXTS[0])]
COMMIT = "a" * 40
ACTIVATION = "torch.nn.modules.activation."


def update(path, **changes):
    """A setting of None is removed."""
    settings = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: it for key, it in settings.items() if it is not None}))


@pytest.fixture
def copied(checkpoint, tmp_path):
    def copy(architecture="BertModel", **settings):
        return shutil.copytree(checkpoint(architecture, **settings), tmp_path / "theirs")

    return copy


def assert_same_inputs(tokenizer, folder):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder)
    for text in [*TEXTS, *PAIRS]:
        parts = [text] if isinstance(text, str) else text
        wanted = theirs(*parts, truncation=True, max_length=24, return_offsets_mapping=True)
        ours = tokenizer.with_max_length(24)(text)
        assert ours.token_ids == wanted["input_ids"]
        assert ours.offsets == wanted["offset_mapping"]
        assert ours.segment_ids == wanted.get("token_type_ids", [0] * len(ours.token_ids))


def assert_read_and_saved_alike(folder, saved):
    model = presets.load(folder)
    presets.save(model, saved)
    model.save(saved / "model.keras")
    for tokenizer in (model.tokenizer, *map(presets.tokenizer, (saved, saved / "model.keras"))):
        assert_same_inputs(tokenizer, folder)
    assert_same_inputs(model.tokenizer, saved)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Bert", {"truncation_side": "left"}),
        ("Bert", {"model_input_names": ["input_ids", "attention_mask"]}),
        ("Bert", {"tokenizer_class": "DistilBertTokenizer"}),
        ("Bert", {"tokenizer_class": "TokenizersBackend", "do_lower_case": True}),
        ("Bert", {"do_lower_case": None}),
        ("Bert", {"cls_token": "[MASK]", "unk_token": "[PAD]"}),
        ("Bert", {"extra_special_tokens": ["<e1>"], "entity_token": "Zebra"}),
        ("Albert", {"add_prefix_space": False}),
        ("Roberta", {"add_prefix_space": True}),
    ],
    ids=str,
)
def test_tokenizer_settings_are_read_and_saved(copied, tmp_path, family, settings):
    folder = copied(f"{family}ForTokenClassification", vocab_size=400)
    update(folder / "tokenizer_config.json", **settings)
    assert_read_and_saved_alike(folder, tmp_path / "ours")


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("tokenizer_config.json", {"additional_special_tokens": ["<e1>", "good"]}),
        (
            "tokenizer_config.json",
            {"added_tokens_decoder": {"300": {"content": "zebra", "lstrip": True}}},
        ),
        ("special_tokens_map.json", {"additional_special_tokens": ["<e1>"], "sep_token": "?"}),
        ("added_tokens.json", {"zebra": 301, "<e1>": 300}),
    ],
)
def test_tokens_added_beside_a_vocabulary(copied, tmp_path, file, settings):
    folder = copied(vocab_size=400)
    (folder / "tokenizer.json").unlink()
    tiny.write_vocabulary(folder)
    update(folder / file, **settings)
    assert_read_and_saved_alike(folder, tmp_path / "ours")


def test_a_huge_text_keeps_its_end_if_truncated_on_the_left(copied):
    folder, text = copied(), "the cat " * 20_000 + "Ann left"
    truncation = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
    update(folder / "tokenizer.json", truncation=truncation)
    tokenizer = presets.tokenizer(folder).with_max_length(5)
    encoding = tokenizer(text)
    assert [text[start:end] for start, end in encoding.offsets[1:-1]] == ["cat", "Ann", "left"]
    assert tokenizers.Tokenizer.from_str(tokenizer.standalone()).encode(text).ids == encoding[0]


def test_a_custom_pre_tokenizer_survives_saving(copied, tmp_path):
    folder = copied()
    update(folder / "tokenizer.json", pre_tokenizer={"type": "WhitespaceSplit"})
    update(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    update(folder / "tokenizer_config.json", model_input_names=["input_ids", "token_type_ids"])
    assert_read_and_saved_alike(folder, tmp_path / "ours")


def test_the_prefix_space_is_stated_where_transformers_4_looks(copied, tmp_path):
    folder = copied("RobertaForTokenClassification")
    update(folder / "tokenizer_config.json", add_prefix_space=True)
    presets.save(presets.load(folder), tmp_path)
    assert json.loads((tmp_path / "tokenizer_config.json").read_text())["add_prefix_space"]


def test_an_earlier_models_token_files_do_not_change_a_saved_one(pretrained, tmp_path):
    update(tmp_path / "special_tokens_map.json", sep_token="?")
    update(tmp_path / "added_tokens.json", zebra=300)
    presets.save(pretrained, tmp_path)
    assert_same_inputs(pretrained.tokenizer, tmp_path)
    assert_same_inputs(presets.tokenizer(tmp_path), tmp_path)


@pytest.mark.parametrize(
    ("file", "settings", "message"),
    [
        ("config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("tokenizer_config.json", {"tokenizer_class": "PhobertTokenizer"}, "PhobertTokenizer"),
        ("tokenizer_config.json", {"split_special_tokens": True}, "split_special_tokens"),
        ("adapter_config.json", {"peft_type": "IA3"}, "peft_type=.IA3"),
        ("config.json", {"is_causal": True}, "is_causal"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("config.json", {"transformers_weights": "best.safetensors"}, "transformers_weights"),
        ("config.json", {"sbert_ce_default_activation_function": "torch.nn.ELU"}, "ELU"),
    ],
)
def test_what_we_cannot_honour_is_refused(copied, file, settings, message):
    folder = copied("BertForSequenceClassification", num_labels=1)
    update(folder / "tokenizer_config.json", tokenizer_class=None)
    update(folder / file, **settings)
    with pytest.raises(ValueError, match=message):
        presets.load(folder)


def test_berts_name_for_a_size_wins_in_another_family(copied):
    folder = copied("DistilBertModel")
    update(folder / "config.json", num_attention_heads=2)
    theirs = tiny.oracle(folder, "DistilBertModel").config
    assert presets.load(folder).backbone.config.num_heads == theirs.n_heads


@pytest.mark.parametrize("option", ["layer_mix", "both_orders"])
@pytest.mark.filterwarnings("ignore:.*no trained")
def test_transformers_refuses_a_model_that_it_would_run_wrongly(checkpoint, tmp_path, option):
    presets.save(presets.load(checkpoint(), "regression", **{option: True}), tmp_path)
    with pytest.raises(ValueError, match=f"only bertzoo .*{option}"):
        tiny.oracle(tmp_path, "BertForSequenceClassification")
    assert presets.load(tmp_path).options[option]


# Cross-encoders


def cross_encoder(folder, **options):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(folder), device="cpu", **options)


def assert_scores_alike(folder, saved):
    wanted, model = cross_encoder(folder).predict(PAIRS), presets.load(folder)
    presets.save(model, saved)
    model.save(saved / "model.keras")
    for ours in (model, presets.load(saved), presets.load(saved / "model.keras")):
        assert_close(ours.predict(PAIRS), wanted)
    assert_close(cross_encoder(saved).predict(PAIRS), wanted)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (1, {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}),
        (1, {"sentence_transformers": {"activation_fn": ACTIVATION + "Sigmoid"}}),
        (3, {"sentence_transformers": {"activation_fn": ACTIVATION + "Sigmoid"}}),
    ],
)
def test_a_cross_encoders_activation(copied, tmp_path, labels, settings):
    folder = copied("BertForSequenceClassification", num_labels=labels)
    update(folder / "config.json", **settings)
    assert_scores_alike(folder, tmp_path / "ours")


def test_a_cross_encoders_modules(checkpoint, tmp_path):
    import torch

    source, folder = checkpoint("BertForSequenceClassification", num_labels=1), tmp_path / "theirs"
    options = {"prompts": {"ask": "Who a "}, "default_prompt_name": "ask"}
    theirs = cross_encoder(source, activation_fn=torch.nn.Tanh(), **options)
    theirs.save(str(folder), create_model_card=False)
    update(folder / "sentence_bert_config.json", max_seq_length=20, do_lower_case=True)
    assert_scores_alike(folder, tmp_path / "ours")


def test_training_fits_the_score_after_its_activation(checkpoint):
    source = checkpoint("BertForSequenceClassification", num_labels=1)
    model, y = presets.load(source, score_activation="sigmoid"), np.array([0, 0.5, 1])
    scores = model.score(PAIRS)
    entropy = -np.mean(y * np.log(scores) + (1 - y) * np.log(1 - scores))
    loss = model.evaluate(PAIRS, y, verbose=0, return_dict=True)["loss"]
    assert loss == pytest.approx(entropy, 1e-4)
    with pytest.warns(UserWarning, match="outside the range of sigmoid"):
        model.fit(PAIRS, 5 * y, epochs=1, verbose=0)
    assert_close(model.score(PAIRS), model(model.tokenizer.pad(PAIRS))[:, 0])


# Embedders


@pytest.fixture(scope="module")
def embedder_folder(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    theirs = tiny.sentence_transformer(checkpoint(), {"pooling_mode": "cls"})
    theirs.save(str(folder), create_model_card=False)
    return folder


@pytest.mark.parametrize(
    ("similarity", "prompts"),
    [
        ("cosine", {"query": "who ", "document": ""}),
        ("dot", {"query": "who "}),
        ("euclidean", {"query": None, "document": "the "}),
        ("manhattan", {"query": "who ", "document": "", "passage": "a "}),
    ],
)
def test_search_has_the_models_similarity_and_prompts(
    embedder_folder, tmp_path, similarity, prompts
):
    from sentence_transformers import SentenceTransformer

    folder, texts = shutil.copytree(embedder_folder, tmp_path / "theirs"), tiny.texts(9)
    settings = {"similarity_fn_name": similarity, "prompts": prompts}
    update(folder / "config_sentence_transformers.json", default_prompt_name="query", **settings)
    ours, theirs = presets.load(folder), SentenceTransformer(str(folder), device="cpu")
    queries, corpus = theirs.encode_query(["cat", "a dog"]), theirs.encode_document(texts)
    wanted = theirs.similarity(queries, corpus).numpy()
    assert_close(ours.similarity(["cat", "a dog"], corpus), wanted)
    indices, scores = np.moveaxis(ours.search(["cat", "a dog"], texts, top_k=4), -1, 0)
    assert indices.tolist() == np.argsort(-wanted)[:, :4].tolist()
    assert_close(scores, -np.sort(-wanted)[:, :4])


def test_a_saved_passage_prompt_is_found_by_sentence_transformers(checkpoint, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = presets.load(checkpoint(), "embedding", prompts={"passage": "the "})
    presets.save(model, tmp_path)
    theirs = SentenceTransformer(str(tmp_path), device="cpu")
    assert_close(theirs.encode_document("cat"), model.encode("the cat"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"query_length": 8}, "query_length"),
        ({"processing_kwargs": {"text": {"max_length": 8}}}, "processing_kwargs"),
        ({"tokenizer_args": {"do_lower_case": True}}, "do_lower_case in tokenizer_args"),
    ],
)
def test_a_modules_settings_are_refused_under_any_name(
    embedder_folder, tmp_path, settings, message
):
    folder = shutil.copytree(embedder_folder, tmp_path / "theirs")
    (folder / "sentence_bert_config.json").unlink()
    update(folder / "sentence_roberta_config.json", **settings)
    with pytest.raises(ValueError, match=message):
        presets.load(folder)


# Offline


@pytest.fixture
def cache(embedder_folder, tmp_path, monkeypatch):
    """The hub's cache of team/model, with no record of which files it lacks."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    root = tmp_path / "models--team--model"
    shutil.copytree(embedder_folder, root / "snapshots" / COMMIT)
    (root / "refs").mkdir()
    (root / "refs/main").write_text(COMMIT)
    return root


@pytest.mark.parametrize(
    "name", ["modules.json", "sentence_bert_config.json", "tokenizer_config.json"]
)
def test_a_file_that_is_not_cached_is_not_taken_for_absent(cache, name):
    absent = cache / ".no_exist" / COMMIT
    absent.mkdir(parents=True)
    (absent / "adapter_config.json").touch()
    assert presets.load("team/model").pooling == "cls"
    (cache / "snapshots" / COMMIT / name).unlink()
    with pytest.raises(OSError, match=name):
        presets.load("team/model", "embedding")


def test_a_model_that_was_loaded_before_loads_offline(cache, embedder_folder):
    """A download keeps the list of files. Earlier versions left redundant ones on the hub."""
    names = [path.relative_to(embedder_folder) for path in embedder_folder.rglob("*.*")]
    names = [*(name.as_posix() for name in names), "special_tokens_map.json"]
    (cache / "trees").mkdir()
    files = {name: {"size": 1, "blob_id": "b" * 40} for name in names}
    update(cache / "trees" / f"{COMMIT}.json", format_version=1, files=files)
    assert_close(
        presets.load("team/model").encode(TEXTS), presets.load(embedder_folder).encode(TEXTS)
    )
