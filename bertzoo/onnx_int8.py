"""Quantizing an ONNX graph with ONNX Runtime's tools, and measuring what that changed."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bertzoo.tasks.task import Task
from bertzoo.training.scores import output_agreement

_SAMPLE_TEXTS = [
    "The film was a joy from start to finish.",
    "I was charged twice, and nobody answers my emails.",
    "Where is my parcel?",
    "Maria Silva flew from Lisbon to Seoul on 3 May 2021.",
    "The battery lasts two days, but the screen scratches easily.",
    "Shares fell 4.5% after the bank cut its forecast.",
    "Water boils at a lower temperature on a mountain.",
    "not bad, I suppose",
    "서울은 오늘 맑고 따뜻하다.",
    "Le train de huit heures est encore en retard.",
]


def quantize(original: Path, path: Path) -> None:
    """8 bits a weight, in blocks.

    `quantize_dynamic` would give a whole batch one scale. A text's result would then depend on its
    neighbours, and one outlier would drown the rest. So it gets only the embedding tables.
    """
    # Only in the exporter's process, since importing these sets up logging.
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    with tempfile.TemporaryDirectory() as folder:
        tables = Path(folder) / "tables.onnx"
        quantize_dynamic(original, tables, ["Gather"], use_external_data_format=True)
        quantizer = MatMulNBitsQuantizer(str(tables), bits=8, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path), use_external_data_format=True)


def agreement(model: Task, texts: list[Any] | None, *graphs: Path) -> dict[str, float]:
    """Between two graphs' first outputs."""
    import onnxruntime

    texts = texts or _SAMPLE_TEXTS
    shape = (1, 2, -1) if len(model.input_axes) == 3 else (1, -1)
    rows = (model.tokenizer.pad([text] * len(shape[:-1])) for text in texts)
    batches = [{name: np.int32(row[name]).reshape(shape) for name in row} for row in rows]

    def answers(graph: Path) -> np.ndarray:
        session = onnxruntime.InferenceSession(graph)
        outputs = [session.run(None, batch)[0] for batch in batches]
        return np.concatenate([each.reshape(-1, each.shape[-1]) for each in outputs])

    first, second = map(answers, graphs)
    if getattr(model, "multi_label", False):
        return {"same_answer": np.mean((first > 0) == (second > 0)).item(), "texts": len(texts)}
    if model.task == "question-answering":  # a token's two logits are not a choice
        first, second = first.ravel(), second.ravel()
    are_vectors = model.task in ("embedding", "backbone")
    return output_agreement(first, second, are_vectors) | {"texts": len(texts)}
