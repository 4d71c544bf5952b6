"""Common column names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


WORDS = _words("word words token tokens")
TEXTS = WORDS | _words("text sentence document review 텍스트 문장")
PAIRS = (
    *((f"{name}1", f"{name}2") for name in ("sentence", "text", "question", "sent")),
    *((f"{name}a", f"{name}b") for name in ("sentence", "text")),
    *(("text", second) for second in ("pair", "textpair", "text2")),
    ("1string", "2string"),
    ("premise", "hypothesis"),
    ("question", "context"),
    ("question", "sentence"),
    ("query", "passage"),
    ("anchor", "positive"),
    ("query", "positive"),
)
LABELS = _words("label labels goldlabel target class 레이블 라벨")
# These name the label for one task only: next to a sentiment column, a score is not the class.
TASK_LABELS = {
    "regression": _words("score"),
    "tagging": _words("tag tags nertag nertags ner upos entities ents spans"),
    "question-answering": _words("answer answers"),
    "multiple-choice": _words("answer answers"),
}
ANY_LABEL = LABELS.union(*TASK_LABELS.values())
# These suggest a header row, but do not identify the wanted column, and could also be labels.
_HINTS = _words(
    "id idx index comment content body message title tweet utterance headline description feedback "
    "sentiment category intent topic rating stars emotion polarity source query type post posts "
    "내용 제목 댓글 리뷰 본문 감정 분류 평점 카테고리"
)


def plain_name(name: str) -> str:
    """A column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold()) or name


def role_names(cells: Iterable[str]) -> set[str]:
    """The cells of a row that name a text column or a label column."""
    names = set(map(plain_name, cells))
    pairs = {name for pair in PAIRS if names.issuperset(pair) for name in pair}
    return pairs | names & (TEXTS | ANY_LABEL)


def usual_names(cells: Sequence[str]) -> set[str]:
    """The cells of a row that are common column names of any kind."""
    return role_names(cells) | set(map(plain_name, cells)) & _HINTS


def is_like_a_name(cell: str) -> bool:
    """Whether a cell looks like a column name, such as tweet_text, Email Type or v1."""
    words = re.findall(r"[A-Z]?[a-z]+|[^\W\d_]+", cell)
    is_numbered = bool(re.fullmatch(r"(?i)(v|x|col|column|field|var)[ _]?\d+", cell.strip()))
    return is_numbered or (len(words) < 4 and bool(usual_names(words[-1:])))
