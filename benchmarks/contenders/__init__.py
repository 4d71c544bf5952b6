"""One module a library, and what they share."""

from collections.abc import Callable
from typing import Any

import numpy as np

BATCH_SIZE = 32


def encoder_around(
    work: Any, run: Callable[[dict[str, np.ndarray]], Any], pad_to: int | None = None
) -> Any:
    """Mean-pooled vectors from a function of padded arrays. An expert sorts the texts by length."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(f"{work.checkpoint}/tokenizer.json")
    tokenizer.enable_truncation(work.length)

    def encode(texts: list[str]) -> np.ndarray:
        rows = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order, vectors = list(range(len(rows))), {}
        if work.is_expert:
            order.sort(key=lambda at: -len(rows[at]))
        while order:
            size = BATCH_SIZE
            if work.is_expert:  # a GPU's budget is large, and so are its batches
                size = min(work.expert_tokens // 64, work.expert_tokens // len(rows[order[0]])) or 1
            members, order = order[:size], order[size:]
            lengths = np.array([len(rows[at]) for at in members])
            step = pad_to or 1
            real = np.arange(-(-lengths.max() // step) * step) < lengths[:, None]
            ids = np.zeros(real.shape, np.int64)
            ids[real] = np.concatenate([rows[at] for at in members])
            states = run({"input_ids": ids, "attention_mask": real.astype(np.int64)})
            means = (
                states
                if states.ndim == 2
                else np.einsum(
                    "bl,blh->bh", real.astype("f") / lengths[:, None].astype("f"), states
                )
            )
            vectors.update(zip(members, means, strict=True))
        return np.stack([vectors[at] for at in range(len(rows))])

    return encode
