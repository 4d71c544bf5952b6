import keras
import numpy as np
import pytest

from bertzoo import presets

import tiny
from tiny import assert_close

pytestmark = pytest.mark.hub
SOCCER = "Soccer is a really fun [MASK]."


@pytest.mark.parametrize(
    ("name", "sport", "game"),
    [
        ("bert-base-uncased", 0.767, 0.164),
        pytest.param("bert-large-uncased", 0.762, 0.203, marks=pytest.mark.large),
    ],
)
def test_bert_matches_transformers(name, sport, game):
    preset, model = presets.info(name), presets.load(name)
    assert model.backbone.count_params() == preset.parameters
    assert [each[1:] for each in model.fill_mask(SOCCER, top_k=2)] == [
        ("sport", pytest.approx(sport, abs=1e-3)),
        ("game", pytest.approx(game, abs=1e-3)),
    ]
    first, seconds = (
        "She opened the fridge.",
        ["There was no milk left.", "Jupiter has many moons."],
    )
    follows, unrelated = model.next_sentence(first, seconds)
    assert (follows > 0.99, unrelated < 0.01) == (True, True)

    padded = model.tokenizer.pad(["Rome is the capital of [MASK].", (first, seconds[0])])
    theirs = tiny.oracle(preset.source, "BertForPreTraining", revision=preset.revision)(
        **tiny.their_inputs(padded), output_hidden_states=True
    )
    real, logits = padded["padding_mask"], model(padded)
    states = model.backbone(padded, hidden_states=True)["hidden_states"]
    for ours, expected in zip(states, theirs.hidden_states, strict=True):
        assert_close(tiny.array(ours)[real], tiny.array(expected)[real])
    assert (
        np.abs(tiny.array(logits["mlm_logits"]) - tiny.array(theirs.prediction_logits))[real].max()
        < 1e-3
    )
    assert (
        np.abs(tiny.array(logits["nsp_logits"]) - tiny.array(theirs.seq_relationship_logits)).max()
        < 1e-3
    )


@pytest.mark.once
def test_korean():
    name, text = "bert-base-multilingual-cased", "축구는 정말 재미있는 [MASK]다."
    model, oracle = presets.load(name), tiny.oracle(presets.info(name).source, "BertForPreTraining")
    logits = oracle(**tiny.their_inputs(model.tokenizer.pad([text]))).prediction_logits
    best = logits[0, model.tokenizer(text).tokens.index("[MASK]")].softmax(-1).topk(3)
    fillings = model.fill_mask(text, top_k=3)
    assert [each.token for each in fillings] == [
        model.tokenizer.vocabulary[at] for at in best.indices
    ]
    assert_close(np.array([each.score for each in fillings]), best.values)
    first = "세종은 조선의 네 번째 왕이다."
    follows, unrelated = model.next_sentence(
        first, ["그는 한글을 만들었다.", "이 자동차는 디젤 엔진을 사용한다."]
    )
    assert follows > 0.5 > unrelated


@pytest.mark.once
def test_a_sentence_encoder_cannot_fill_masks():
    with pytest.warns(UserWarning, match="no trained masked token head"):
        model = presets.load("sentence-transformers/all-MiniLM-L6-v2", "pretraining")
    with pytest.raises(ValueError, match="masked token head"):
        model.fill_mask(SOCCER)


@pytest.mark.once
def test_a_published_tagger():
    from transformers import pipeline

    text = "Angela Merkel flew from Berlin to the United Nations in New York."
    theirs = pipeline("ner", "dslim/bert-base-NER", aggregation_strategy="first", device="cpu")(
        text
    )
    ours = presets.load("bert-base-NER").tag(text)
    assert len(ours) == 4
    assert [each[:4] for each in ours] == [
        (each["entity_group"], each["word"], each["start"], each["end"]) for each in theirs
    ]
    assert [each.score for each in ours] == pytest.approx(
        [each["score"] for each in theirs], abs=1e-4
    )


def test_a_published_reranker():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [
        ("How far is the moon?", "The moon is 384,000 km away."),
        ("Who wrote Emma?", "Rice is a grass."),
    ]
    model, oracle = presets.load(name), tiny.oracle(name, "AutoModelForSequenceClassification")
    assert_close(
        model.score(pairs), oracle(**tiny.their_inputs(model.tokenizer.pad(pairs))).logits[:, 0]
    )


@pytest.mark.once
def test_downloads_only_what_is_needed_and_then_works_offline(tmp_path):
    code = "import bertzoo; print(bertzoo.presets.tokenizer('bert-base-uncased')('hi').token_ids)"
    online = tiny.run_python(code, HF_HUB_CACHE=tmp_path)
    fetched = {path.name for path in tmp_path.glob("*/snapshots/*/*")}
    assert fetched == {"config.json", "tokenizer.json", "tokenizer_config.json"}
    assert tiny.run_python(code, HF_HUB_CACHE=tmp_path, HF_HUB_OFFLINE=1).stdout == online.stdout


