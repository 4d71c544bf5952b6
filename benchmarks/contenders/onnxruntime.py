"""ONNX Runtime on the CPU. An expert's graph has been through its optimizer for BERT."""

from typing import Any

import onnxruntime

from contenders import encoder_around


def encoder(work: Any) -> Any:
    name = work.dtype if work.is_expert else "plain"
    session = onnxruntime.InferenceSession(work.folder / f"{name}.onnx")
    kinds = {each.name: each.type.removeprefix("tensor(")[:-1] for each in session.get_inputs()}
    return encoder_around(
        work, lambda batch: session.run(None, {it: batch[it].astype(kinds[it]) for it in kinds})[0]
    )
