"""Detokenisation: restoring normal spacing, since a tokenizer splits off all punctuation."""

from collections.abc import Sequence
from itertools import zip_longest

_CLITICS = ("s", "t", "m", "d", "re", "ve", "ll")
_JOIN_BACK = {"n't", *(f"'{clitic}" for clitic in _CLITICS)}
_CLOSING, _OPENING = ".,!?;:%)]}\n", "([{$\n"


def spaced(before: str, words: Sequence[str]) -> list[str]:
    """Each word, with a space in front if prose has one there. They continue the text `before`."""
    is_open = {'"': before.rpartition("\n")[2].count('"') % 2 == 1, "'": False}
    opens = not before or before[-1].isspace() or before[-1] in _OPENING
    opens |= before.endswith('"') and is_open['"']
    pieces, previous = [], before.rpartition(" ")[2]
    for word, following in zip_longest(words, words[1:], fillvalue=""):
        joins, opens_next = word in _JOIN_BACK or word[0] in _CLOSING, word[-1] in _OPENING
        if word == "'" and following in _CLITICS:
            joins = opens_next = True
        elif word == "'" and previous[3:].endswith("s") and not is_open[word]:  # the boys' room
            joins = True
        elif word in is_open:
            joins = is_open[word] or following == "\n"
            opens_next = not joins
            is_open[word] = opens_next
        elif word == "\n":
            is_open = dict.fromkeys(is_open, False)
        pieces.append(word if joins or opens else f" {word}")
        opens, previous = opens_next, word
    return pieces
