"""Each framework's kernels against NumPy, and its optimizers against Keras's own."""

import contextlib
import gc
import json
import math
import platform
import weakref
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from keras import ops

from bertzoo import presets
from bertzoo.backends import hardware
from bertzoo.backends.compiling import compiler
from bertzoo.backends.distribution import Accelerator, Replicas, distribution
from bertzoo.backends.kernels import Kernels, kernels
from bertzoo.layers.attention import AttentionPattern, scaled_dot_product_attention
from bertzoo.training.accumulation import Accumulating

import tiny
from tiny import array, assert_close

rng = np.random.default_rng(0)
on_torch = pytest.mark.skipif(keras.config.backend() != "torch", reason="they are torch's")
on_tensorflow = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="TensorFlow's")
on_jax = pytest.mark.skipif(keras.config.backend() != "jax", reason="JAX's")


def normal(*shape):
    return ops.convert_to_tensor(rng.normal(size=shape).astype("float32"))


def softmax(scores):
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 6e-2)])
def test_kernels_match_numpy(dtype, tolerance):
    tensors = [ops.cast(normal(2, 3, 20, 8), dtype) for _ in range(3)]
    weights = normal(8, 4), normal(4), normal(8), normal(8)
    (x, key, value), (kernel, bias, gamma, beta) = map(array, tensors), map(array, weights)
    ids, mask = np.array([[7, 0, 0], [1, 2, 3]], "int32"), np.tril(np.ones((20, 20), bool))
    indices, pattern = ops.convert_to_tensor(ids), AttentionPattern.of(ops.convert_to_tensor(mask))
    linear, scores = x @ kernel + bias, x @ key.swapaxes(2, 3) / math.sqrt(8)
    standard = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    for mode in (contextlib.nullcontext(), without_gradients()):
        with mode:
            first = tensors[0]
            results = [
                (kernels.linear(first, *weights[:2]), linear),
                (kernels.linear(first, *weights[:2], "relu"), linear.clip(0)),
                (
                    kernels.linear(first, *weights[:2], "gelu"),
                    linear * (1 + np.vectorize(math.erf)(linear / math.sqrt(2))) / 2,
                ),
                (kernels.layer_norm(first, *weights[2:], 1e-12, dtype), standard * gamma + beta),
                (kernels.join_heads(first), x.swapaxes(1, 2).reshape(2, 20, 24)),
                (kernels.gather_positions(first[:, 0], indices), x[[[0], [1]], 0, ids]),
                (
                    scaled_dot_product_attention(*tensors, pattern),
                    softmax(np.where(mask, scores, -np.inf)) @ value,
                ),
            ]
            in_float32 = [
                (kernels.tied_logits(first, ops.transpose(weights[0]), weights[1]), linear),
                (kernels.gather(weights[0], indices), kernel[ids]),
                (
                    kernels.cross_entropy(ops.cast(first[:, :, 0], "float32"), indices),
                    -np.log(np.take_along_axis(softmax(x[:, :, 0]), ids[..., None], 2))[..., 0],
                ),
            ]
        for wanted, pairs in ((dtype, results), ("float32", in_float32)):
            for ours, expected in pairs:
                assert keras.backend.standardize_dtype(ours.dtype) == wanted
                assert_close(ours, expected, tolerance)


def test_scan_gives_every_state():
    steps = rng.random((5, 3), "f")
    start, inputs = (ops.ones((3,)),), (ops.convert_to_tensor(steps),)
    (states,) = kernels.scan(lambda state, now: (state[0] * now[0],), start, inputs)
    assert_close(states, steps.cumprod(axis=0), 1e-6)


@on_torch
def test_without_a_private_onednn_operation_the_plain_kernel_serves(monkeypatch):
    import torch

    if not kernels.onednn_dtypes:
        assert platform.machine() != "x86_64", "torch has renamed an operation that onednn.py uses"
        pytest.skip("oneDNN is for x86")
    assert kernels.linear_int8
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    without, (x, kernel, bias) = type(kernels)(), (normal(2, 8), normal(8, 4), normal(4))
    assert without.linear_int8 is None
    assert_close(without.linear(x, kernel, bias), array(x) @ array(kernel) + array(bias))


