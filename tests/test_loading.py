import http.server
import json
import shutil
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import bertzoo
from bertzoo import presets
from bertzoo.checkpoints.families import FAMILIES

import tiny

pytestmark = pytest.mark.once
QUERY = "bert.encoder.layer.1.attention.self.query.weight"


@pytest.fixture
def edited(checkpoint, tmp_path):
    """A copy of the tiny checkpoint with other tensors or settings."""

    def make(change=lambda tensors: tensors, architecture="BertForPreTraining", **settings):
        folder = shutil.copytree(checkpoint(architecture), tmp_path / "edited")
        save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | settings))
        return folder

    return make


def without(prefix):
    return lambda tensors: {
        name: each for name, each in tensors.items() if not name.startswith(prefix)
    }


def test_old_spellings_load_the_same(edited, pretrained):
    def respell(tensors):
        old = {
            name.removeprefix("bert.")
            .replace("Norm.weight", "Norm.gamma")
            .replace("Norm.bias", "Norm.beta"): each
            for name, each in tensors.items()
        }
        old["embeddings.position_ids"] = np.arange(128)
        old["cls.predictions.decoder.weight"] = old["embeddings.word_embeddings.weight"].copy()
        return old

    tiny.assert_same_weights(presets.load(edited(respell)), pretrained, 0)


def test_sharded_half_precision_and_torch_files_load(checkpoint, pretrained, tmp_path):
    import torch

    model = tiny.oracle(checkpoint(), "BertForPreTraining")
    model.config.save_pretrained(tmp_path / "old")
    torch.save(model.state_dict(), tmp_path / "old/pytorch_model.bin")
    tiny.write_vocabulary(tmp_path / "old")
    tiny.assert_same_weights(presets.load(tmp_path / "old"), pretrained, 0)
    model.bfloat16().save_pretrained(tmp_path / "new", max_shard_size="20KB")
    tiny.assert_same_weights(
        presets.load(tmp_path / "new", tokenizer=checkpoint()), pretrained, 1e-2
    )

    torch.save({"weight": shutil.which}, tmp_path / "old/pytorch_model.bin")
    with pytest.raises(ValueError, match="more than tensors"):
        presets.load(tmp_path / "old")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without(QUERY), "lacks the weight encoder.layer.1.attention.self.query.weight"),
        (without("cls.predictions.bias"), "lacks the weight cls.predictions.bias"),
        (without("bert.pooler"), "lacks the weight pooler.dense"),
        (lambda t: t | {QUERY: t[QUERY][:5]}, r"query.weight .* shape \(5, 32\)"),
        (lambda t: t | {QUERY.removeprefix("bert."): t[QUERY].copy()}, "twice"),
        (lambda t: t | {QUERY.replace("1", "2"): t[QUERY].copy()}, "layer.2.* no place"),
        (lambda t: t | {"cls.predictions.decoder.weight": t[QUERY].copy()}, "tied"),
    ],
)
def test_a_wrong_tensor_is_named(edited, change, message):
    with pytest.raises(ValueError, match=message):
        presets.load(edited(change))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_act": "mish"}, "mish"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"is_decoder": True}, "is_decoder"),
        ({"model_type": "t5"}, "t5 model"),
        ({"bertzoo": {"format_version": 99}}, "Upgrade"),
    ],
)
def test_a_setting_that_we_cannot_honour_is_named(edited, settings, message):
    with pytest.raises(ValueError, match=message):
        presets.load(edited(**settings))


def test_nothing_is_ignored_silently(edited):
    folder = edited(lambda tensors: tensors | {"adapter.weight": np.ones(2)}, rotary=True)
    with pytest.warns(UserWarning, match="rotary|adapter") as caught:
        presets.load(folder)
    assert [each.category for each in caught].count(UserWarning) == 2


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_cut_off_file_is_named(edited, name):
    file = edited() / name
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=name):
        presets.load(file.parent)


