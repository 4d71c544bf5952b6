"""keras-nlp, with our copy of the weights.

Its preprocessor pads to 512 as it comes. Here it is spared that: a batch is padded to a multiple
of 64, or for an expert of 16.
"""

import functools
from typing import Any

import keras

import bertzoo

from contenders import encoder_around
from contenders.bertzoo import load, time_fit


def encoder(work: Any) -> Any:
    backbone = bertzoo.to_keras_nlp(load(work, "backbone"))
    backbone.compile(jit_compile=keras.config.backend() != "torch")

    def run(batch: Any) -> Any:
        ids, mask = (batch[name].astype("int32") for name in ("input_ids", "attention_mask"))
        inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": mask}
        return backbone.predict_on_batch(inputs)["sequence_output"].astype("float32")

    return encoder_around(work, run, pad_to=16 if work.is_expert else 64)


def fine_tune(work: Any) -> tuple[float, float, float]:
    """Every batch is padded to the longest pair of all, so it is spared the very longest."""
    vars(work).update(work.grouped)
    ours = load(work, "regression")
    model, inputs = bertzoo.to_keras_nlp(ours), ours.tokenizer.pad(list(map(tuple, work.pairs)))
    model.preprocessor = ours = None
    optimizer = keras.optimizers.AdamW(3e-5, global_clipnorm=1.0)
    model.compile(optimizer, "mse", metrics=None, jit_compile=keras.config.backend() != "torch")
    scores = keras.ops.convert_to_numpy(work.scores)
    return time_fit(functools.partial(model.fit, inputs, scores, batch_size=work.batch_size))
