"""OpenVINO on the CPU. As it comes, it uses bfloat16 where the processor has that."""

from typing import Any

import openvino

from contenders import encoder_around


def encoder(work: Any) -> Any:
    precision = {"INFERENCE_PRECISION_HINT": "f32" if work.dtype == "float32" else "bf16"}
    model = openvino.Core().compile_model(work.folder / "plain.onnx", "CPU", precision)
    return encoder_around(work, lambda batch: model(batch)[0])
