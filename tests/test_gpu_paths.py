"""All that a CPU can check of the paths that a GPU takes, and the CPU's own replay."""

import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import bertzoo
from bertzoo import presets
from bertzoo.backends import self_check
from bertzoo.backends.compiling import compiler
from bertzoo.backends.distribution import Accelerator, distribution
from bertzoo.backends.kernels import kernels
from bertzoo.layers import AttentionPattern

import tiny
from tiny import assert_close

TEXTS = tiny.texts(24, 6)
on_jax = pytest.mark.skipif(keras.config.backend() != "jax", reason="JAX's")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(distribution, "accelerators", lambda: [Accelerator("card", True)])
    monkeypatch.setattr(self_check, "_VERDICTS", {})


@pytest.fixture
def graphs(monkeypatch):
    """Stands in for CUDA graphs, and counts each one's launches.

    Like them, it replays kernels on fixed memory, and refuses a copy to or from the host.
    """
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import tree_leaves

    from bertzoo.backends.compiling import cuda_graph
    from bertzoo.backends.kernels import fused_adamw

    launches = []

    class Capture(TorchDispatchMode):
        def __init__(self):
            super().__init__()
            self.calls = []

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.__name__.startswith(("_local_scalar", "lift_fresh", "nonzero", "is_nonzero")):
                raise RuntimeError(f"{func} needs the host")
            result = func(*args, **kwargs or {})
            self.calls.append((func, args, kwargs or {}, result))
            return result

    def capture(run, pool):
        with Capture() as mode:
            outputs = run()
        launches.append(0)
        number = len(launches) - 1

        @torch.no_grad()
        def launch():
            launches[number] += 1
            for func, args, kwargs, result in mode.calls:
                fresh = func(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.data.copy_(new)

        return launch, outputs

    monkeypatch.setattr(cuda_graph, "is_available", lambda: True)
    monkeypatch.setattr(cuda_graph, "new_pool", lambda: None)
    monkeypatch.setattr(cuda_graph, "capture", capture)
    monkeypatch.setattr(fused_adamw, "reads_freely", lambda _: False)
    monkeypatch.setattr(kernels, "onednn_dtypes", [])
    return launches


PAIRS = list(zip(TEXTS, TEXTS[::-1], strict=True))
JOBS = {
    "classification": (TEXTS, [0, 1, 2] * 8),
    "regression": (PAIRS, np.linspace(0, 5, 24)),
    "tagging": ([each.split() for each in TEXTS], [["A"] * len(it.split()) for it in TEXTS]),
    "question-answering": ([(it, f"the cat {it}") for it in TEXTS], [("cat", 4)] * 24),
    "multiple-choice": ([(it, ["cat", "dog"]) for it in TEXTS], [0, 1] * 12),
    "pretraining": (tiny.documents(6), None),
    "embedding": (PAIRS, None),
}


def trained(checkpoint, task):
    keras.utils.set_random_seed(0)
    options = {"max_length": 32} if task == "pretraining" else {}
    options |= {"labels": ["A", "B"]} if task == "tagging" else {}
    model = presets.load(checkpoint(), task, dropout=0.1, **options)
    model = bertzoo.Siamese(model, "contrastive") if task == "embedding" else model
    history = model.fit(*JOBS[task], batch_size=12, steps=8, learning_rate=1e-3, seed=0, verbose=0)
    return model, history.history["loss"]


@pytest.mark.once
@pytest.mark.filterwarnings("error:.*self-check")
@pytest.mark.parametrize("task", JOBS)
def test_a_training_step_needs_no_host_and_replays_as_a_graph(task, checkpoint, request):
    plain, losses = trained(checkpoint, task)
    launches = request.getfixturevalue("graphs")
    replayed, replayed_losses = trained(checkpoint, task)
    assert sum(launches) >= 3
    assert_close(replayed_losses, losses)
    tiny.assert_same_weights(replayed, plain, 2e-4)


@pytest.mark.once
@pytest.mark.parametrize("fault", ["an error", "nothing"])
def test_training_goes_on_unharmed_where_a_graph_fails(fault, checkpoint, request, monkeypatch):
    plain, _ = trained(checkpoint, "classification")
    request.getfixturevalue("graphs")

    def broken(run, pool):
        outputs = run()
        assert fault == "nothing", "out of memory"
        return lambda: None, outputs

    monkeypatch.setattr("bertzoo.backends.compiling.cuda_graph.capture", broken)
    with pytest.warns(UserWarning, match="CUDA graph failed its self-check"):
        model, _ = trained(checkpoint, "classification")
    tiny.assert_same_weights(model, plain, 2e-4)


@pytest.mark.once
@pytest.mark.filterwarnings("error:.*self-check")
@pytest.mark.parametrize("way", ["tape", "graph"])
@pytest.mark.parametrize("family", ["Bert", "ModernBert", "MPNet"])
def test_a_replay_answers_other_texts_and_follows_the_weights(way, family, checkpoint, request):
    launches = request.getfixturevalue("graphs") if way == "graph" else None
    source, texts = checkpoint(f"{family}Model"), ["a cat", "a dog", "the cat", "the dog"]
    model = presets.load(source, "embedding", dtype="mixed_bfloat16")
    calls, forward = [], model.backbone.encode
    object.__setattr__(model.backbone, "encode", lambda *it: calls.append(1) or forward(*it))
    texts = [
        it
        for it in texts
        if len(model.tokenizer(it).tokens) == len(model.tokenizer("a cat").tokens)
    ] * 3
    kernel = model.backbone.blocks[0].feed_forward.down.kernel
    for change in (
        lambda: None,
        lambda: kernel.assign(-kernel),
        lambda: kernel.value.data.mul_(-9),
    ):
        change()
        expected = model.encode(texts * 1 + TEXTS * 9)[: len(texts)]
        calls.clear()
        assert_close(np.stack([model.encode(text) for text in texts]), expected, 0.03)
        assert len(calls) == (4 if launches is not None else 3) < len(texts)


@pytest.mark.once
def test_threads_that_share_a_graph_get_their_own_answers(checkpoint, graphs):
    model, texts = presets.load(checkpoint(), "embedding"), [f"a {it}" for it in tiny.WORDS[:8]] * 8
    expected = [model.encode(text) for text in texts]
    with ThreadPoolExecutor(8) as threads:
        assert_close(list(threads.map(model.encode, texts)), expected)
    assert sum(graphs) > len(texts)


@pytest.mark.once
def test_a_tape_is_not_replayed_once_python_has_read_a_value():
    import torch

    from bertzoo.backends.compiling.tape import Tape

    inputs = {"x": torch.ones(2)}
    assert Tape.record(lambda it: it["x"] * float(it["x"].sum()), inputs)[1] is None
    _, replay = Tape.record(lambda it: torch.zeros(2).add_(it["x"]).split(1), inputs)
    assert [list(map(float, replay({"x": torch.arange(2.0)}))) for _ in "ab"] == [[0, 1]] * 2


def flash_by_its_documentation(
    query, key, value, offsets, _, longest, __, rate, causal, *_r, **sides
):
    import torch

    assert offsets.dtype == torch.int32
    assert (offsets[0], offsets[-1]) == (0, len(query))
    assert 0 <= offsets.diff().min() <= offsets.diff().max() <= longest
    parts = []
    for q, k, v in zip(
        *(it.split(offsets.diff().tolist()) for it in (query, key, value)), strict=True
    ):
        mask = torch.ones(len(q), len(q), dtype=bool).triu(-sides.get("window_size_left", longest))
        mask = mask.tril(0 if causal else sides.get("window_size_right", longest))
        heads = (it.transpose(0, 1).float() for it in (q, k, v))
        parts.append(torch.nn.functional.scaled_dot_product_attention(*heads, mask).transpose(0, 1))
    return (torch.cat(parts).to(query.dtype),)


@pytest.mark.once
@pytest.mark.parametrize("family", ["Bert", "ModernBert"])
def test_offsets_give_what_the_dense_mask_gives(family, checkpoint, as_on_a_gpu, monkeypatch):
    import torch

    source = checkpoint(f"{family}Model", max_position_embeddings=256)
    model = presets.load(source, "embedding", dtype="mixed_bfloat16")
    texts, used = [*TEXTS, "cat " * 150 + "dog", "a bird " * 70], []
    expected = model.encode(texts)
    monkeypatch.setattr("bertzoo.backends.kernels.flash_attention.has_kernel", lambda _: True)
    with monkeypatch.context() as patch:
        patch.setattr(self_check, "_VERDICTS", {})
        with pytest.warns(UserWarning, match="FlashAttention failed"):  # a CPU has no such kernel
            assert_close(model.encode(texts), expected, 0)

    def flash(*args, **sides):
        used.append(len(args[0]))
        return flash_by_its_documentation(*args, **sides)

    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash)
    assert_close(model.encode(texts), expected, 0.03)
    assert max(used) > 384  # more than its own trial


