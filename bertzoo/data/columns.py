"""Choosing each column's role: from the user's options, a common name, or the only match."""

import re
from collections.abc import Iterable
from typing import NoReturn

from bertzoo.data import names as usual
from bertzoo.data.cells import is_number
from bertzoo.data.layout import Column
from bertzoo.data.names import plain_name
from bertzoo.data.table import Table
from bertzoo.notices import warn

_SPAN = re.compile(r"""\[\s*(array\()?[\[(]['"]?\d+['"]?[\s,]+['"]?\d+|.*['"]start(_offset)?['"]""")


def is_position(column: Column) -> bool:
    return bool(re.fullmatch(r"-?\d+", str(column)))


class Chooser:
    """Chooses columns based on all their cells. A column is reused only if the user asks."""

    def __init__(self, table: Table) -> None:
        self.table, self.names = table, [plain_name(name) for name in table.names]
        self.free = list(range(len(self.names)))

    def given(self, columns: Iterable[Column]) -> list[int]:
        """The positions of columns that the user gave by name, or by position from 0."""
        return self._take([self._position(column) for column in columns])

    def named(self, names: Iterable[str]) -> list[int]:
        return [at for at in self.free if self.names[at] in names]

    def task(self, text: list[int], label: list[int]) -> str | None:
        """Infer the task from the columns, if possible. `text` and `label` are user-given."""
        names, profiles = set(self.names), self.table.profiles
        answers = [self.names[at] for at in label] or names - usual.LABELS
        has_answers = {"answer", "answers"} & set(answers)
        if has_answers and (self._options() or {"question", "context"} <= names):
            return "multiple-choice" if self._options() else "question-answering"
        has_words = any(profiles[at].is_structured for at in text or self.named(usual.TEXTS))
        return "tagging" if has_words or any(map(self._has_spans, label or self.free)) else None

    def texts(self, task: str | None, alone: bool) -> tuple[list[int], list[int]]:
        """The text column and, unless `alone`, the second text's column if the table has pairs."""
        if found := self.table.roles.get("text"):
            return self._take(found), []
        free = {self.names[at] for at in self.free}
        pairs = [] if alone else [pair for pair in usual.PAIRS if free.issuperset(pair)]
        if len(pairs) > 1:
            self._refuse("second text", self.free, "--text and --pair")
        if pairs:
            return self.given(pairs[0][:1]), self.given(pairs[0][1:])
        profiles = self.table.profiles
        most = max(profile.filled for profile in profiles)
        others = [at for at in self.free if self.names[at] not in usual.LABELS]
        prose = [at for at in others if profiles[at].is_prose and not profiles[at].is_structured]
        # Next to a prose column, a numeric "words" or "tokens" column is a count.
        found = [at for at in self.named(usual.TEXTS) if not (prose and profiles[at].is_numeric)]
        found = self._not_duplicates(found, task)
        full = [at for at in others if 2 * profiles[at].filled >= most]
        found = found or [at for at in full if at in prose]
        found = found or [
            at for at in full if not (profiles[at].is_numeric or self.names[at] in usual.ANY_LABEL)
        ]
        unused = [at for at in prose if at not in found]
        if len(found) == 1:
            # A column that is filled only where the text is missing may be the text, renamed.
            gaps = most - profiles[found[0]].filled
            found += [at for at in unused if profiles[at].filled <= gaps]
            found += [at for at in unused if task == "multiple-choice" and at in full]
        if len(found) != 1:
            self._refuse("text", found, "--text, and the second text of a pair with --pair")
        if not alone and (unused := [at for at in unused if at in full]):
            warn(
                f"Only the column {self.table.names[found[0]]!r} is used as the text. To use "
                f"{self.table.names[unused[0]]!r} too, name both with --text or --pair."
            )
        return self._take(found), []

    def named_label(self, task: str | None) -> list[int]:
        """The label column if its name or its cells identify it, else an empty list."""
        found = self.table.roles.get("label") or []
        if task == "tagging":
            found = found or list(filter(self._has_spans, self.free))
        found = found or self.named(usual.LABELS | usual.TASK_LABELS.get(task or "", set()))
        if task is None:
            found += [at for at in self.named(["score"]) if self._has_fractions(at)]
        if len(found) > 1 or (task is None and found and self._is_confidence(found[0])):
            self._refuse("label", self.free, "--label")
        return self._take(found)

    def only_label(self, task: str | None) -> list[int]:
        """The only remaining column that could be the label."""

        def fits(at: int) -> bool:
            profile = self.table.profiles[at]
            if task == "translation":
                return profile.is_prose
            if task == "regression":
                return 2 * profile.numbers > profile.filled and not self._is_id(at, task)
            is_text = profile.is_prose and not profile.is_structured
            is_named = self.names[at] in usual.ANY_LABEL
            return bool(profile.filled) and (is_named or not (is_text or self._is_id(at, task)))

        if len(found := list(filter(fits, self.free))) != 1:
            self._refuse("label", found, "--label")
        return self._take(found)

    def negatives(self) -> list[int]:
        return self._take(self._matching(r"(hard)?negatives?\d*"))

    def options(self) -> list[int]:
        if not (found := self._options()):
            self._refuse("options", found, "--options, once for each")
        return self._take(found)

    def _options(self) -> list[int]:
        """The option columns, sorted by their numbers or letters, which the answers refer to."""
        found = self._matching(r"(option|choice|ending)(\d+|[a-z])")
        return sorted(found, key=lambda at: (len(self.names[at]), self.names[at]))

    def _matching(self, pattern: str) -> list[int]:
        return [at for at in self.free if re.fullmatch(pattern, self.names[at])]

    def _not_duplicates(self, found: list[int], task: str | None) -> list[int]:
        """Given both a text and its word list, keep the one that the tags or spans refer to."""
        lists = [at for at in found if self.table.profiles[at].is_structured]
        if len(found) != 2 or len(lists) != 1:
            return found
        by_word = task == "tagging" and not any(map(self._has_spans, range(len(self.names))))
        return lists if by_word else [at for at in found if at not in lists]

    def _take(self, positions: list[int]) -> list[int]:
        self.free = [at for at in self.free if at not in positions]
        return positions

    def _position(self, column: Column) -> int:
        names = self.table.names
        found = [at for at, name in enumerate(names) if name == column]
        if not found and is_position(column):
            found = [int(column) % len(names)] if -len(names) <= int(column) < len(names) else []
        elif not found:
            found = [at for at, name in enumerate(self.names) if name == plain_name(str(column))]
        if len(found) > 1:
            raise ValueError(f"{column!r} names columns {found}. Choose one by its position.")
        if found:
            return found[0]
        raise ValueError(f"{self.table.path.name} has no column {column!r}. {self._describe()}")

    def _has_spans(self, at: int) -> bool:
        profile = self.table.profiles[at]
        is_other = self.names[at] in {*usual.WORDS, "answers", "sents", "relations", "offsets"}
        return profile.is_structured and not is_other and any(map(_SPAN.match, profile.counts))

    def _has_fractions(self, at: int) -> bool:
        values = filter(is_number, self.table.profiles[at].counts)
        return any(re.search(r"[.,]\d*[1-9]", value) for value in values)

    def _is_confidence(self, at: int) -> bool:
        """Whether this is a score column next to a class column, so either could be the label."""
        classes = ("sentiment", "category", "intent", "topic", "emotion", "polarity")
        return self.names[at] == "score" and bool(self.named(classes))

    def _is_id(self, at: int, task: str | None) -> bool:
        profile = self.table.profiles[at]
        values = list(profile.counts)
        if re.search(r"(^|[\W_])(id|index|idx)$|^unnamed: 0$", self.table.names[at], re.IGNORECASE):
            return True
        is_key = len(values) == profile.counts.total() > 5 and not self._has_fractions(at)
        counts_rows = profile.filled > 3 and any(
            values == list(map(str, range(first, first + profile.counts.total())))
            for first in (0, 1)[: 1 + (profile.filled > 5)]
        )
        # Regression targets such as prices may also all be unique, and so may lists.
        return counts_rows or (is_key and task != "regression" and not profile.is_structured)

    def _refuse(self, role: str, found: list[int], flag: str) -> NoReturn:
        doubt = (
            f"several columns could be the {role}" if found else f"no column looks like the {role}"
        )
        raise ValueError(
            f"In {self.table.path.name}, {doubt}. Choose with {flag}. {self._describe()}"
        )

    def _describe(self) -> str:
        columns = [
            f"{at} {name}" if name != str(at) else f"{at} ({next(iter(profile.counts), '')[:24]!r})"
            for at, (name, profile) in enumerate(
                zip(self.table.names, self.table.profiles, strict=True)
            )
        ]
        return f"The columns are: {', '.join(columns)}."