def without_gradients():
    if keras.config.backend() != "torch":
        return contextlib.nullcontext()
    import torch

    return torch.no_grad()


@on_torch
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 6e-2)])
def test_the_gradients_of_torchs_kernels(dtype, tolerance, monkeypatch):
    import torch

    monkeypatch.setattr(kernels, "has_avx512", True)
    torch.manual_seed(0)
    table = torch.rand(2**20 + 1, 8)  # large enough for the other lookup
    weights = [each.requires_grad_() for each in (table, torch.randn(8, 4) / 4, torch.randn(4))]
    indices, results = torch.tensor([[5, 0, 5], [9, 1, 2]], dtype=torch.int32), []
    for each in (kernels, Kernels()):
        with keras.device("cpu"):
            x = each.gather(table, indices).to(getattr(torch, dtype))
            results.append(torch.autograd.grad(each.linear(x, *weights[1:]).sin().sum(), weights))
    for ours, expected in zip(*results, strict=True):
        assert_close(ours[:10], expected[:10], tolerance)


@pytest.mark.once
def test_torchs_attention_in_parts_equals_the_whole_and_drops_out_each_part_anew(monkeypatch):
    import torch

    from bertzoo.layers import AttentionPattern

    torch.manual_seed(0)
    x = torch.randn(5, 2, 40, 8).bfloat16()
    pattern = AttentionPattern(padding_mask=torch.arange(40) < torch.arange(20, 25)[:, None])
    whole = kernels.fused_attention(x, x, x, pattern, 0.0)
    monkeypatch.setattr("bertzoo.backends.kernels.torch._SCORES_AT_ONCE", 2 * 2 * 40 * 40)
    assert_close(kernels.fused_attention(x, x, x, pattern, 0.0), whole, 1e-2)
    ones = torch.ones(5, 2, 40, 8)
    kept = kernels.fused_attention(
        ones, ones, torch.eye(40).expand(5, 2, -1, -1), AttentionPattern(), 0.25
    )
    assert (kept.sum(-1).mean(), (kept == 0).float().mean()) == pytest.approx((1, 0.25), abs=0.03)
    assert len({(row == 0).numpy().tobytes() for row in kept}) == 5


@pytest.mark.once
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 3e-2)])
def test_attention_text_by_text_equals_the_mask_s(dtype, tolerance, monkeypatch):
    monkeypatch.setattr(kernels, "has_avx512", True)
    ids = np.repeat([1, 2, 3, 0, 4, 0], [700, 300, 9, 91, 1080, 20]).reshape(2, -1)
    tensors = [ops.cast(normal(2, 3, 1100, 8), dtype) for _ in range(3)]
    with without_gradients():
        by_text, masked = (
            kernels.join_heads(kernels.fused_attention(*tensors, pattern, 0.0))
            for most in (4, None)
            for pattern in [AttentionPattern(sequence_ids=ops.array(ids), most_texts=most)]
        )
    assert_close(array(by_text)[ids > 0], array(masked)[ids > 0], tolerance)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_a_prepared_copy_never_outlives_its_weight(classifier, dtype):
    model, texts = classifier(dtype=dtype), ["the cat sat", "a bad dog"]

    def assert_current():
        copy = classifier(dtype=dtype)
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


def test_one_text_gets_the_answer_that_it_gets_in_a_large_batch(classifier):
    model, texts = classifier(), tiny.texts(40)
    assert_close([model.predict([text])[0] for text in texts[:3]], model.predict(texts)[:3], 1e-5)


def test_int8_is_refused_without_a_kernel(classifier, monkeypatch):
    monkeypatch.setattr(kernels, "linear_int8", None)
    with pytest.raises(ValueError, match="int8 needs KERAS_BACKEND=torch"):
        classifier(dtype="int8")


