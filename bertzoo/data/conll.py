"""CoNLL and CoNLL-U: one word per line, and an empty line after each sentence."""

import re
from collections import Counter
from itertools import groupby, islice
from pathlib import Path

from bertzoo.data.lines import read_lines
from bertzoo.data.names import ANY_LABEL, TEXTS, plain_name
from bertzoo.data.table import Row, Table
from bertzoo.text.entities import TagScheme, is_entity_tag

CONLL_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bmes")

_CONLLU_NAMES = ["id", "words", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # with CoNLL-U's ranges (3-4) and empty nodes (8.1)
_CHUNKS = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ", "LST", "UCP"}


def looks_like_conll(path: Path, encoding: str | None, is_for_tagging: bool) -> bool:
    """Whether a .txt or .tsv file has one word per line, rather than the rows of a table."""
    words, marks, breaks = 0, 0, 0
    for line in read_lines(path, encoding):
        breaks += bool(words and not line.strip())
        if not line.strip() or line.startswith(("#", "-DOCSTART-")):
            continue
        *others, last = _fields(line)
        words += 1
        tags = list(filter(is_entity_tag, [*others, last][1:]))
        marks += any(tag != "-" for tag in tags)
        # The first line may be a header.
        if words > 1 and (" " in last or last[:1] == "[" or not (is_for_tagging or tags)):
            return False
    return is_for_tagging or bool(breaks and marks)


def read_conll(path: Path, encoding: str | None, header: bool | None) -> Table:
    """One row per sentence. Each cell is a list with that column's value for each word."""
    lines = [
        (number, _fields(line) if line.strip() else [])
        for number, line in enumerate(read_lines(path, encoding), start=1)
        if not line.startswith("-DOCSTART-")
    ]
    sure = [fields for _, fields in lines if fields and not fields[0].startswith("#")]
    if not sure:
        raise ValueError(f"{path.name} is empty.")
    names = sure.pop(0) if header or (header is None and _is_header(sure[0])) else None
    width = Counter(map(len, sure)).most_common(1)[0][0] if sure else len(names or "")
    columns = list(zip(*(fields for fields in sure if len(fields) == width), strict=True))
    is_numbered = width > 2 and all(map(_WORD_NUMBER.fullmatch, columns[0] if sure else ()))
    is_conllu = is_numbered and width == len(_CONLLU_NAMES)
    word, tags = (1, [3]) if is_conllu else _roles(columns, names or [], int(is_numbered))
    has_tabs = any("\t" in line for line in islice(read_lines(path, encoding), 1000))
    seen = set(columns[tags[0]]) if tags else set(columns[-1] if sure else ())

    def is_comment(fields: list[str]) -> bool:
        """A line that starts with # may also be the word "#" or a hashtag, with its tags."""
        if fields is names or not fields[0].startswith("#"):
            return fields is names
        if is_numbered or len(fields) != width or " " in fields[0] or "=" in fields[1:2]:
            return True
        tag = fields[tags[0] if tags else -1]
        is_hashtag = has_tabs and fields[0].strip("#")
        return not (
            is_hashtag or tag in seen or is_entity_tag(tag) or (not tags and tag == tag.upper())
        )

    rows = []
    for is_text, block in groupby(lines, lambda line: bool(line[1])):
        words = [(number, fields) for number, fields in block if is_text]
        first = next((at for at, (_, fields) in enumerate(words) if not is_comment(fields)), None)
        if first is None:
            continue
        words = [each for each in words[first:] if not (is_numbered and is_comment(each[1]))]
        for number, fields in words:
            if len(fields) != width:
                raise ValueError(
                    f"{path.name}, line {number} has {len(fields)} columns, and the other words "
                    f"have {width}."
                )
        kept = [fields for _, fields in words if not is_conllu or fields[0].isdigit()]
        rows.append(Row(words[0][0], [list(column) for column in zip(*kept, strict=True)]))

    roles = {"text": [word], "label": tags or [width - 1] * (width > 1)}
    usual = {roles["text"][0]: "words", **dict.fromkeys(roles["label"], "tags")}
    if is_conllu:
        names = _CONLLU_NAMES
    elif not names or len(names) != width:
        names = [usual.get(at, str(at)) for at in range(width)]
    return Table(path, names, lambda: rows, task="tagging", roles=roles)


def _fields(line: str) -> list[str]:
    word, *rest = line.rstrip().split("\t") if "\t" in line else line.split()
    return [word, *map(str.strip, rest)]  # the word may be a space


def _is_header(fields: list[str]) -> bool:
    names = set(map(plain_name, fields))
    is_word = any(field.isdigit() or is_entity_tag(field) for field in fields)
    return bool(names & TEXTS and names & (ANY_LABEL | {"pos"})) and not is_word


def _roles(columns: list[tuple[str, ...]], header: list[str], first: int) -> tuple[int, list[int]]:
    """The word column and the candidate tag columns, found by name or by their values."""
    names = dict(enumerate(map(plain_name, header[: len(columns)])))
    tags = _tag_columns(columns, first)
    if not (first in tags and any(TagScheme(columns[first]).kinds)):  # a word may be "O" or "I"
        tags = _tag_columns(columns, first + 1)
    tags = tags or [at for at, name in names.items() if name in ANY_LABEL]
    # Sentence ids and languages repeat more than words do, and the last column is some tag.
    others = [at for at in range(first, len(columns) - (not tags)) if at not in tags]
    others = [at for at in others if not all(map(str.isdigit, columns[at]))]
    words = [at for at, name in names.items() if name in TEXTS] or others
    return max(words, key=lambda at: len(set(columns[at])), default=first), tags


def _tag_columns(columns: list[tuple[str, ...]], first: int) -> list[int]:
    """The entity tag columns, except CoNLL-2003's phrase chunks and GermEval's nested entities."""
    marked, chunks = {}, set()
    for at, column in enumerate(columns[first:], first):
        tags = set(column)
        if tags != {"-"} and all(map(is_entity_tag, tags)):
            scheme = TagScheme(tags)
            marked[at] = {word for word, tag in enumerate(column) if tag != scheme.outside}
            chunks |= {at} if scheme.kinds and scheme.kinds <= _CHUNKS else set()
    found = [at for at in marked if at not in chunks] or list(marked)
    found = [at for at in found if marked[at]] or found[:1]

    def is_nested(at: int) -> bool:
        return any(10 * len(marked[at] - marked[o]) < len(marked[at]) for o in found if o < at)

    return [at for at in found if not is_nested(at)]
