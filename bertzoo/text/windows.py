"""Overlapping sliding windows over texts that are longer than a model's maximum length."""

from typing import NamedTuple

import numpy as np

from bertzoo.text.sequences import spans

_DEFAULT_OVERLAP = 128


class Windows(NamedTuple):
    """One entry per window. Token indices count from the start of the window's text."""

    text: np.ndarray
    start: np.ndarray
    length: np.ndarray
    # A token in two windows belongs to the one that gives it more context.
    own_start: np.ndarray
    own_end: np.ndarray


def cut_windows(lengths: np.ndarray, room: np.ndarray | int, stride: int | None) -> Windows:
    """Cover each text with windows of `room` tokens, which overlap by `stride` tokens."""
    room = np.broadcast_to(room, lengths.shape)
    overlap = (
        np.minimum(_DEFAULT_OVERLAP, room // 3) if stride is None else np.full_like(room, stride)
    )
    if (stuck := (lengths > room) & (overlap >= room)).any():
        raise ValueError(
            f"A stride of {overlap[stuck][0]} is too large for a window of "
            f"{room[stuck][0]} tokens. Lower `stride` or raise `max_length`."
        )
    step = np.maximum(room - overlap, 1)
    counts = 1 + np.maximum(0, -((room - lengths) // step))
    text = np.repeat(np.arange(len(lengths)), counts)
    number = spans(np.zeros_like(counts), counts)
    start, margin = number * step[text], overlap[text] // 2
    return Windows(
        text,
        start,
        np.minimum(room[text], lengths[text] - start),
        np.where(number == 0, 0, start + margin),
        np.where(number == counts[text] - 1, lengths[text], start + step[text] + margin),
    )
