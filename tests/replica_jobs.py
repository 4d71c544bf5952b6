"""Short runs of each task, whose results must not depend on the number of replicas."""

import json

import keras
import numpy as np

import bertzoo

import tiny

X = tiny.texts(11)
WORDS = [text.split() for text in X]
JOBS = {
    "classification": ({}, {"x": X, "y": [index % 3 for index in range(11)], "recompute": True}),
    "tagging": ({}, {"x": WORDS, "y": [list(map(len, each)) for each in WORDS], "accumulate": 2}),
    "question-answering": (
        {"lora": 2},
        {"x": [("who", text) for text in X], "y": [(each[0], 0) for each in WORDS]},
    ),
    "multiple-choice": ({}, {"x": [(text, X[: 2 + len(text) % 2]) for text in X], "y": [1] * 11}),
    "embedding": ({}, {"x": list(zip(X, X[::-1], strict=True)), "y": np.linspace(0, 5, 11)}),
    "pretraining": ({"max_length": 32}, {"x": tiny.documents(6)}),
}


def run_all(source, gpt, folder, resume_from):
    """Saves each model in `folder`, and returns its logs. The pretraining run is a resumed one."""
    logs = {}
    for task, (options, arguments) in JOBS.items():
        model = bertzoo.presets.load(gpt if task == "multiple-choice" else source, task, **options)
        model = bertzoo.Siamese(model, "sts") if task == "embedding" else model
        validation = arguments["x"] if task == "pretraining" else (arguments["x"], arguments["y"])
        history = model.fit(
            **arguments,
            batch_size=5,
            steps=4,
            validation_data=validation,
            learning_rate=1e-3,
            seed=0,
            verbose=0,
            checkpoint_dir=resume_from if task == "pretraining" else None,
            callbacks=[keras.callbacks.CSVLogger(f"{folder}/{task}.csv")],
        ).history
        bertzoo.presets.save(model, f"{folder}/{task}")
        logs |= {f"{task} {name}": history[name][-1] for name in history if "loss" in name}
    return logs


def main(*paths):
    if keras.config.backend() == "tensorflow":
        import os

        import tensorflow as tf

        halves = [tf.config.LogicalDeviceConfiguration()] * (1 if "TF_CONFIG" in os.environ else 2)
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
    assert bertzoo.distribute() == 2
    print(json.dumps(run_all(*paths)))
