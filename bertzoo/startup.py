"""What must happen around `import keras`, whoever imports it and whenever.

Before: choose a backend that is installed. After: tell Keras the names of our classes, so that
`keras.saving.load_model` finds them. `import bertzoo` itself imports no framework.
"""

import gc
import importlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

BACKENDS = ("jax", "torch", "tensorflow")
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage")
# Keras imports many libraries wherever they are installed. It will not find those that are in here.
UNWANTED: set[str] = set()
# These are slow to import, and Keras needs them only for sound and images.
_RARELY_USED = ("scipy.signal", "matplotlib.pyplot")

BASELINE_LAYERS = """AttentionDecoder AttentionPooling BahdanauAttention CharacterCnn Highway Lstm
    LuongAttention ProjectedLstm TokenTable"""
SAVED_CLASSES = f"""{BASELINE_LAYERS} BiLstm Elmo Translation TwoWayLanguageModel
    Classifier Embeddings EncoderBlock FeedForward LayerMix MaskedTokenHead NextSentenceHead Norm
    NormalizedPooler Pooler PreNormBlock Projection RelativePositionBias ReplacedTokenHead
    SelfAttention VectorHead Transformer
    Backbone Classification Embedding Generation MultipleChoice Pretraining QuestionAnswering
    Regression ReplacedTokens Siamese Tagging""".split()


def choose_backend() -> str:
    """`KERAS_BACKEND`, else the backend in keras.json if it is installed, else one that is."""
    installed = [name for name in BACKENDS if find_spec(name)]
    if wanted := os.environ.get("KERAS_BACKEND"):
        if wanted in BACKENDS and wanted not in installed:
            raise ImportError(
                f"KERAS_BACKEND is {wanted}, which is not installed: add the extra [{wanted}]."
            )
        return wanted
    if not installed:
        raise ImportError("No backend is installed: add the extra [jax], [torch] or [tensorflow].")
    preferred = _backend_in_keras_json()
    return preferred if preferred in installed else installed[0]


def _backend_in_keras_json() -> str:
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    try:
        return json.loads((home / "keras.json").read_bytes()).get("backend", "")
    except OSError, ValueError:
        return "tensorflow"  # what Keras is about to write there, so that the next run agrees


def watch_for_keras() -> None:
    if "keras" in sys.modules:
        _announce_classes(sys.modules["keras"])
    else:
        sys.meta_path.insert(0, _KerasFinder())


class _KerasFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "keras" else None
        if spec and spec.origin:
            spec.loader = _KerasLoader(name, spec.origin)
        return spec


class _KerasLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        os.environ["KERAS_BACKEND"] = choose_backend()
        if os.environ["KERAS_BACKEND"] == "torch" and _HUGE_PAGES.exists():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages: see docs/speed.md
        with _quick_imports():
            super().exec_module(module)
        _announce_classes(module)
        sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _KerasFinder)]


@contextmanager
def _quick_imports() -> Iterator[None]:
    hidden: dict[str, Any] = dict.fromkeys(UNWANTED - {os.environ["KERAS_BACKEND"]})
    for name in _RARELY_USED:
        if (package := name.partition(".")[0]) not in hidden and find_spec(package):
            hidden[name] = _Deferred(name)
    hidden = {name: module for name, module in hidden.items() if name not in sys.modules}
    sys.modules.update(hidden)
    collects = gc.isenabled()
    gc.disable()  # an import makes a million objects, and next to no garbage
    try:
        yield
    finally:
        for name in hidden:
            if sys.modules.get(name) is hidden[name]:
                sys.modules.pop(name, None)
        if collects:
            gc.enable()


class _Deferred(ModuleType):
    """Imports the module of its name when it is first used."""

    __file__ = None  # which `inspect` reads of every module

    def __getattr__(self, attribute: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), attribute)


def saved_class(name: str) -> Any:
    """One of `SAVED_CLASSES`."""
    importlib.import_module("bertzoo.loading")  # which imports them all, and so registers them
    return sys.modules["keras"].saving.get_custom_objects()[f"bertzoo>{name}"]


def _announce_classes(keras: ModuleType) -> None:
    # The real import cannot happen here: it may be that very module which is importing Keras.
    for name in SAVED_CLASSES:
        keras.saving.get_custom_objects().setdefault(f"bertzoo>{name}", _StandIn(name))


@dataclass(frozen=True)
class _StandIn:
    """Holds a class's place in Keras's registry until importing its module replaces it."""

    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return saved_class(self.name).from_config(config)
