"""Write this format version's fixtures: tiny random models in each form that users store.

Run it once, when `FORMAT_VERSION` rises. The older folders stay as they are, since every later
release must open them.
"""

import json
import shutil
import tempfile
from pathlib import Path

import bertzoo
from bertzoo.storage import FORMAT_VERSION
from bertzoo.text.vocabularies import train_bpe, train_word_piece

X, Y = ["a good cat", "a bad cat", "good, good", "bad dog"] * 2, ["yes", "no", "yes", "no"] * 2
TINY = {"weights": False, "num_layers": 1, "hidden_size": 4}
NO_DROPOUT = {"dropout": 0, "attention_dropout": 0, "max_positions": 16}
RUN = {"epochs": 4, "batch_size": 4, "learning_rate": 0.01, "seed": 0, "verbose": 0}


def transformer(preset, task, **options):
    learn = train_bpe if "gpt" in preset else train_word_piece
    tokenizer = learn(X, 50, lowercase=True)
    return bertzoo.presets.load(preset, task, tokenizer=tokenizer, **TINY | NO_DROPOUT | options)


def second_is_padding():
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "vocab.txt").write_text("[CLS]\n[PAD]\n[SEP]\n[UNK]\n[MASK]\nbad\n")
        return bertzoo.presets.tokenizer(path)


def models():
    def recurrent(preset, task=None, **options):
        options |= {} if "embeddings" in options else {"vocab_size": 50}
        return bertzoo.presets.load(preset, task, **TINY, **options)

    bert, labels = "bert-base-uncased", ["no", "yes"]
    elmo = recurrent("elmo", cell_size=2, filters=[(2, 2)], character_size=1)
    elmo.backbone.was_trained = True  # or it is refused as embeddings
    embedder = transformer(bert, "embedding", dense=[(3, "tanh")], normalize=True)
    return {
        "pretraining": transformer(bert, "pretraining"),
        "classification": transformer(
            bert,
            "classification",
            labels=labels,
            takes_pairs=False,
            columns={"text": ["a"], "count": 2},
        ),
        "regression": transformer("roberta-base", "regression", layer_mix=True),
        "tagging": transformer(
            "distilbert-base-uncased",
            "tagging",
            labels=["O", "B-X"],
            subwords=True,
            boundaries=[("3-9e5e43a8", 1)],
        ),
        "question-answering": transformer("albert-base-v2", "question-answering", embedding_size=2),
        "multiple-choice": transformer(bert, "multiple-choice"),
        "replaced-tokens": transformer("electra-base-discriminator", "pretraining"),
        "generation": transformer("openai-gpt", "generation"),
        "modernbert": transformer("ModernBERT-base", "classification", labels=labels, num_layers=2),
        "mpnet": bertzoo.presets.load(
            "all-mpnet-base-v2", tokenizer=second_is_padding(), **TINY, **NO_DROPOUT
        ),
        "gpt2": transformer("gpt2", "generation"),
        "lora": bertzoo.presets.load(transformer(bert, "regression"), lora=1),
        "siamese": bertzoo.Siamese(embedder, "nli", labels),
        "translation": recurrent("seq2seq-bahdanau"),
        "elmo": elmo,
        "bilstm": recurrent("bilstm-attention", labels=labels),
        "bilstm-on-elmo": recurrent("bilstm-attention", labels=labels, embeddings=elmo),
    }


def outputs(model):
    """A direct call, which every weight has a part in, as one list."""
    import keras
    import numpy as np

    model = model.product()
    inputs = model.tokenizer.pad(X[2:4])
    inputs |= {"target_ids": inputs["token_ids"]} if model.task == "translation" else {}
    arrays = map(keras.ops.convert_to_numpy, keras.tree.flatten(model(inputs)))
    return np.concatenate([each.ravel()[:12] for each in arrays]).astype(float).round(6).tolist()


def main():
    import keras
    import numpy as np

    folder, expected = Path(__file__).with_name(f"format-{FORMAT_VERSION}"), {}
    folder.mkdir()
    for name, model in models().items():
        if hasattr(model, "learn_vocabulary"):
            model.learn_vocabulary(X)
        model.set_weights([np.random.normal(0, 0.5, each.shape) for each in model.get_weights()])
        bertzoo.presets.save(model, folder / name)
        bertzoo.presets.save(model, folder / f"{name}.keras")
        expected[name] = {"options": model.product().options, "outputs": outputs(model)}

    def stop_halfway(epoch, logs):
        if epoch == 2:
            shutil.copytree(folder / "whole-run", folder / "half-run")

    model = bertzoo.presets.load(folder / "classification")
    stop = keras.callbacks.LambdaCallback(on_epoch_begin=stop_halfway)
    model.fit(X, Y, **RUN, callbacks=stop, checkpoint_dir=folder / "whole-run", checkpoint_every=4)
    shutil.rmtree(folder / "whole-run")
    (folder / "half-run/lock").unlink(missing_ok=True)
    expected["half-run"] = {"outputs": outputs(model)}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
