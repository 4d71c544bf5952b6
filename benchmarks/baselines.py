"""Time the recurrent models on KERAS_BACKEND: python benchmarks/baselines.py SST2_TRAIN_TSV

The BiLSTM stands beside Keras's own `Bidirectional(LSTM)` of the same size.
"""

import random
import sys
import time
import warnings
from typing import Any

import bertzoo  # isort: skip  (first, so that it chooses the backend)
import keras
import numpy as np

BATCH_SIZE, STEPS = 128, 24


def fit_speed(model: Any, *data: Any, **options: Any) -> float:
    return model.fit(*data, epochs=2, verbose=0, **options).history["tokens_per_second"][-1]


def keras_speed(tokenizer: Any, x: list[str], y: list[int], grouped: bool) -> float:
    """Batches are padded to the longest text of all, or `grouped` by length into a few widths."""
    layers, padded = keras.layers, tokenizer.pad(x)
    lengths = padded["padding_mask"].sum(axis=1)
    lstm = layers.Bidirectional(layers.LSTM(128))
    model = keras.Sequential(
        [layers.Embedding(20_000, 256, mask_zero=True), layers.Dropout(0.3), lstm, layers.Dense(1)]
    )
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(global_clipnorm=1.0), loss)
    batches = []
    for members in (lengths.argsort() if grouped else np.arange(len(x))).reshape(STEPS, -1):
        width = -(-lengths[members].max() // 8) * 8 if grouped else None
        batches.append((padded["token_ids"][members, :width], np.float32(y)[members]))
    for _ in range(2):
        started = time.perf_counter()
        for batch in batches:
            model.train_on_batch(*batch)
    return lengths.sum() / (time.perf_counter() - started)


def main() -> None:
    warnings.simplefilter("ignore")
    examples = list(zip(*bertzoo.read(sys.argv[1]), strict=True))
    x, y = map(list, zip(*random.Random(0).sample(examples, BATCH_SIZE * STEPS), strict=True))
    bilstm, translator = map(bertzoo.presets.load, ("bilstm-attention", "seq2seq-luong"))
    speeds = {
        "BiLSTM, fit": fit_speed(bilstm, x, y, batch_size=BATCH_SIZE),
        "Keras's, padded": keras_speed(bilstm.tokenizer, x, y, grouped=False),
        "Keras's, grouped": keras_speed(bilstm.tokenizer, x, y, grouped=True),
        "Translation, fit": fit_speed(translator, x[:1024], x[:1024], batch_size=64),
    }
    elmo = bertzoo.presets.load("elmo", "backbone")
    for _ in range(2):
        started = time.perf_counter()
        count = sum(each.shape[1] for each in elmo.features(x[:600]))
    speeds["ELMo, features"] = count / (time.perf_counter() - started)
    for name, speed in speeds.items():
        print(f"| {keras.config.backend()} | {name} | {speed:,.0f} tokens/s |")


if __name__ == "__main__":
    main()
