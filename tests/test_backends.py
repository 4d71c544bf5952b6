"""Each framework's own kernels against the plain ones."""

import keras
import numpy as np
import pytest
from keras import ops

from bertzoo.backends import backend, hardware, plain

from tiny import array, assert_close

rng = np.random.default_rng(0)


def normal(*shape):
    return ops.convert_to_tensor(rng.normal(size=shape).astype("float32"))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 5e-3), ("bfloat16", 6e-2)])
def test_kernels_match_the_plain_ones(dtype, tolerance):
    x, query, key, value = (ops.cast(normal(2, 5, 3, 8), dtype) for _ in range(4))
    mask = ops.convert_to_tensor(np.tril(np.ones((2, 1, 5, 5), bool)))
    calls = {
        "project": (x, normal(8, 4), normal(4)),
        "normalize": (x, normal(8), normal(8), 1e-12),
        "gelu": (x,),
        "take_rows": (normal(6, 4), ops.convert_to_tensor([[5, 0, 0]], "int32")),
        "attend": (query, key, value, mask, 0.0, None),
    }
    for name, arguments in calls.items():
        ours, expected = (getattr(each, name)(*arguments) for each in (backend(), plain.Backend()))
        assert ours.dtype == expected.dtype
        assert_close(ours, expected, tolerance)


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
