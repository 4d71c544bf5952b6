"""The README.md of a saved folder."""

import pytest
from huggingface_hub import ModelCard

from bertzoo import presets

import tiny

pytestmark = pytest.mark.once


def test_the_card_describes_the_run_and_its_example_runs(checkpoint, tmp_path):
    base = tiny.write_checkpoint(tmp_path / "private-folder", "BertForMaskedLM")
    model, texts = presets.load(base, "classification"), ["zebra " + it for it in tiny.texts(8)]
    labels = ["```", "<b>좋다"] * 4
    model.fit(texts, labels, epochs=1, validation_data=(texts, labels), verbose=0)
    presets.save(model, tmp_path / "run")
    card = ModelCard.load(tmp_path / "run/README.md")
    assert card.data.pipeline_tag == "text-classification"
    assert all(it in card.text for it in ("8 examples", "accuracy", '["<b>좋다", "```"]'))
    for file in (tmp_path / "run").glob("*.[mj][ds]*"):
        assert not any(it in file.read_text() for it in ("zebra", "private-folder"))
    code = card.text.split("```python")[1].split("```")[0]
    exec(code.replace("this folder, or its id on the hub", str(tmp_path / "run")), {})


@pytest.mark.parametrize("edit", [lambda _: "Mine", lambda it: it + "Mine", lambda it: "a" + it])
def test_a_readme_of_the_user_s_is_kept(edit, classifier, pretrained, tmp_path):
    readme = tmp_path / "README.md"
    presets.save(pretrained, tmp_path)
    presets.save(classifier(), tmp_path)
    assert "classification" in readme.read_text()
    readme.write_text(mine := edit(readme.read_text()))
    presets.save(pretrained, tmp_path)
    assert readme.read_text() == mine


@pytest.mark.hub
def test_the_base_model_and_its_licence_outlast_a_second_save(tmp_path):
    presets.save(presets.load("bert-tiny-uncased"), tmp_path / "first")
    presets.save(presets.load(tmp_path / "first"), tmp_path / "second")
    data = ModelCard.load(tmp_path / "second/README.md").data
    assert (data.base_model, data.license) == (
        presets.info("bert-tiny-uncased").source,
        "apache-2.0",
    )
