import functools
import gc
import os
import signal
import sys
import warnings
import zlib

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import bertzoo  # first, so that it chooses the backend
from bertzoo.cli import main

import tiny

ON_EACH = ("test_backbone", "test_backends", "test_replicas", "test_stored", "test_tutorials")


def pytest_addoption(parser):
    parser.addoption(
        "--large",
        action="store_true",
        help="also every test on every backend, every family with every task, every preset (6 GB)",
    )
    parser.addoption("--shard", default="1/1", help="such as 2/3: the second of every three files")


def is_this_backend_s_turn(item):
    """Compiling takes most of CI's time, so JAX and TensorFlow each take a third of the rest."""
    import keras

    backend, names = keras.config.backend(), {mark.name for mark in item.iter_markers()}
    is_for_each = names & {"hub", "usual_xla", "skipif"} or item.path.stem in ON_EACH
    turn = ("jax", "tensorflow", "torch")[zlib.crc32(item.nodeid.encode()) % 3]
    return backend in ("torch", turn) or is_for_each


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--large"):
        items[:] = [item for item in items if not item.get_closest_marker("large")]
        items[:] = filter(is_this_backend_s_turn, items)
    number, count = map(int, config.getoption("--shard").split("/"))
    files = sorted(config.rootpath.glob("tests/test_*.py"))[number - 1 :: count]
    items[:] = [item for item in items if item.path in files]


@pytest.fixture(scope="module", autouse=True)
def compiled_programs_are_freed():
    yield
    if jax := sys.modules.get("jax"):
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def real_weights_are_freed(request):
    """Models hold reference cycles, and Python does not see how large they are."""
    yield
    if request.node.get_closest_marker("hub"):
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    os.environ["BERTZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """A job in the background starts with it ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint("BertForMaskedLM", ...) is the folder of a tiny random transformers model."""

    @functools.cache
    def make(architecture="BertForPreTraining", **settings):
        return tiny.write_checkpoint(
            tmp_path_factory.mktemp(architecture), architecture, **settings
        )

    return make


@pytest.fixture(scope="session")
def gpt(tmp_path_factory):
    return tiny.write_gpt(tmp_path_factory.mktemp("gpt"))


@pytest.fixture(scope="session")
def pretrained(checkpoint):
    return bertzoo.presets.load(checkpoint())


@pytest.fixture
def classifier(checkpoint):
    """Loads a trained classifier for the labels 0, 1 and 2, without dropout."""
    folder = checkpoint("BertForSequenceClassification", num_labels=3, num_hidden_layers=1)
    return functools.partial(bertzoo.presets.load, folder, labels=[0, 1, 2])


@pytest.fixture(scope="session")
def fresh(tmp_path_factory):
    """fresh(task) is a new one-layer model that can learn a few examples by heart."""
    vocabulary = tiny.write_vocabulary(tmp_path_factory.mktemp("vocabulary"))
    sizes = {"num_layers": 1, "hidden_size": 32, "num_heads": 2, "max_positions": 128}

    def make(task, **options):
        import keras

        keras.utils.set_random_seed(0)
        options = {
            "tokenizer": vocabulary,
            "dropout": 0,
            "attention_dropout": 0,
            **sizes,
            **options,
        }
        return bertzoo.presets.load("bert-base-uncased", task, weights=False, **options)

    return make


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in `tmp_path`, and returns stdout and stderr; if it fails, its one line."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["bertzoo", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit, warnings.catch_warnings():
            main()
        assert bool(exit.value.code) == fails, exit.value.code
        out, err = capsys.readouterr()
        if not fails:
            return out, err
        message = exit.value.code if isinstance(exit.value.code, str) else err.strip()
        assert (out, message.count("\n"), message[:7]) == ("", 0, "error: ")
        return message

    return command


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv", written_in="utf-8", **options):
        (tmp_path / name).write_bytes(content.encode(written_in))
        return bertzoo.read(tmp_path / name, **options)

    return write_and_read
