"""Tags to entities and back, under any scheme: BIO, IOB1, IOE, BIOES, BILOU, BMES, IO."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

OUTSIDE = "O"

# Each scheme's marks (the B of B-PER), mapped to BIOES: begin, inside, end, single.
_MARKS = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
_PREFIXED = re.compile(r"(?P<mark>[BIMELSUW])(?:[-_](?P<kind>.+))?", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<kind>.+)[-_](?P<mark>[BIMELSUW])", re.IGNORECASE)
_OTHER_OUTSIDES = ("o", "-", "_", "0")

Entity = tuple[Any, int, int]  # an entity's type, its first word and the one after its last


def is_entity_tag(tag: Any) -> bool:
    """Whether one tag, seen alone, could be from a scheme that marks entities."""
    if not isinstance(tag, str) or tag in (OUTSIDE, "-", "B", "I"):
        return isinstance(tag, str)
    return " " not in tag and len(tag) > 2 and any(p.fullmatch(tag) for p in (_PREFIXED, _SUFFIXED))


def bio_tags(kinds: Iterable[Any]) -> list[str]:
    """The tags for entities of these types."""
    return [OUTSIDE, *(f"{mark}-{kind}" for kind in kinds for mark in "BI")]


class TagScheme:
    """How a set of tags marks entities. Inferred from the whole set: E-MAIL may be a type."""

    def __init__(self, tags: Iterable[Any]) -> None:
        tags = list(dict.fromkeys(tags))
        outside = next((each for each in (OUTSIDE, *_OTHER_OUTSIDES) if each in tags), None)
        inside = [tag for tag in tags if tag != outside]
        readings = [_read_marks(pattern, inside) for pattern in (_PREFIXED, _SUFFIXED)]
        marked = max(readings, key=lambda parts: (len(parts), _beginnings(parts)))
        has_types = any(kind for _, kind in marked.values())
        if not (outside == OUTSIDE or _beginnings(marked) or (outside and has_types)):
            marked = {}
        self.outside = outside if marked or outside == OUTSIDE else None
        # False for plain per-word tags, such as parts of speech.
        self.marks_entities = bool(marked) or self.outside is not None
        self._parts = {tag: ("I", tag) for tag in tags if tag != self.outside} | marked
        self._tags = {parts: tag for tag, parts in self._parts.items()}
        self.kinds = {kind for _, kind in self._parts.values()}
        if bare := self._tags.get(("I", "")):  # it continues an entity of any type
            self._tags = {("I", kind): bare for kind in self.kinds} | self._tags

    def entities(self, tags: Sequence[Any], places: Sequence[tuple[int, int]] = ()) -> list[Entity]:
        """As in conlleval, an entity may also begin with a tag that should be inside one.

        Given the words' offsets (`places`), a word with no space before it may continue an entity.
        """
        found: list[Entity] = []
        open_kind = None
        for index, tag in enumerate(tags):
            mark, kind = self._parts.get(tag, ("", None))
            touches = bool(index and places) and places[index - 1][1] == places[index][0]
            repeats = touches and mark and tags[index - 1] == tag == self.continuation(tag)
            kind = open_kind if kind == "" and mark == "I" and open_kind else kind  # a bare I
            if repeats or (kind == open_kind and mark in ("I", "E")):
                found[-1] = (kind, found[-1][1], index + 1)
            elif mark:
                found.append((kind, index, index + 1))
            open_kind = kind if mark in ("B", "I") else None
        return found

    def tags(self, entities: Iterable[Entity], length: int) -> list[Any]:
        """The inverse of `entities`. An entity of a type that the scheme lacks gets BIO tags."""
        tags = [self.outside] * length
        for kind, first, end in entities:
            # The marks that each word may have, in the order of preference.
            choices = ["SBEI"] if end - first == 1 else ["BI", *"I" * (end - first - 2), "EI"]
            for at, marks in enumerate(choices, first):
                known = [self._tags[each] for mark in marks if (each := (mark, kind)) in self._tags]
                tags[at] = known[0] if known else f"{'B' if at == first else 'I'}-{kind}"
        return tags

    def continuation(self, tag: Any) -> Any:
        """The tag for the later parts of a word, such as the 250 of 1,250.

        It is the tag itself if the scheme has no continuation tag for it.
        """
        mark, kind = self._parts.get(tag, ("", None))
        return self._tags.get(("I", kind), tag) if mark == "B" else tag

    def carries_on(self, before: Any, tag: Any) -> bool:
        """Whether two neighbouring tags belong to the same entity."""
        return len(self.entities([before, tag])) == 1 and self.outside not in (before, tag)

    def inside(self, tag: Any) -> Any:
        """The tag for the middle of the entity that `tag` belongs to, or else `tag`."""
        return self._tags.get(("I", self._parts[tag][1]), tag)


def _read_marks(pattern: re.Pattern[str], tags: list[Any]) -> dict[Any, tuple[str, str]]:
    """Each tag's mark and type. If some have none, only tags like B-PER count as marked."""
    matches = {tag: pattern.fullmatch(tag) for tag in tags if isinstance(tag, str)}
    found = {tag: match for tag, match in matches.items() if match}
    parts = {tag: (_MARKS[it["mark"].upper()], it["kind"] or "") for tag, it in found.items()}
    if len(parts) == len(tags):
        return parts
    parts = {tag: each for tag, each in parts.items() if found[tag]["mark"].isupper() and each[1]}
    is_likely = pattern is _PREFIXED or 2 * len(parts) >= len(tags)
    return parts if is_likely and _beginnings(parts) else {}


def _beginnings(parts: dict[Any, tuple[str, str]]) -> int:
    return sum(mark == "B" for mark, _ in parts.values())
