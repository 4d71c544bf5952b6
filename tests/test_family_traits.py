"""What sets each family apart: its tokenizer, its objective, and the files that it comes in."""

import json
import shutil

import numpy as np
import pytest

from bertzoo import presets
from bertzoo.tasks.replaced_tokens import _sample
from bertzoo.text.words import lay_out_words
from bertzoo.training.batches import Batching

import tiny
from tiny import array, assert_close

SUBWORDS = ["Roberta", "XLMRoberta", "Albert"]


@pytest.mark.once
@pytest.mark.parametrize("family", SUBWORDS)
def test_masks_and_words_in_other_spellings(checkpoint, family):
    model = presets.load(checkpoint(f"{family}ForMaskedLM"))
    tokenizer = model.tokenizer
    own = tokenizer.special_tokens["mask_token"]
    assert tokenizer("the [MASK] sat").token_ids == tokenizer(f"the {own} sat").token_ids
    fillings = model.fill_mask("the [MASK] sat", top_k=len(tokenizer.vocabulary))
    assert "cat" in {each.token for each in fillings}
    assert not any(each.token.startswith(("Ġ", "▁")) for each in fillings)

    text = "Ann  left,\nthe 東京 zebra"
    words = [text[start:end] for start, end in tokenizer.words([text])[0]]
    assert words == ["Ann", "left", ",", "the", "東", "京", "zebra"]
    laid_out = lay_out_words(tokenizer, [["the", "zebra"]], False, None).sequences.token_ids
    assert laid_out.tolist()[-3:] == tokenizer("the zebra").token_ids[-3:]
    later = tokenizer.spelling.continues_a_word[tokenizer("cat zebra.").token_ids[1:-1]]
    assert later[-5:].tolist() == [True] * 4 + [False]

    # A corpus is tokenised by sentences, and must come out as the whole text does.
    whole = "Ann left. Ann sat on the mat."
    assert model.data.documents([whole]).map().tokens.tolist() == tokenizer(whole).token_ids[1:-1]


@pytest.mark.once
def test_characters_in_sentence_piece(checkpoint):
    tokenizer = presets.tokenizer(checkpoint("XLMRobertaForMaskedLM"))
    windows = lay_out_words(tokenizer, [list("철수가 철")], True, None)
    tokens = [tokenizer.vocabulary[each] for each in windows.sequences.token_ids[1:-1]]
    assert tokens == ["▁철", "수", "가", "▁철"]
    assert windows.word_of[windows.is_first].tolist() == [0, 1, 2, 4]


def test_roberta_with_a_word_piece_tokenizer_as_in_klue(checkpoint, tmp_path):
    """It pads with id 1, and its tokenizer gives a second segment that the model lacks."""
    folder = shutil.copytree(checkpoint("RobertaModel"), tmp_path / "klue")
    (folder / "tokenizer.json").unlink()
    first = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(first + tiny.VOCABULARY[5:]), encoding="utf-8")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    model, pair = presets.load(folder), ("철수가 왔다", "학교는 부산에 있다")
    assert model.max_length == 128
    inputs = tiny.their_inputs(model.tokenizer.pad([pair]))
    assert (inputs["input_ids"][0, 0], inputs.pop("token_type_ids").max()) == (0, 1)
    assert_close(model.features(pair), tiny.oracle(folder, "RobertaModel")(**inputs)[0])


@pytest.mark.once
def test_a_vocabulary_and_merges_alone(checkpoint, gpt, tmp_path):
    import tokenizers

    for number, source in enumerate((checkpoint("RobertaModel"), gpt)):
        (folder := tmp_path / str(number)).mkdir()
        tokenizers.Tokenizer.from_file(str(source / "tokenizer.json")).model.save(str(folder))
        ours, expected = presets.tokenizer(folder), presets.tokenizer(source)
        assert ours.special_tokens == expected.special_tokens
        assert ours("Ann saw a [MASK] zebra.") == expected("Ann saw a [MASK] zebra.")


@pytest.mark.once
@pytest.mark.parametrize("family", ["Bert", *SUBWORDS])
def test_added_tokens(checkpoint, family, tmp_path):
    import transformers

    folder = checkpoint(f"{family}ForMaskedLM")
    before, model = presets.load(folder), presets.load(folder, add_tokens=["zebra", "cat", "ab"])
    old, new = len(before.tokenizer.vocabulary), model.tokenizer
    assert new.vocabulary[old:] == ["zebra", "ab"]
    assert new("the zebra").token_ids[-2] == old
    assert new.decode(new("the zebra sat").token_ids) == "the zebra sat"
    marked = presets.load(folder, add_tokens="[E1]").tokenizer
    assert old in marked("the[E1]cat").token_ids
    assert new("the crab").token_ids == before.tokenizer("the crab").token_ids
    table, pieces = array(model.backbone.embeddings.tokens), before.tokenizer.word_pieces(["zebra"])
    assert_close(table[old], table[pieces.token_ids].mean(axis=0))

    presets.save(model, tmp_path)
    padded = new.pad(["the zebra sat"])
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)("the zebra sat").input_ids
    assert theirs == presets.tokenizer(tmp_path)("the zebra sat").token_ids
    assert theirs == padded["token_ids"][0].tolist()
    oracle = tiny.oracle(tmp_path, f"{family}ForMaskedLM")
    assert_close(model(padded)["mlm_logits"], oracle(**tiny.their_inputs(padded)).logits)