def test_a_head_that_was_never_trained_gives_no_answer(checkpoint, tmp_path):
    with pytest.warns(UserWarning, match="no trained masked token head"):
        model = presets.load(checkpoint("BertModel"), "pretraining")
    with pytest.raises(ValueError, match="masked token head"):
        model.fill_mask("[MASK]")
    with pytest.raises(ValueError, match="next sentence head"):
        presets.load(checkpoint("BertForMaskedLM")).next_sentence("a", "cat")
    for labels in (None, ["no", "yes"]):
        with pytest.warns(UserWarning, match="no trained classifier"):
            model = presets.load(checkpoint(), "classification", labels=labels)
        for path in (tmp_path / "folder", tmp_path / "file.keras"):
            presets.save(model, path)
            with pytest.raises(ValueError, match="no trained classifier"):
                presets.load(path).classify("cat")


def test_a_head_is_kept_only_for_its_own_task_and_labels(checkpoint, edited):
    folder = edited(architecture="BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    stored, swapped = presets.load(folder), presets.load(folder, labels=["yes", "no"])
    assert stored.labels == ["no", "yes"]
    tiny.assert_close(swapped.predict(["cat"])[:, ::-1].copy(), stored.predict(["cat"]))
    for task, labels in (("classification", ["cat", "dog"]), ("tagging", ["no", "yes"])):
        with pytest.warns(UserWarning, match="no trained classifier"):
            presets.load(folder, task, labels=labels)


def test_a_fine_tuned_checkpoint_without_its_head_is_an_error(edited):
    with pytest.raises(ValueError, match=r"lacks the weight classifier\.weight"):
        presets.load(edited(without("classifier"), "BertForSequenceClassification"))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"task": "clasification"}, ValueError, "Did you mean classification"),
        ({"task": "classification", "lables": [1]}, TypeError, "Did you mean labels"),
        ({"num_layers": 3}, ValueError, "weights=False"),
        ({"max_length": 129}, ValueError, "128 positions"),
        ({"weights": False, "num_heads": 5}, ValueError, "multiple of num_heads"),
    ],
)
def test_a_wrong_option_is_named(checkpoint, arguments, error, message):
    with pytest.raises(error, match=message):
        presets.load(checkpoint(), **arguments)


def test_a_mistyped_name_gets_the_near_matches(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match="Did you mean bert-base-uncased"):
        presets.load("bert-base-uncassed")
    with pytest.raises(ValueError, match="Did you mean klue-bert-base"):
        presets.info("KLUE-bert")
    with pytest.raises(FileNotFoundError, match="no folder"):
        presets.load(tmp_path / "nothing")


@pytest.mark.parametrize("name", presets.names())
def test_a_manifest_counts_its_parameters(name):
    """Counted on a two-word, two-layer copy, so that nothing large is allocated."""
    preset = presets.info(name)
    if not preset.source:
        assert presets.load(name, weights=False).backbone.count_params() == preset.parameters
        return
    sizes = FAMILIES[preset.family].defaults | preset.architecture
    config = bertzoo.backbones.TransformerConfig(**sizes | {"vocab_size": 2, "num_layers": 2})
    backbone = bertzoo.backbones.Transformer(config, blank=True)
    more_words = (sizes["vocab_size"] - 2) * config.embedding_width
    more_blocks = (sizes["num_layers"] - 2) * backbone.blocks[-1].count_params()
    more_blocks *= not config.shared_block
    assert backbone.count_params() + more_words + more_blocks == preset.parameters
    paper = {"bert-base-uncased": 109_482_240, "bert-large-uncased": 335_141_888}
    assert preset.parameters == paper.get(name, preset.parameters)


@pytest.mark.once
def test_a_private_repository_is_asked_for_with_the_users_token(tmp_path):
    seen = set()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.add(self.headers["Authorization"])
            self.send_error(401)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = tiny.run_python(
            "import bertzoo; bertzoo.presets.tokenizer('team/private')",
            check=False,
            HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}",
            HF_TOKEN="hf_made_up",
            HF_HOME=tmp_path,
        )
        server.shutdown()
    assert "Bearer hf_made_up" in seen
    assert "If it is private, set HF_TOKEN" in result.stderr.splitlines()[-1]
