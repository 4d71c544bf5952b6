"""Not a contender: the files that they all read, and the machine's limit."""

import functools
import re
import time
from importlib.util import find_spec
from typing import Any

import torch
import transformers

import bertzoo


def prepare(work: Any) -> None:
    """`work.dtype` lists the jobs and libraries that will run."""
    fresh = {"weights": False, "tokenizer": work.vocabulary} if work.vocabulary else {}
    wanted = {"checkpoint": (work.model, "pretraining", {})}
    if "generate" in work.dtype:
        wanted["gpt"] = ("openai-gpt", "generation", {})
    if "classify" in work.dtype:
        wanted["classifier"] = (work.model, "classification", {"labels": [0, 1, 2]})
    for name, (source, task, options) in wanted.items():
        model = bertzoo.presets.load(source, task, **fresh, **options)
        model.max_length = work.length
        if fresh or not all(head.trained for head in model.heads.values()):
            with torch.no_grad():  # a verb refuses weights that are still at their start
                for weight in model.weights:
                    if fresh or re.search("head|classifier", weight.path):
                        weight.value.add_(torch.randn_like(weight.value), alpha=0.002)
        bertzoo.presets.save(model, work.folder / name)
    if "bertzoo-onnx" in work.dtype:
        model = bertzoo.presets.load(work.checkpoint, "backbone")
        bertzoo.export_onnx(model, work.folder / "export")
    if "onnxruntime" in work.dtype or "openvino" in work.dtype:
        _write_onnx(work)


def _write_onnx(work: Any) -> None:
    """From transformers, as its users would, and then with ONNX Runtime's own tools."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    class States(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.bert = transformers.AutoModel.from_pretrained(work.checkpoint)

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.bert(input_ids, attention_mask).last_hidden_state

    names, sample = ["input_ids", "attention_mask"], torch.tensor([[1, 1, 1], [1, 1, 0]])
    plain, fused = (str(work.folder / f"{name}.onnx") for name in ("plain", "float32"))
    axes = {name: {0: "batch", 1: "length"} for name in names}
    torch.onnx.export(
        States().eval(), (sample, sample), plain, input_names=names, dynamic_axes=axes, dynamo=False
    )
    optimize_model(plain, "bert").save_model_to_file(fused)
    quantize_dynamic(fused, work.folder / "int8.onnx", extra_options={"DefaultTensorType": 1})


def limit(work: Any) -> dict[str, float]:
    """The best rate of a large matrix product, in whichever library does it fastest.

    `work.dtype` lists the precisions that will run.
    """
    from bertzoo.backends.kernels import onednn

    size, rates = (8192 if torch.cuda.is_available() else 2048), {}

    def rate(product: Any) -> float:
        times = []
        for _ in range(12):
            started = time.perf_counter()
            float(product()[0, 0])  # waits for the device
            times.append(time.perf_counter() - started)
        return 2 * size**3 / min(times) / 1e9

    for name in re.findall(r"float32|bfloat16", work.dtype):
        a = torch.rand(size, size, device="cuda" if torch.cuda.is_available() else "cpu").to(
            getattr(torch, name)
        )
        products = [functools.partial(torch.mm, a, a)]
        if find_spec("jax"):
            import jax

            b = jax.numpy.ones((size, size), name)
            dot = functools.partial(
                jax.numpy.dot,
                preferred_element_type="float32",
                precision="highest" if name == "float32" else None,
            )
            products.append(functools.partial(jax.jit(dot), b, b))
        if a.is_cpu and a.dtype in onednn.supported_dtypes():
            packed = torch.ops.mkldnn._reorder_linear_weight(a, size)
            products.append(
                functools.partial(
                    torch.ops.mkldnn._linear_pointwise, a, packed, None, "none", [], ""
                )
            )
        rates[name] = max(map(rate, products))
    if "int8" in work.dtype:
        levels = torch.ones(size, size, dtype=torch.int8)
        products = [functools.partial(torch._int_mm, levels, it) for it in (levels, levels.T)]
        rates["int8"] = max(map(rate, products))
    return rates
