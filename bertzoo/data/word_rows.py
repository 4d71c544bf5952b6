"""Converting a table with one word per row into one with one sentence per row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from bertzoo.data.cells import is_blank
from bertzoo.data.columns import Chooser
from bertzoo.data.layout import Column
from bertzoo.data.names import TEXTS, WORDS, plain_name
from bertzoo.data.table import Profile, Row, Table
from bertzoo.text.entities import TagScheme, is_entity_tag

_SENTENCE = re.compile(r"(sent|sentence|doc|document)(id|idx|index|no|nr|num|number)?|문장번호")


def names_sentences(names: list[str]) -> bool:
    """Whether a header has a column of words, and one that says which sentence each is in."""
    plain = list(map(plain_name, names))
    return bool(WORDS.intersection(plain)) and any(map(_SENTENCE.fullmatch, plain))


def as_sentences(table: Table, is_for_tagging: bool, text: Sequence[Column]) -> Table:
    """Group the rows into sentences if this is a tagging table with one word per row."""
    names = list(map(plain_name, table.names))
    profiles = table.profiles
    tagged = [at for at, profile in enumerate(profiles) if _holds_tags(profile)]
    # A column with any other name is treated as words only if the table has entity tags.
    words = Chooser(table).given(text) if tagged else []
    words = words or [at for at, name in enumerate(names) if name in {*WORDS, "form"}]
    words = words or [at for at, name in enumerate(names) if name in TEXTS and tagged]
    if len(words) != 1 or len(names) < 2 or not _holds_words(profiles[words[0]]):
        return table
    keys = [at for at, name in enumerate(names) if _SENTENCE.fullmatch(name) and at != words[0]]
    if not keys and (is_for_tagging or tagged):
        others = [at for at, name in enumerate(names) if name == "id" or at < words[0]]
        keys = [at for at in others if at not in tagged and _comes_in_runs(table, at)]
    keys = [at for at in keys if profiles[at].filled]
    has_sentence_key = any(not names[at].startswith("doc") for at in keys)
    # A word next to its whole sentence may also be an example to classify.
    ids = [at for at in keys if profiles[at].characters < 20 * profiles[at].filled]
    is_numbered = any(_comes_in_runs(table, at) for at in ids)
    if any(each.is_structured for each in profiles) or not (
        is_for_tagging or tagged or is_numbered
    ):
        return table

    def sentences() -> Iterator[list[Row]]:
        """A new key value starts a sentence, since some files give it only on the first word."""
        sentence: list[Row] = []
        current: dict[int, str] = {}
        for row in table.rows():
            if len(row.cells) != len(names):
                raise ValueError(
                    f"{table.where(row.number)} has {len(row.cells)} cells for {len(names)} "
                    "columns. If a word is the separator, quote it."
                )
            given = {at: row.cells[at] for at in keys if not is_blank(row.cells[at])}
            is_apart = not has_sentence_key and sentence and row.number > sentence[-1].number + 1
            if sentence and (is_apart or not given.items() <= current.items()):
                yield sentence
                sentence = []
            sentence.append(row)
            current |= given
        yield sentence

    def rows() -> Iterator[Row]:
        for each in sentences():
            yield Row(each[0].number, list(map(list, zip(*(r.cells for r in each), strict=True))))

    if not keys and len(first := next(sentences())) == profiles[words[0]].filled > 200:
        raise ValueError(
            f"{table.path.name} has a word in each of {len(first):,} rows, and nothing that shows "
            "where a sentence ends. Add a column sentence_id, or an empty row after each."
        )
    roles = {"text": words, "label": tagged if len(tagged) == 1 else []}
    return replace(table, rows=rows, task="tagging", roles=roles)


def _comes_in_runs(table: Table, at: int) -> bool:
    """Whether a column's equal values are contiguous, like sentence ids and unlike word ids."""
    values = [str(row.cells[at]).strip() for row in table.rows() if at < len(row.cells)]
    runs = [value for value, _ in groupby(filter(None, values))]
    return 1 < len(set(runs)) == len(runs) < len(values)


def _holds_words(profile: Profile) -> bool:
    phrases = sum(count for value, count in profile.counts.items() if len(value.split()) > 1)
    return 20 * phrases < profile.counts.total() and not profile.is_numeric


def _holds_tags(profile: Profile) -> bool:
    tags = profile.counts
    return (
        all(map(is_entity_tag, tags))
        and any((scheme := TagScheme(tags)).kinds)
        and bool(scheme.outside)
    )