@pytest.mark.skipif(
    not (kernels.linear_int8 and hardware._cpu_has("avx512_vnni", "avx_vnni"))
    or bool(distribution.accelerators()),
    reason="int8 needs torch on a CPU with VNNI",
)
def test_int8(classifier, tmp_path):
    model, exact, texts = classifier(dtype="int8"), classifier(), tiny.texts(30)
    assert_close(rounded := model.predict(texts), exact.predict(texts), 0.03)
    assert not np.array_equal(rounded, classifier(dtype="auto").predict(texts))
    assert_close(model.predict(texts[:1]), rounded[:1], 0.01)
    with pytest.raises(ValueError, match="inference only"):
        model.fit(texts, [0] * 30)
    presets.save(model, tmp_path)
    tiny.assert_same_weights(presets.load(tmp_path), exact, 0)
    x, kernel = normal(5, 64), normal(64, 8)
    x[:, 7], kernel[7] = 1000, 0.001  # as an outlier, it must not drown the other channels
    assert_close(kernels.linear_int8(x, kernel, None, (7,), 128), x @ kernel, 0.2)


@pytest.mark.skipif(not kernels.linear_int8, reason="int8 needs torch")
def test_int8_gives_more_levels_to_an_input_that_is_hardly_negative():
    x, kernel = kernels.activate(3 * normal(50, 64), "gelu"), normal(64, 8)
    kernel[::2] = 0  # without VNNI, the sum of two neighbours' products may overflow
    coarse, fine = (kernels.linear_int8(x, kernel, None, (), it) - x @ kernel for it in (128, 24))
    assert fine.norm() < 0.85 * coarse.norm() < 0.02 * (x @ kernel).norm()


def test_dropout_is_unbiased_and_independent():
    seeds, ones = keras.random.SeedGenerator(1), ops.ones((400, 512))
    first, second = (array(kernels.dropout(ones, 0.2, seeds)) for _ in range(2))
    assert set(np.unique(first)) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.005)
    for other in (second, np.roll(first, 1, axis=0), np.roll(first, 1, axis=1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.01


def updated(optimizer, constraint=None):
    """Two weights after four updates, of which the second's gradients are large."""
    weights = [
        keras.Variable(np.ones((3, 4), "float32"), name="kernel"),
        keras.Variable(np.ones(4, "float32"), name="bias"),
    ]
    weights[0].constraint, draws = constraint, np.random.default_rng(1)
    getattr(optimizer, "inner_optimizer", optimizer).exclude_from_weight_decay(var_names=["bias"])
    for size in (0.1, 30, 0.01, 1):
        gradients = [draws.normal(size=(3, 4)) * size, draws.normal(size=4) * 1e-5]
        optimizer.apply([ops.convert_to_tensor(each, "float32") for each in gradients], weights)
    return [*weights, *optimizer.variables]


def assert_same_updates(ours, theirs, **options):
    for one, other in zip(updated(ours, **options), updated(theirs, **options), strict=True):
        np.testing.assert_allclose(array(one), array(other), rtol=1e-4, atol=1e-5)


def made_again(optimizer):
    config = json.dumps(keras.optimizers.serialize(optimizer))
    return keras.optimizers.deserialize(json.loads(config))


ADAMW = {"learning_rate": 0.1, "weight_decay": 0.2, "epsilon": 1e-6, "beta_2": 0.5}
CLIPPED = ADAMW | {"global_clipnorm": 1.0}


@on_torch
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"global_clipnorm": 1.0},
        {"clipnorm": 1.0},
        {"clipvalue": 0.1},
        {"amsgrad": True},
        {"use_ema": True},
        {"gradient_accumulation_steps": 2},
        {"loss_scale_factor": 8.0},
    ],
    ids=str,
)
def test_fused_adamw_from_its_config_matches_keras(settings):
    ours = made_again(kernels.optimizer(keras.optimizers.AdamW, **ADAMW, **settings))
    assert type(ours).__name__ == "FusedAdamW"
    assert_same_updates(ours, keras.optimizers.AdamW(**ADAMW, **settings))


