"""The `--output` of a training command: the model, `checkpoints/`, `log.csv` and `tensorboard/`."""

import random
from pathlib import Path
from typing import Any

import bertzoo
from bertzoo.checkpoints.tokenizer_files import tokenizer_files
from bertzoo.cli.printing import say
from bertzoo.data.corpus import Corpus
from bertzoo.storage import check_not_an_input, check_writable, current_file, replacing_files
from bertzoo.text.tokenizer import Tokenizer

_MODEL_FILES = (
    *("config.json", "model.safetensors", "pytorch_model.bin", "model.onnx", "modules.json"),
    *("tokenizer.json", "tokenizer_config.json", "adapter_config.json"),
)


def model_file_in(folder: Path) -> str | None:
    """One that a save to this folder would replace, or make useless."""
    return next((name for name in _MODEL_FILES if current_file(folder, name)), None)


def check_is_own_folder(output: Path, model: str | None, *inputs: Any) -> None:
    """A run may replace only what it wrote. Whether the checkpoints are its own, `fit` checks."""
    check_writable(output)
    check_not_an_input(output, *inputs)
    if model and model_file_in(output) and Path(model).exists() and output.samefile(model):
        raise FileExistsError(f"{output} is the model to start from. Choose another --output.")
    # A run saves no model before its first checkpoint, and no log before it has that folder.
    checkpoints, log = output / "checkpoints", output / "log.csv"
    found = None if any(checkpoints.glob("step-*.safetensors")) else model_file_in(output)
    if log.exists():
        header = log.read_bytes().partition(b"\n")[0]
        is_ours = checkpoints.is_dir() and (not header or b"tokens_per_second" in header)
        found = found or (None if is_ours else log.name)
    if found:
        raise FileExistsError(
            f"{output} holds a {found} that is not from this run, and would be lost. Choose "
            "another --output, or delete that folder."
        )


class RunFolder:
    """Making one starts the framework, on every device and process."""

    def __init__(self, path: Path, seed: int, tensorboard: bool) -> None:
        from bertzoo.backends.distribution import distribution
        from bertzoo.checkpoints.checkpoint import check_can_save_to

        bertzoo.distribute()
        check_can_save_to(path)
        # It seeds Keras's initialisers. Keras's own call would import every framework.
        random.seed(seed)
        self.path, self.checkpoints, self.tensorboard = path, path / "checkpoints", tensorboard
        self.is_first_process = not distribution.replicas().process

    def say(self, message: str) -> None:
        if self.is_first_process:
            say(message)

    def format_1_settings(self) -> dict[str, Any]:
        """Those of a stopped run in that format, which had other defaults. Else none."""
        from bertzoo.training.run_state import CheckpointFolder

        stored = CheckpointFolder(self.checkpoints).latest()
        return stored.fixed if stored and stored.holdout_seed is None else {}

    def loggers(self) -> list[Any]:
        import keras

        def add_step(epoch: int, logs: dict[str, Any]) -> None:
            logs["step"] = int(counter.model.optimizer.iterations.numpy())

        counter = keras.callbacks.LambdaCallback(on_epoch_end=add_step)
        loggers = [counter, keras.callbacks.CSVLogger(self.path / "log.csv")]
        if self.tensorboard:
            loggers.append(
                keras.callbacks.TensorBoard(self.path / "tensorboard", write_graph=False)
            )
        return loggers

    def tokenizer(
        self, corpus: Corpus, is_gpt: bool, size: int | None, lowercase: bool
    ) -> Tokenizer:
        """Learn a transformer's vocabulary, unless this run's checkpoints have one already."""
        size = size or (40478 if is_gpt else 30522)
        folder = self.checkpoints / f"vocabulary-{size}-{'uncased' if lowercase else 'cased'}"
        if folder.exists() and any(self.checkpoints.glob("step-*")):
            return bertzoo.presets.tokenizer(folder)
        tokenizer = corpus.train_tokenizer(size, lowercase, "bpe" if is_gpt else "wordpiece")
        self.say(f"Learned a vocabulary of {len(tokenizer.vocabulary):,} tokens.")
        if self.is_first_process:
            with replacing_files(folder) as draft:
                for name, text in tokenizer_files(tokenizer).items():
                    (draft / name).write_text(text, encoding="utf-8")
        return tokenizer
