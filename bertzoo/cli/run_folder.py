"""The `--output` of a training command: the model, `checkpoints/`, `log.csv` and `tensorboard/`."""

import random
import sys
from pathlib import Path
from typing import Any

import bertzoo
from bertzoo.checkpoints.tokenizer_files import tokenizer_files
from bertzoo.data.corpus import Corpus
from bertzoo.storage import replacing_files
from bertzoo.text.tokenizer import Tokenizer


class RunFolder:
    """Making one starts the framework, on every device and process."""

    def __init__(self, path: Path, seed: int, tensorboard: bool) -> None:
        from bertzoo.backends import backend
        from bertzoo.checkpoints.checkpoint import check_can_save_to

        bertzoo.distribute()
        check_can_save_to(path)
        # It seeds Keras's initialisers. Keras's own call would import every framework.
        random.seed(seed)
        self.path, self.checkpoints, self.tensorboard = path, path / "checkpoints", tensorboard
        self.is_first_process = not backend().replicas().process

    def say(self, message: str) -> None:
        if self.is_first_process:
            print(message, file=sys.stderr)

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
