"""The `--output` of a training command: the model, `checkpoints/`, `log.csv` and `tensorboard/`."""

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
        import keras

        from bertzoo.backends import backend
        from bertzoo.checkpoints.checkpoint import check_can_save_to

        bertzoo.distribute()
        check_can_save_to(path)
        keras.utils.set_random_seed(seed)
        self.path, self.checkpoints, self.tensorboard = path, path / "checkpoints", tensorboard
        self.is_first_process = not backend().replicas().process

    def say(self, message: str) -> None:
        if self.is_first_process:
            print(message, file=sys.stderr)

    def loggers(self) -> list[Any]:
        import keras

        loggers = [keras.callbacks.CSVLogger(self.path / "log.csv")]
        if self.tensorboard:
            loggers.append(
                keras.callbacks.TensorBoard(self.path / "tensorboard", write_graph=False)
            )
        return loggers

    def tokenizer(self, corpus: Corpus, size: int, lowercase: bool) -> Tokenizer:
        """Learn a vocabulary, unless this run's checkpoints were made with one already."""
        folder = self.checkpoints / f"vocabulary-{size}-{'uncased' if lowercase else 'cased'}"
        if folder.exists() and any(self.checkpoints.glob("step-*")):
            return bertzoo.presets.tokenizer(folder)
        tokenizer = corpus.train_tokenizer(size, lowercase)
        self.say(f"Learned a vocabulary of {len(tokenizer.vocabulary):,} tokens.")
        if self.is_first_process:
            with replacing_files(folder) as draft:
                for name, text in tokenizer_files(tokenizer).items():
                    (draft / name).write_text(text, encoding="utf-8")
        return tokenizer
