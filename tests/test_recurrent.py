"""The BiLSTM, its given word vectors, and what all recurrent models share."""

import keras
import numpy as np
import pytest

import bertzoo
from bertzoo import layers, presets

import tiny
from tiny import array, assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.* has no published weights")

X = ["a good cat", "a bad cat", "the dog ran good", "bad bird", "good", "Ann left the bad park"] * 4
Y = ["yes", "no", "yes", "no", "yes", "no"] * 4


def bilstm(task=None, **options):
    keras.utils.set_random_seed(0)
    return presets.load("bilstm-attention", task, **{"hidden_size": 16, "dropout": 0} | options)


@pytest.fixture(scope="module")
def trained():
    model = bilstm(vocab_size=100)
    model.fit(X, Y, epochs=25, learning_rate=0.03, verbose=0, seed=0)
    return model


@pytest.mark.parametrize("backward", [False, True])
def test_each_text_of_a_row_gets_what_keras_lstm_gives_it_alone(backward):
    x = np.random.default_rng(0).normal(size=(1, 7, 4)).astype("f")
    ours = layers.Lstm(3, backward)
    theirs = keras.layers.LSTM(3, return_sequences=True, go_backwards=backward)
    packed = array(ours(x, np.int32([[1, 1, 1, 2, 2, 0, 0]])))
    theirs.build(x.shape)
    theirs.set_weights(ours.get_weights())
    for text in (slice(0, 3), slice(3, 5)):
        assert_close(packed[:, text], array(theirs(x[:, text]))[:, :: -1 if backward else 1], 1e-5)


def test_it_learns_its_vocabulary_and_its_labels(trained):
    assert [each.label for each in trained.classify(X[:6])] == Y[:6]
    assert trained.tokenizer("GOOD cat").tokens == ["[CLS]", "good", "cat", "[SEP]"]


def test_padding_and_neighbours_change_no_result(trained):
    texts = ["", *tiny.texts(12, longest=5)]
    together = trained.predict(texts)
    assert_close(together[3], trained.predict(texts[3:4])[0], 1e-5)
    assert_close(keras.ops.softmax(trained(trained.tokenizer.pad(texts, 40))), together, 1e-5)


def test_word_weights_are_those_of_the_pooling(trained):
    text = "a  goodcat, bad"
    weights = trained.word_weights(text)
    assert [each[:3] for each in weights] == [
        ("a", 0, 1),
        ("goodcat", 3, 10),
        (",", 10, 11),
        ("bad", 12, 15),
    ]
    by_token = trained.attention(text)[0, 0, 0]
    assert sum(each.score for each in weights) == pytest.approx(1)
    assert weights[-1].score == pytest.approx(by_token[-2])
    pooled = trained.backbone(trained.tokenizer.pad([text]))["pooled_output"]
    assert_close(pooled[0], by_token @ trained.features(text)[0], 1e-5)


@pytest.mark.parametrize("name", ["folder", "file.keras"])
def test_it_is_saved_whole(trained, tmp_path, name):
    presets.save(trained, tmp_path / name)
    assert presets.load(tmp_path / name).classify(X[:6]) == trained.classify(X[:6])
    swapped = presets.load(tmp_path / name, labels=["yes", "no"])
    assert_close(swapped.predict(X[:6]), trained.predict(X[:6])[:, ::-1], 1e-6)
    with pytest.warns(UserWarning, match="no trained classifier"):
        tagger = presets.load(tmp_path / name, "tagging", labels=["O", "B"])
    assert_close(tagger.features(X[0]), trained.features(X[0]), 1e-6)


@pytest.mark.once
def test_it_tags():
    words, tags = [["Ann", "left", "Oslo"], ["ann", "Oslo"]] * 4, [["P", "V", "L"], ["V", "L"]] * 4
    model = bilstm("tagging", vocab_size=100)
    model.fit(list(map(np.array, words)), tags, epochs=25, learning_rate=0.03, verbose=0)
    assert model.tag_words(words[:2]) == tags[:2]


@pytest.mark.once
def test_it_works_inside_a_keras_model(trained, tmp_path):
    batch = trained.tokenizer.pad(X[:3])
    inputs = {name: keras.Input((None,), dtype=each.dtype) for name, each in batch.items()}
    keras.Model(inputs, trained.backbone(inputs)["pooled_output"]).save(tmp_path / "own.keras")
    again = keras.saving.load_model(tmp_path / "own.keras").predict(batch, verbose=0)
    assert_close(again, presets.load(trained, "backbone").predict(X[:3])["pooled_output"], 1e-5)


@pytest.mark.once
def test_a_preset_without_weights_says_so_and_refuses_to_answer():
    with pytest.warns(UserWarning, match="no published weights"):
        model = presets.load("bilstm-attention", labels=[0, 1], vocab_size=100)
    assert presets.info("bilstm-attention").source is None
    with pytest.raises(ValueError, match="no trained classifier"):
        model.classify("good")
    with pytest.raises(ValueError, match="no vocabulary"):
        model.features("good")


@pytest.mark.once
def test_no_vocabulary_is_kept_from_refused_or_held_out_text():
    model = bilstm(vocab_size=100, labels=["no", "yes"])
    model.data.check(["zebra zebra"] * 2, ["no", "yes"])
    with pytest.raises(ValueError, match="not one of the model's"):
        model.fit(["zebra zebra"] * 2, ["no", "maybe"])
    model.fit(X, Y, validation_data=(["zebra zebra"] * 6, Y[:6]), epochs=1, verbose=0)
    assert "cat" in model.tokenizer.vocabulary
    assert "zebra" not in model.tokenizer.vocabulary


