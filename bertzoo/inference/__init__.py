"""Running a model: packed batches, the KV cache and decoding."""