@pytest.mark.once
@pytest.mark.parametrize("family", ["Bert", *SUBWORDS])
def test_an_added_token_is_one_word(checkpoint, family):
    folder = checkpoint(f"{family}ForMaskedLM")
    tokenizer = presets.load(folder, add_tokens=["cat-9", "[E1]"]).tokenizer
    text = "the  cat-9 sat,[E1]on cat-99"
    words = [text[start:end] for start, end in tokenizer.words([text])[0]]
    assert words == ["the", "cat-9", "sat", ",", "[E1]", "on", "cat", "-", "99"]
    assert not tokenizer.spelling.continues_a_word[-2:].any()


@pytest.mark.once
def test_albert_learns_the_order_of_whole_sentences(checkpoint):
    with pytest.warns(UserWarning, match="no trained next sentence head"):
        model = presets.load(checkpoint("AlbertForMaskedLM"), "pretraining", mask_rate=1e-9)
    text = " ".join(f"Ann {each}." for each in tiny.texts(200, 6))
    documents, labels = model.data.documents([text]), []
    whole = model.tokenizer.decode(documents.map().tokens)
    inputs, targets, weights = model.data.batches(documents, Batching(16)).share(0, 0)
    for row, slot in zip(*np.nonzero(weights["nsp"]), strict=True):
        ids, first = inputs["token_ids"][row].copy(), inputs["first_positions"][row, slot]
        chosen = weights["mlm"][row] > 0
        ids[inputs["masked_positions"][row, chosen]] = targets["mlm"][row, chosen]
        own = inputs["sequence_ids"][row] == inputs["sequence_ids"][row, first]
        parts = [
            model.tokenizer.decode(ids[own & (inputs["segment_ids"][row] == at)]) for at in (0, 1)
        ]
        labels.append(targets["nsp"][row, slot])
        assert " ".join(parts[::-1] if labels[-1] else parts) in whole
        assert all(part.startswith("ann") and part.endswith(".") for part in parts)
    assert 0.2 < np.mean(labels) < 0.8


@pytest.mark.once
def test_a_family_without_a_sentence_task(checkpoint):
    folder = checkpoint("DistilBertForMaskedLM")
    assert not presets.load(folder, "pretraining", weights=False).nsp
    with pytest.raises(ValueError, match="distilbert has no next-sentence head"):
        presets.load(folder, nsp=True)
    with pytest.raises(ValueError, match="cannot state this model's norm_epsilon"):
        presets.save(presets.load(folder, weights=False, norm_epsilon=0.1), folder / "other")


def test_electra_detects_what_its_generator_replaces(checkpoint, tmp_path):
    folder = checkpoint("ElectraForPreTraining")
    with pytest.warns(UserWarning, match="no trained .*generator"):
        model = presets.load(folder, "pretraining", max_length=32)
    padded = model.tokenizer.pad(["the cat sat"])

    def assert_equals_transformers(source):
        logits = tiny.oracle(source, "ElectraForPreTraining")(**tiny.their_inputs(padded)).logits
        found = model.find_replaced("the cat sat")
        assert found[1][:3] == ("cat", 4, 7)
        assert_close(np.array([each.score for each in found]), logits[0, 1:-1].sigmoid())

    assert_equals_transformers(folder)
    with pytest.raises(ValueError, match="no trained masked token head"):
        model.fill_mask("the [MASK]")

    text = ["the cat sat on the mat. a dog ran in the park. " * 30]
    inputs, _, _ = model.data.batches(model.data.documents(text), Batching(8)).share(0, 0)
    replaced = array(model(inputs)["replaced"]) > 0
    assert 0.1 < replaced.mean() < 0.16
    assert (inputs["mask_slots"][replaced] >= 0).all()

    before = model.evaluate(text, return_dict=True)
    model.fit(text, batch_size=8, steps=150, learning_rate=1e-2, verbose=0, seed=0)
    after = model.evaluate(text, return_dict=True)
    assert after["mlm_loss"] < before["mlm_loss"] / 1.5
    assert after["rtd_loss"] < before["rtd_loss"] / 3
    for path in (tmp_path / "model.keras", tmp_path / "folder"):
        presets.save(model, path)
        tiny.assert_same_weights(presets.load(path), model)
    assert_equals_transformers(path)


@pytest.mark.once
def test_electra_with_a_published_generator(checkpoint):
    small = checkpoint("ElectraForMaskedLM", hidden_size=8, num_attention_heads=1)
    model = presets.load(checkpoint("ElectraForPreTraining"), "pretraining", generator=small)
    alone = presets.load(small, "pretraining")
    alone.backbone.embeddings.set_weights(model.backbone.embeddings.get_weights())
    assert model.fill_mask("the [MASK] sat") == alone.fill_mask("the [MASK] sat")
    with pytest.raises(ValueError, match="not an ELECTRA generator"):
        presets.load(small, generator=checkpoint("ElectraForPreTraining"))


def test_the_generator_draws_each_token_by_its_probability():
    import keras

    shares, draws = np.array([0.1, 0, 0.6, 0.3]), (np.arange(100, dtype="float32") + 0.5) / 100
    logits = np.tile(np.log(shares + 1e-30), (100, 1)).astype("float32")
    drawn = array(_sample(*map(keras.ops.convert_to_tensor, (logits, draws))))
    assert np.bincount(drawn.astype(int)).tolist() == [10, 0, 60, 30]