@pytest.mark.once
def test_torch_s_flash_kernel_takes_our_arguments():
    import torch

    from bertzoo.backends.kernels import flash_attention

    x, ids = torch.ones(2, 3, 192, 8, device="meta").half(), torch.ones(2, 192, device="meta")
    pattern = AttentionPattern(sequence_ids=ids, most_texts=4, window=64)
    assert flash_attention.attend(x, x, x, pattern, 0.1).shape == x.shape


@on_jax
def test_cudnn_s_attention_is_tried_and_gives_way(as_on_a_gpu, monkeypatch):
    import jax

    x = np.random.default_rng(0).normal(size=(2, 2, 256, 8)).astype("bfloat16")
    ids = np.arange(512).reshape(2, 256) // 70

    def attend(x):
        return kernels.fused_attention(x, x, x, AttentionPattern(sequence_ids=ids), 0.0)

    with pytest.warns(UserWarning, match="cuDNN's attention failed"):
        assert jax.jit(attend)(x) is None
    monkeypatch.setattr(self_check, "_VERDICTS", {})
    real = jax.nn.dot_product_attention
    monkeypatch.setattr(jax.nn, "dot_product_attention", lambda *a, mask, **_: real(*a, mask=mask))
    scores = np.float32(x) @ np.float32(x).swapaxes(2, 3) / 8**0.5
    odds = np.exp(scores) * (ids[:, None, :, None] == ids[:, None, None])
    expected = odds / odds.sum(-1, keepdims=True) @ np.float32(x)
    assert_close(jax.jit(lambda x: attend(x))(x), expected, 0.05)