@pytest.mark.once
def test_a_huge_word_is_learned_in_parts():
    model = bilstm(vocab_size=100)
    model.learn_vocabulary(["abcdefghij" * 1000] * 2)
    assert max(map(len, model.tokenizer.vocabulary)) <= 100


@pytest.mark.once
def test_a_run_resumes(tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch:
                raise InterruptedError

    whole, broken, resumed = (bilstm(vocab_size=100, dropout=0.2) for _ in range(3))
    settings = {"epochs": 2, "seed": 0, "verbose": 0}
    whole.fit(X, Y, **settings)
    with pytest.raises(InterruptedError):
        broken.fit(X, Y, **settings, callbacks=Stop(), checkpoint_dir=tmp_path, checkpoint_every=1)
    resumed.fit(X, Y, **settings, checkpoint_dir=tmp_path)
    tiny.assert_same_weights(whole, resumed, 0)
    broken.fit(X, Y, **settings, checkpoint_dir=tmp_path)  # its own default rate would be lower now
    tiny.assert_same_weights(whole, broken, 0)
    with pytest.raises(ValueError, match="another tokenizer"):
        (stranger := bilstm(vocab_size=100)).fit(["a zebra"] * 24, Y, checkpoint_dir=tmp_path)
    assert stranger.lacks_vocabulary


@pytest.mark.once
def test_two_objectives_share_their_embedder_s_vocabulary():
    embedder = bilstm("embedding", vocab_size=100)
    first, second = (bertzoo.Siamese(embedder, "sts") for _ in range(2))
    first.fit(list(zip(X, X, strict=True)), [1.0] * 24, epochs=1, verbose=0)
    vocabulary = embedder.tokenizer.vocabulary
    second.fit([("a zebra", "a zebra")] * 2, [1.0] * 2, epochs=1, verbose=0)
    assert "cat" in vocabulary
    assert embedder.tokenizer.vocabulary == vocabulary


@pytest.mark.once
def test_a_run_does_not_resume_with_other_word_vectors(tmp_path):
    def fit(vectors):
        (tmp_path / "glove.txt").write_text(vectors)
        bilstm(embeddings=tmp_path / "glove.txt").fit(X, Y, checkpoint_dir=tmp_path / "run")

    fit("good 1 2\n")
    with pytest.raises(ValueError, match="another model's weights"):
        fit("good 1 3\n")


@pytest.mark.once
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("bilstm-attention", {"task": "generation"}, "has no generation"),
        ("bilstm-attention", {"hidden_size": 15}, "two directions"),
        ("bilstm-attention", {"num_heads": 2}, "no option `num_heads`"),
        ("bilstm-attention", {"embeddings": "elmo"}, "has no weights"),
        ("bilstm-attention", {"embeddings": "glove.txt"}, "no file glove.txt"),
        ("seq2seq-luong", {"attention": "genral"}, "Did you mean general"),
        ("elmo", {"task": "translation", "hidden_size": 8}, "needs seq2seq"),
    ],
)
def test_a_wrong_option_is_named(source, options, message):
    with pytest.raises((ValueError, TypeError, OSError), match=message):
        presets.load(source, **options)


VECTORS = "the 0.5 -1 0\ngood 1 2 3e0\nbad -1 -2 -3\n. . . 0 0 1\ncat 0 0 .5\n"


def test_given_word_vectors_stay_as_they_are(tmp_path):
    (tmp_path / "glove.txt").write_text(VECTORS)
    model = bilstm(embeddings=tmp_path / "glove.txt")
    model.fit(X, Y, epochs=25, learning_rate=0.03, verbose=0)
    presets.save(model, tmp_path / "run")
    (tmp_path / "glove.txt").unlink()
    again = presets.load(tmp_path / "run")
    assert [each.label for each in again.classify(["GOOD", "bad dog"])] == ["yes", "no"]
    ids = again.tokenizer("good bad zebra").token_ids[1:-1]
    assert array(again.backbone.tokens.table)[ids].tolist() == [[1, 2, 3], [-1, -2, -3], [0, 0, 0]]
    assert not again.backbone.tokens.trainable_weights


@pytest.mark.once
def test_a_word_of_a_vector_file_is_found_whole_or_not_at_all(tmp_path):
    (tmp_path / "a.txt").write_text("cat 1\n##s 2\n北京 3\n", encoding="utf-8")
    tokens = bilstm(embeddings=tmp_path / "a.txt").tokenizer("cats 北京").tokens
    assert tokens == ["[CLS]", "[UNK]", "北京", "[SEP]"]


@pytest.mark.once
@pytest.mark.parametrize(
    "text",
    [
        f"5 3\n{VECTORS}",
        VECTORS.replace("\n", " \r\n\r\n"),
        "\ufeff" + VECTORS.replace(" ", "\t"),
    ],
)
def test_each_tool_s_vector_file_reads_alike(tmp_path, text):
    from bertzoo.baselines.word_vectors import read_word_vectors

    (tmp_path / "a.vec").write_text(text, newline="")
    words, vectors = read_word_vectors(tmp_path / "a.vec", None)
    assert (words, vectors[1].tolist()) == (["the", "good", "bad", ". . .", "cat"], [1, 2, 3])
    assert read_word_vectors(tmp_path / "a.vec", 2)[0] == ["the", "good"]


@pytest.mark.once
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"9 3\n{VECTORS}", "cut off"),
        (VECTORS + "dog 0.1 0.2\n", "line 6 is not a word and then 3 numbers"),
        (VECTORS + "dog 0.1 0.2 0.3 0.4\n", "line 6"),
        (VECTORS + "dog 1 nan 3\n", "line 6"),
        ("My vectors\n" + VECTORS, "line 1"),
        ("", "empty"),
    ],
)
def test_a_faulty_vector_file_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        bertzoo.presets.load("bilstm-attention", embeddings=tmp_path / "a.txt")