@pytest.mark.once
def test_mixed_precision_gives_nearly_the_same_answer():
    exact, mixed = (
        presets.load("bert-tiny-uncased", dtype=dtype).fill_mask(SOCCER, top_k=1)[0]
        for dtype in (None, keras.DTypePolicy("mixed_bfloat16"))
    )
    assert (mixed.token, mixed.score) == (exact.token, pytest.approx(exact.score, rel=0.1))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=() if name.startswith(("all-MiniLM-L6", "granite")) else pytest.mark.large
        )
        for name in presets.names()
        if presets.info(name).task == "embedding"
    ],
)
def test_embedders_match_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    texts, info = [SOCCER, " 서울은 맑다 ", "", "the cat " * 600], presets.info(name)
    theirs = SentenceTransformer(info.source, revision=info.revision, device="cpu").float()
    theirs.max_seq_length = length = min(theirs.max_seq_length, 1100)
    expected = theirs.encode(texts, batch_size=1)
    with pytest.warns(
        UserWarning, match=f"Truncated 1 of 4 texts to max_length, {theirs.max_seq_length}"
    ):
        assert_close(
            presets.load(name, max_length=length if length > 512 else None).encode(texts), expected
        )
    rounded = presets.load(name, dtype="mixed_bfloat16")
    assert rounded.similarity(texts[:3], expected[:3]).diagonal().min() > 0.999


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("albert-base-v2", marks=pytest.mark.once),
        pytest.param("roberta-base", marks=pytest.mark.once),
        pytest.param("distilbert-base-uncased", marks=pytest.mark.large),
        pytest.param("xlm-roberta-base", marks=pytest.mark.large),
        pytest.param("ModernBERT-base", marks=pytest.mark.large),
    ],
)
def test_other_families_match_transformers(name):
    import transformers

    model, info = presets.load(name), presets.info(name)
    theirs = transformers.pipeline("fill-mask", info.source, revision=info.revision, device="cpu")
    mask = theirs.tokenizer.mask_token
    for text in (SOCCER, "서울은  맑다 🙂\n[MASK] café", ("Who's there?", " It is [MASK] .")):
        parts = [each.replace("[MASK]", mask) for each in np.ravel(text).tolist()]
        inputs = theirs.tokenizer(*parts, return_tensors="pt")
        padded = model.tokenizer.pad([text])
        assert padded["token_ids"].tolist() == inputs.input_ids.tolist()
        if model.backbone.config.num_segments > 1:
            inputs["token_type_ids"] = tiny.their_inputs(padded)["token_type_ids"]
        assert_close(model(padded)["mlm_logits"], theirs.model(**inputs).logits, 1e-3)
    assert [each[1:] for each in model.fill_mask(SOCCER)] == [
        (each["token_str"].strip(), pytest.approx(each["score"], abs=1e-4))
        for each in theirs(SOCCER.replace("[MASK]", mask))
    ]


@pytest.mark.large
def test_the_sentiment_and_answering_presets():
    name = "distilbert-base-uncased-finetuned-sst-2-english"
    model, texts = presets.load(name), ["A joy from start to finish.", "Two dull hours."]
    assert [each.label for each in model.classify(texts)] == ["POSITIVE", "NEGATIVE"]
    oracle = tiny.oracle(presets.info(name).source, "AutoModelForSequenceClassification")
    padded = model.tokenizer.pad(texts)
    assert_close(model(padded), oracle(**tiny.their_inputs(padded)).logits)
    model = presets.load("distilbert-base-cased-distilled-squad")
    assert model.answer("Where is it?", "The tower stands in Paris.")[0].text == "Paris"


def test_gpt_matches_transformers():
    import torch
    import transformers

    model, info = presets.load("openai-gpt"), presets.info("openai-gpt")
    oracle = tiny.oracle(info.source, "OpenAIGPTLMHeadModel", revision=info.revision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(info.source, revision=info.revision)
    prompts, expected = ["the", "She opened the old"], []
    for prompt in prompts:
        ids = oracle.generate(
            torch.tensor([tokenizer(prompt).input_ids]), max_new_tokens=8, do_sample=False
        )
        expected.append(ids[0, -8:].tolist())
    assert model.generate_ids(prompts, 8) == expected
    assert_close(model({"token_ids": ids.numpy()}), oracle(ids).logits, 1e-3)
    assert model.generate("She opened the old door and", stop="\n") == " stepped inside."
