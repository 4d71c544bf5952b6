"""bertzoo, through its verbs and `fit`."""

import functools
import time
from typing import Any

import bertzoo


def load(work: Any, task: str | None, source: Any = None, **options: Any) -> Any:
    dtype = "mixed_bfloat16" if work.dtype == "bfloat16" else work.dtype
    return bertzoo.presets.load(source or work.checkpoint, task, dtype=dtype, **options)


def time_fit(fit: Any) -> tuple[float, float, float]:
    """The seconds to the end of the first step, of the second epoch, and of all of `fit`."""
    import keras

    steps, epochs, started = [], [], time.perf_counter()

    class Clock(keras.callbacks.Callback):
        async_safe = True  # or Keras would make a GPU wait after each step

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            if not steps:
                steps.append((float(logs["loss"]), time.perf_counter()))  # waits for the device

        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            epochs.append(time.perf_counter())

    fit(epochs=2, callbacks=[Clock()], verbose=0)
    return steps[0][1] - started, epochs[1] - epochs[0], time.perf_counter() - started


def encoder(work: Any) -> Any:
    return load(work, "embedding").encode


def classifier(work: Any) -> Any:
    return load(work, None, work.folder / "classifier").predict


def fine_tune(work: Any) -> tuple[float, float, float]:
    pairs = list(map(tuple, work.pairs))
    model = load(work, "regression", lora=work.lora_rank)
    return time_fit(functools.partial(model.fit, pairs, work.scores, work.batch_size))


def pretrain(work: Any, rows: int, length: int) -> tuple[float, float, float, int]:
    model, steps = load(work, "pretraining", max_length=length), work.pretraining_steps
    fit = functools.partial(model.fit, work.documents, batch_size=rows, steps_per_epoch=steps)
    return *time_fit(fit), steps * rows * length


def generator(work: Any) -> Any:
    return load(work, None, work.folder / "gpt").generate_ids


def mask_filler(work: Any) -> Any:
    model = load(work, None)
    return lambda text: model.fill_mask(text)[0].token