@on_torch
def test_fused_adamw_keeps_constraints_and_takes_loss_scaling():
    def pair():
        return (each.optimizer(keras.optimizers.AdamW, **CLIPPED) for each in kinds)

    kinds = kernels, Kernels()
    assert_same_updates(*pair(), constraint=keras.constraints.MaxNorm(0.5))
    scaled = [keras.optimizers.LossScaleOptimizer(each, initial_scale=4.0) for each in pair()]
    assert_same_updates(made_again(scaled[0]), scaled[1])


@pytest.mark.parametrize("kind", ["AdamW", "Lamb"])
def test_an_optimizer_saved_by_any_backend_loads(kind):
    theirs = getattr(keras.optimizers, kind)(**CLIPPED)
    saved = {
        "module": "bertzoo.backends.another",
        "class_name": "ItsOwn",
        "registered_name": f"bertzoo.optimizers>{kind}",
        "config": theirs.get_config(),
    }
    assert_same_updates(keras.optimizers.deserialize(saved), theirs)


def test_accumulating_from_its_config_applies_the_mean_gradient():
    ours = made_again(Accumulating(kernels.optimizer(keras.optimizers.AdamW, **CLIPPED), 2))
    theirs, gradients = keras.optimizers.AdamW(**CLIPPED), [normal(3), normal(3)]
    weight, expected = (keras.Variable(np.ones(3, "float32")) for _ in range(2))
    ours.build([weight])
    for gradient in gradients:
        if keras.config.backend() == "jax":
            state = [each.value for each in ours.variables]
            moved, state = ours.stateless_apply(state, [gradient], [weight.value])
            for variable, value in zip([weight, *ours.variables], [*moved, *state], strict=True):
                variable.assign(value)
        else:
            ours.apply([gradient], [weight])
    theirs.apply([sum(gradients) / 2], [expected])
    assert_close(weight, expected, 1e-6)


@on_tensorflow
@pytest.mark.parametrize("kind", [keras.optimizers.AdamW, keras.optimizers.Lamb])
def test_a_saved_clipping_limit_is_that_of_all_replicas(kind, monkeypatch):
    monkeypatch.setattr(distribution, "replicas", lambda: Replicas(4))
    optimizer = kernels.optimizer(kind, **CLIPPED)
    assert optimizer.global_clipnorm == made_again(optimizer).global_clipnorm == 0.25
    monkeypatch.undo()
    assert_same_updates(made_again(optimizer), kind(**CLIPPED))


@on_tensorflow
def test_a_second_model_adds_no_xla_program_and_the_first_is_freed(classifier, monkeypatch):
    from bertzoo.backends.compiling import xla_programs

    def load_and_fit(labels):
        model = classifier()
        model.fit(["cat", "dog"], labels, epochs=1, learning_rate=0.01, recompute=True, verbose=0)
        # A variable's memory lasts as long as its handle.
        return model.predict(["cat"]), [weakref.ref(each.value.handle) for each in model.weights]

    monkeypatch.setattr(xla_programs, "_PROGRAMS", programs := {})
    first, handles = load_and_fit([0, 0])
    assert len(programs) == 2
    second, _ = load_and_fit([1, 1])
    assert len(programs) == 2
    assert (first.argmax(), second.argmax()) == (0, 1)
    gc.collect()
    assert not any(handle() is not None for handle in handles)


@on_tensorflow
def test_only_equal_graphs_share_an_xla_program(monkeypatch):
    import tensorflow as tf

    from bertzoo.backends.compiling import xla_programs

    def run(weight, number, name="scope", swap=False):
        def function(x):
            with tf.name_scope(name):
                a, b = (variable, x) if swap else (x, variable)
                return tf.cond(x > 0, lambda: (a - b) * number, lambda: x)

        variable = tf.Variable(weight)
        return float(xla_programs.compiled(function)(tf.constant(5.0))), len(programs)

    monkeypatch.setattr(xla_programs, "_PROGRAMS", programs := {})
    assert run(1.0, 2.0) == (8, 1)
    assert run(2.0, 2.0, name="another") == (6, 1)
    assert run(1.0, 3.0) == (12, 2)
    assert run(1.0, 2.0, swap=True) == (-8, 3)
    assert run(1.0, *compiler.as_inputs(4)) == (16, 4)
    assert run(1.0, *compiler.as_inputs(5)) == (20, 4)


