"""Greedy decoding, sampling and beam search, for any model that scores the next token."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bertzoo.notices import warn
from bertzoo.text.inputs import check_count

_MOST_BEAMS = 64

IsFinished = Callable[[int, list[int]], bool]  # from a prompt's number and its new tokens


class Decoder(Protocol):
    """A model that has read some prompts."""

    logits: np.ndarray  # (prompts, beams, V) for the next token. At first, one beam.

    def advance(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        """Each new beam, (prompts, beams), is its parent beam and one more token."""


@dataclass(frozen=True, kw_only=True)
class Decoding:
    max_new_tokens: int = 50
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    num_beams: int = 1

    def __post_init__(self) -> None:
        check_count("max_new_tokens", self.max_new_tokens, least=0)
        check_count("num_beams", self.num_beams)
        if self.num_beams > _MOST_BEAMS:
            raise ValueError(f"`num_beams` is {self.num_beams}, and the limit is {_MOST_BEAMS}.")
        if self.top_k is not None:
            check_count("top_k", self.top_k)
        for name, value, is_valid, rule in (
            ("temperature", self.temperature, lambda it: it >= 0, "0 or more"),
            ("top_p", self.top_p, lambda it: 0 < it <= 1, "over 0 and at most 1"),
            ("repetition_penalty", self.repetition_penalty, lambda it: it > 0, "over 0"),
        ):
            if value is not None and not is_valid(value):
                raise ValueError(f"`{name}` must be {rule}, not {value!r}.")
        if self.temperature and self.num_beams > 1:
            raise ValueError("Beam search does not sample. Drop `temperature` or `num_beams`.")
        if not self.temperature and (self.top_k or self.top_p):
            warn("`top_k` and `top_p` do nothing without a `temperature`: the choice is greedy.")


def decode(
    decoder: Decoder,
    prompts: Sequence[list[int]],
    decoding: Decoding,
    seeds: Sequence[np.random.SeedSequence],
    is_finished: IsFinished,
) -> Iterator[list[list[int]]]:
    """Each prompt's new tokens so far: after every step, or once for a beam search."""
    if decoding.num_beams > 1:
        yield _beam_search(decoder, prompts, decoding, is_finished)
        return
    rngs = list(map(np.random.default_rng, seeds))
    outputs: list[list[int]] = [[] for _ in prompts]
    active, tokens = list(range(len(prompts))), np.zeros((len(prompts), 1), np.int32)
    for step in range(decoding.max_new_tokens):
        if step:
            decoder.advance(tokens, np.zeros_like(tokens))
        for row in active:
            logits = _penalised(decoder.logits[row, 0], prompts[row] + outputs[row], decoding)
            tokens[row] = _draw(logits, decoding, rngs[row])
            outputs[row].append(int(tokens[row, 0]))
        yield outputs
        if not (active := [row for row in active if not is_finished(row, outputs[row])]):
            return


def _beam_search(
    decoder: Decoder, prompts: Sequence[list[int]], decoding: Decoding, is_finished: IsFinished
) -> list[list[int]]:
    """For each prompt, the ending with the highest mean log probability that the beams find."""
    width = decoding.num_beams
    beams: list[list[tuple[float, list[int]]]] = [[(0.0, [])] for _ in prompts]
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in prompts]
    tokens, parents = np.zeros((2, len(prompts), width), np.int32)
    for step in range(decoding.max_new_tokens):
        if step:
            decoder.advance(tokens, parents)
        for row, prompt in enumerate(prompts):
            if not beams[row]:
                continue
            totals = np.stack(
                [
                    total + _penalised(_log_softmax(logits), prompt + new, decoding)
                    for (total, new), logits in zip(beams[row], decoder.logits[row], strict=False)
                ]
            )
            earlier, beams[row] = beams[row], []
            for rank, index in enumerate(_best_first(totals.ravel(), 2 * width)):
                parent, token = divmod(int(index), totals.shape[1])
                beam = float(totals[parent, token]), [*earlier[parent][1], token]
                if is_finished(row, beam[1]):
                    finished[row] += [beam] * (rank < width)
                elif (at := len(beams[row])) < width:
                    tokens[row, at], parents[row, at] = token, parent
                    beams[row].append(beam)
            if len(finished[row]) >= width:
                beams[row] = []
        if not any(beams):
            break
    return [
        max(done + live, key=lambda beam: beam[0] / max(len(beam[1]), 1))[1]
        for done, live in zip(finished, beams, strict=True)
    ]


def _penalised(scores: np.ndarray, seen: list[int], decoding: Decoding) -> np.ndarray:
    """Make each token that has occurred less likely, as in CTRL (Keskar et al., 2019)."""
    if (penalty := decoding.repetition_penalty) == 1:
        return scores
    scores = scores.copy()
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    return scores


def _draw(logits: np.ndarray, decoding: Decoding, rng: np.random.Generator) -> int:
    if not decoding.temperature:
        return int(logits.argmax())
    candidates = np.arange(len(logits))
    if decoding.top_k or decoding.top_p:
        candidates = _best_first(logits, decoding.top_k or len(logits))
    odds = np.exp((logits[candidates].astype(float) - logits.max()) / decoding.temperature)
    cumulative = np.cumsum(odds)
    # The fewest candidates that make up `top_p` of the probability.
    last = np.searchsorted(cumulative, (decoding.top_p or 1) * cumulative[-1])
    return int(candidates[np.searchsorted(cumulative, rng.random() * cumulative[last], "right")])


def _best_first(scores: np.ndarray, count: int) -> np.ndarray:
    best = (
        np.argpartition(scores, -count)[-count:] if count < len(scores) else np.arange(len(scores))
    )
    return best[np.argsort(-scores[best])]


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