def test_empty_slots_stay_on_the_device(classifier, as_on_a_gpu, monkeypatch):
    copied, to_numpy = [], keras.ops.convert_to_numpy
    model = classifier()
    model.classify("cat")
    monkeypatch.setattr(
        keras.ops, "convert_to_numpy", lambda x: copied.append(len(x)) or to_numpy(x)
    )
    assert len(model.predict(texts := ["cat " * 30 + it for it in TEXTS[:5]])) == len(texts)
    assert len(set(texts)) <= max(copied) <= 8
    assert len(compiler.fetch(keras.ops.ones((64, 2)), 5)()) == 5


@pytest.mark.once
@pytest.mark.parametrize("task", ["embedding", "classification"])
def test_the_next_texts_are_tokenised_while_the_device_runs(task, checkpoint, request, monkeypatch):
    model = presets.load(checkpoint("BertForSequenceClassification"), task)
    texts = TEXTS[:2] * 4200 + ["a bird"]
    expected, began, waited = model.predict(texts), threading.Event(), []
    request.getfixturevalue("as_on_a_gpu")
    pieces, run = model.tokenizer.pieces, model.runner.per_sequence

    def tokenise(texts, *rest):
        if "a bird" in texts:
            began.set()
        return pieces(texts, *rest)

    monkeypatch.setattr(model.tokenizer, "pieces", tokenise)
    monkeypatch.setattr(
        model.runner, "per_sequence", lambda *a, **k: waited.append(began.wait(20)) or run(*a, **k)
    )
    assert_close(model.predict(texts), expected)
    assert waited == [True, True]