def test_float32_is_not_tf32():
    if keras.config.backend() == "tensorflow":
        import tensorflow as tf

        assert not tf.config.experimental.tensor_float_32_execution_enabled()
    elif keras.config.backend() == "jax":
        import jax

        assert "HIGHEST" in jax.jit(ops.matmul).lower(normal(2, 2), normal(2, 2)).as_text()
    else:
        import torch

        # Its cuDNN does use TF32, but only for convolutions and RNNs, which no layer here calls.
        assert torch.get_float32_matmul_precision() == "highest"


def test_dtype_choice(monkeypatch):
    assert hardware.choose_policy(None) == "float32"
    monkeypatch.setattr(distribution, "accelerators", lambda: [Accelerator("old", False)])
    assert hardware.choose_policy("auto") == "mixed_float16"
    with pytest.raises(ValueError, match="mixed_bfloat16"):
        hardware.choose_policy("bfloat16")


@pytest.fixture
def nvidia_card(monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some card'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "KERAS_TORCH_DEVICE", "JAX_PLATFORM_NAME"):
        monkeypatch.delenv(name, raising=False)


def test_warns_of_a_gpu_that_the_backend_cannot_see(nvidia_card):
    if distribution.accelerators() or distribution.cpu_was_chosen():
        pytest.skip("this one can be seen")
    with pytest.warns(UserWarning, match="NVIDIA GPU"):
        assert hardware.describe().endswith("on CPU")


def assert_on_the_cpu():
    with keras.device("cpu:0"):
        assert hardware.describe().endswith("on CPU")
        assert hardware.choose_policy("auto") != "mixed_float16"


@on_torch
@pytest.mark.filterwarnings("error")
def test_follows_torchs_device(nvidia_card, monkeypatch):
    import torch

    def properties(device):
        index = getattr(device, "index", device)
        return SimpleNamespace(name=f"card {index}", major=7 + index)

    with monkeypatch.context() as patch:
        patch.setenv("KERAS_TORCH_DEVICE", "cpu")
        assert_on_the_cpu()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    assert_on_the_cpu()
    with keras.device("cpu"):
        distribution.distribute()  # says nothing of unused GPUs
    monkeypatch.setattr(
        torch, "empty", lambda *_, device, **__: SimpleNamespace(device=torch.device(device))
    )
    with keras.device("gpu:1"):
        assert distribution.accelerators() == [("card 1", True)]


@on_jax
@pytest.mark.filterwarnings("error")
def test_follows_jaxs_device(nvidia_card, monkeypatch):
    import jax

    card = SimpleNamespace(device_kind="card", platform="gpu", compute_capability="7.5")
    local = jax.local_devices
    monkeypatch.setattr(
        jax, "local_devices", lambda backend=None: local(backend=backend) if backend else [card]
    )
    assert distribution.accelerators() == [("card", False)]
    assert_on_the_cpu()
    with jax.default_device("cpu"):
        assert not distribution.accelerators()


@on_tensorflow
@pytest.mark.filterwarnings("error")
def test_follows_tensorflows_device(nvidia_card, monkeypatch):
    import tensorflow as tf

    def details(index):
        return {"device_name": f"card {index}", "compute_capability": (7 + index, 0)}

    for name in ("get_visible_devices", "list_physical_devices"):
        monkeypatch.setattr(tf.config, name, lambda _: [0, 1])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details)
    assert_on_the_cpu()
    monkeypatch.setattr(tf, "add", lambda *_: SimpleNamespace(device="/job:a/device:GPU:1"))
    assert distribution.accelerators() == [("card 1", True)]
