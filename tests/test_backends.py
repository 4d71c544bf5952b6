"""Each framework's own kernels against the plain ones."""

import contextlib

import keras
import numpy as np
import pytest
from keras import ops

from bertzoo import presets
from bertzoo.backends import backend, hardware, plain

import tiny
from tiny import array, assert_close

rng = np.random.default_rng(0)
on_torch = pytest.mark.skipif(keras.config.backend() != "torch", reason="they are torch's")


def normal(*shape):
    return ops.convert_to_tensor(rng.normal(size=shape).astype("float32"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-3), ("bfloat16", 6e-2)])
def test_kernels_match_the_plain_ones(dtype, tolerance):
    x, query, key, value = (ops.cast(normal(2, 20, 3, 8), dtype) for _ in range(4))
    mask = ops.convert_to_tensor(np.tril(np.ones((2, 1, 20, 20), bool)))
    calls = {
        "project": (x, normal(8, 4), normal(4)),
        "normalize": (x, normal(8), normal(8), 1e-12),
        "gelu": (x,),
        "project_activated": (x, normal(8, 4), normal(4), "gelu"),
        "score_rows": (x, normal(4, 8), normal(4)),
        "cross_entropy": (normal(2, 3, 9), ops.convert_to_tensor([[0, 8, 3]] * 2, "int32")),
        "join_heads": (x,),
        "take_rows": (normal(6, 4), ops.convert_to_tensor([[5, 0, 0]], "int32")),
        "attend": (query, key, value, mask, 0.0, None),
    }
    for name, arguments in calls.items():
        expected = getattr(plain.Backend(), name)(*arguments)
        for mode in (contextlib.nullcontext(), without_gradients()):
            with mode:
                ours = getattr(backend(), name)(*arguments)
            assert ours.dtype == expected.dtype
            assert_close(ours, expected, tolerance)


def without_gradients():
    if keras.config.backend() != "torch":
        return contextlib.nullcontext()
    import torch

    return torch.no_grad()


@on_torch
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 6e-2)])
def test_the_gradients_of_torchs_kernels(dtype, tolerance):
    import torch

    table = torch.rand(2**20 + 1, 8).requires_grad_()  # large enough for the other lookup
    weights = [table, normal(8, 4).cpu().requires_grad_(), normal(4).cpu().requires_grad_()]
    indices, results = torch.tensor([[5, 0, 5], [9, 1, 2]], dtype=torch.int32), []
    for each in (backend(), plain.Backend()):
        with keras.device("cpu"):
            x = each.take_rows(table, indices).to(getattr(torch, dtype))
            results.append(torch.autograd.grad(each.project(x, *weights[1:]).sin().sum(), weights))
    for ours, expected in zip(*results, strict=True):
        assert_close(ours[:10], expected[:10], tolerance)


def test_a_rounded_copy_never_outlives_its_weight(classifier):
    model, texts = classifier(dtype="mixed_bfloat16"), ["the cat sat", "a bad dog"]

    def assert_current():
        copy = classifier(dtype="mixed_bfloat16")
        copy.set_weights(model.get_weights())
        assert_close(now := model.predict(texts), copy.predict(texts), 1e-6)
        assert not np.allclose(now, before, atol=1e-3)
        return now

    before, kernel = model.predict(texts), model.backbone.blocks[0].feed_forward.down.kernel
    kernel.assign(-kernel)
    before = assert_current()
    if keras.config.backend() == "torch":
        kernel.value.data.mul_(-2)
        before = assert_current()
    model.fit(texts, [0, 1], epochs=2, learning_rate=0.05, verbose=0)
    assert_current()


def test_int8(classifier, tmp_path):
    if (
        not (backend().has_int8 and hardware._cpu_has("avx512_vnni", "avx_vnni"))
        or backend().accelerators()
    ):
        with pytest.raises(ValueError, match="int8 needs KERAS_BACKEND=torch"):
            classifier(dtype="int8")
        return
    model, exact, texts = classifier(dtype="int8"), classifier(), tiny.texts(30)
    assert_close(rounded := model.predict(texts), exact.predict(texts), 0.03)
    assert not np.array_equal(rounded, classifier(dtype="auto").predict(texts))
    assert_close(model.predict(texts[:1]), rounded[:1], 0.01)
    with pytest.raises(ValueError, match="inference only"):
        model.fit(texts, [0] * 30)
    presets.save(model, tmp_path)
    tiny.assert_same_weights(presets.load(tmp_path), exact, 0)


def test_dropout_is_unbiased_and_independent():
    seeds, ones = keras.random.SeedGenerator(1), ops.ones((400, 512))
    first, second = (array(backend().dropout(ones, 0.2, seeds)) for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def test_adamw_matches_keras():
    results, gradients = [], [[normal(3, 4), normal(4) * 1e-5] for _ in range(3)]
    for each in (backend(), plain.Backend()):
        weights = [keras.Variable(np.ones(shape, "float32")) for shape in ((3, 4), (4,))]
        optimizer = each.optimizer(
            keras.optimizers.AdamW,
            learning_rate=0.1,
            weight_decay=0.2,
            epsilon=1e-6,
            global_clipnorm=1.0,
        )
        optimizer.exclude_from_weight_decay(var_list=weights[1:])
        for step in gradients:
            optimizer.apply([ops.copy(gradient) for gradient in step], weights)
        results.append(weights)
    for ours, expected in zip(*results, strict=True):
        assert_close(ours, expected, 1e-5)


def test_dtype_choice(monkeypatch):
    assert hardware.choose_policy(None) == "float32"
    monkeypatch.setattr(backend(), "accelerators", lambda: [plain.Accelerator("old", False)])
    assert hardware.choose_policy("auto") == "mixed_float16"
    with pytest.raises(ValueError, match="mixed_bfloat16"):
        hardware.choose_policy("bfloat16")


def test_warns_of_a_gpu_that_the_backend_cannot_see(monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some card'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(backend(), "accelerators", list)
    with pytest.warns(UserWarning, match="NVIDIA GPU"):
        assert hardware.describe().endswith("on CPU")
