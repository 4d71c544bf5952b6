"""A published ELMo: an options.json and an HDF5 file of weights, as bilm-tf writes them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.baselines.characters import WORD_LENGTH
from bertzoo.baselines.config import ElmoConfig
from bertzoo.checkpoints.files import Files
from bertzoo.checkpoints.tensors import Tensors

ELMO_OPTIONS = "*options.json"


def read_elmo(files: Files) -> tuple[ElmoConfig, Tensors]:
    config = _read_options(_only(files, ELMO_OPTIONS))
    path, units = _only(files, "*weights*.h*5"), config.hidden_size // 2

    def stored(name: str, part: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Any:
        return lambda: part(_read_array(path, name))

    tensors = {
        "words.characters.table": stored("char_embed"),
        "words.out.kernel": stored("CNN_proj/W_proj"),
        "words.out.bias": stored("CNN_proj/b_proj"),
    }
    for at in range(len(config.filters)):
        tensors[f"words.filters_{at}.kernel"] = stored(f"CNN/W_cnn_{at}", _windows_flat)
        tensors[f"words.filters_{at}.bias"] = stored(f"CNN/b_cnn_{at}")
    for at in range(config.num_highways):
        for ours, theirs in (("gate", "carry"), ("transform", "transform")):
            tensors[f"words.highway_{at}.{ours}.kernel"] = stored(f"CNN_high_{at}/W_{theirs}")
            tensors[f"words.highway_{at}.{ours}.bias"] = stored(f"CNN_high_{at}/b_{theirs}")
    for direction, way in enumerate(("forward", "backward")):
        for at in range(config.num_layers):
            cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{at}/LSTMCell"
            tensors |= {
                f"{way}_{at}.gates.kernel": stored(f"{cell}/W_0", lambda both: both[:units]),
                f"{way}_{at}.feedback": stored(f"{cell}/W_0", lambda both: both[units:]),
                f"{way}_{at}.gates.bias": stored(f"{cell}/B"),
                f"{way}_{at}.narrowing": stored(f"{cell}/W_P_0"),
            }
    return config, {f"backbone.{name}": read for name, read in tensors.items()}


def _only(files: Files, pattern: str) -> Path:
    if len(found := files.matching(pattern)) != 1:
        raise FileNotFoundError(f"{files.name} must hold one {pattern}, and has {len(found)}.")
    return found[0]


def _read_options(path: Path) -> ElmoConfig:
    try:
        options = json.loads(path.read_bytes())
        lstm, cnn = options["lstm"], options["char_cnn"]
        if cnn["max_characters_per_token"] != WORD_LENGTH:
            raise ValueError(f"max_characters_per_token must be {WORD_LENGTH}")
        return ElmoConfig(
            num_layers=lstm.get("n_layers", 1),
            hidden_size=2 * lstm["projection_dim"],
            cell_size=lstm["dim"],
            cell_clip=lstm.get("cell_clip"),
            output_clip=lstm.get("proj_clip"),
            skip_connections=lstm["use_skip_connections"],
            character_size=cnn["embedding"]["dim"],
            filters=cnn["filters"],
            num_highways=cnn.get("n_highway") or 0,
            activation=cnn["activation"],
        )
    except (KeyError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not an ELMo that bertzoo runs: {fault}.") from None


def _read_array(path: Path, name: str) -> np.ndarray:
    import h5py

    try:
        with h5py.File(path) as file:
            array = file[name]
            if array.file != file or array.external or array.is_virtual:
                raise ValueError(f"{path} takes {name} from another file.")
            return array[...]
    except KeyError:
        raise ValueError(f"{path} lacks the weight {name}.") from None
    except OSError as error:
        raise ValueError(f"{path} is damaged or cut off: {error}") from None


def _windows_flat(kernel: np.ndarray) -> np.ndarray:
    return kernel.reshape(-1, kernel.shape[-1])
