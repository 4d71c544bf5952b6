"""Questions paired with sliding windows over their contexts, and the search for answer spans."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bertzoo.notices import warn
from bertzoo.text.sequences import Sequences
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.text.windows import cut_windows

Span = tuple[int, int]
NO_ANSWER = (0, 0)


@dataclass(frozen=True)
class Passages:
    """One sequence per window: [CLS] question [SEP] part of the context [SEP]."""

    sequences: Sequences
    question: np.ndarray  # the number of each window's question
    context_start: np.ndarray  # where in its sequence the context begins
    context_length: np.ndarray

    def context_tokens(self, window: int) -> slice:
        first = self.sequences.starts[window] + self.context_start[window]
        return slice(first, first + self.context_length[window])

    def windows_of(self, question: int) -> range:
        return range(*np.searchsorted(self.question, [question, question + 1]))

    def tokens_covering(self, window: int, answer: Span, partly: bool = False) -> Span:
        """The answer's first and last token, or [CLS] twice if the window lacks part of it."""
        starts, ends = self.sequences.offsets[self.context_tokens(window)].T
        inside = np.flatnonzero((ends > answer[0]) & (starts < answer[1]))
        if not len(inside) or (not partly and (starts[0] > answer[0] or ends[-1] < answer[1])):
            return NO_ANSWER
        return self.context_start[window] + inside[0], self.context_start[window] + inside[-1]

    def best_spans(
        self, question: int, logits: np.ndarray, top_k: int, longest: int, no_answer: bool
    ) -> list[tuple[Span, float]]:
        """Distinct character spans and their probabilities, from logits (tokens, 2)."""
        found: dict[Span, float] = {}
        windows, log_total = self.windows_of(question), -np.inf
        for window in windows:
            tokens = self.context_tokens(window)
            (start, end), offsets = logits[tokens].T, self.sequences.offsets[tokens]
            if not len(start):
                continue
            later_ends = np.pad(end, (0, longest - 1), constant_values=-np.inf)
            scores = (start[:, None] + sliding_window_view(later_ends, longest)).ravel()
            # Several tokens can share one character, so look further than top_k.
            count = min(4 * top_k, len(scores))
            for index in np.argpartition(scores, -count)[-count:]:
                first, extra = divmod(index, longest)
                if scores[index] > -np.inf:
                    span = int(offsets[first, 0]), int(offsets[first + extra, 1])
                    found[span] = max(found.get(span, -np.inf), float(scores[index]))
            log_total = np.logaddexp(log_total, _log_sum(scores))
        if no_answer or not found:
            # A window without the answer correctly points at [CLS], so use the lowest null score.
            found[NO_ANSWER] = float(logits[self.sequences.starts[windows]].sum(axis=1).min())
            log_total = np.logaddexp(log_total, found[NO_ANSWER])
        best = sorted(found, key=found.__getitem__, reverse=True)[:top_k]
        return [(span, float(np.exp(found[span] - log_total))) for span in best]


def lay_out_passages(
    tokenizer: Tokenizer, pairs: Sequence[tuple[str, str]], stride: int | None
) -> Passages:
    """Build the windows for each (question, context). A shared context is tokenised once."""
    distinct = {
        text: at for at, text in enumerate(dict.fromkeys(t for pair in pairs for t in pair))
    }
    pieces = tokenizer.pieces(list(distinct), offsets=True)
    questions, contexts = (
        np.array([[distinct[text] for text in pair] for pair in pairs], int).reshape(-1, 2).T
    )
    room = int(tokenizer.room(True))
    asked = np.minimum(pieces.lengths[questions], room // 2)
    if count := int((asked < pieces.lengths[questions]).sum()):
        warn(f"Truncated {count} of {len(pairs)} questions to {room // 2} tokens, half a window.")
    windows = cut_windows(pieces.lengths[contexts], room - asked, stride)
    owner = windows.text
    sequences = tokenizer.frame(
        pieces,
        np.stack(
            [pieces.starts[questions[owner]], pieces.starts[contexts[owner]] + windows.start], 1
        ),
        np.stack([asked[owner], windows.length], axis=1),
        np.ones(len(owner), bool),
    )
    context_start = sequences.lengths - tokenizer.closing_length - windows.length
    return Passages(sequences, owner, context_start, windows.length)


def _log_sum(scores: np.ndarray) -> float:
    peak = float(scores.max())
    return peak + float(np.log(np.exp(scores - peak).sum()))
