"""bertzoo's export in ONNX Runtime, to set beside transformers' export as it comes."""

from typing import Any

import numpy as np
import onnxruntime

from contenders import encoder_around


def encoder(work: Any) -> Any:
    session = onnxruntime.InferenceSession(work.folder / "export/model.onnx")

    def run(batch: Any) -> Any:
        ids, mask = np.int32(batch["input_ids"]), np.int32(batch["attention_mask"])
        inputs = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": mask}
        return session.run(["sequence_output"], inputs)[0]

    return encoder_around(work, run)
