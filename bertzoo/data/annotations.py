"""The records of annotation tools, as flat ones. Doccano's are flat already."""

from typing import Any

_PRODIGY_ANSWERS = ("accept", "reject", "ignore")


def flattened(record: Any) -> Any:
    """Any other record stays as it is."""
    match record:
        case [str(text), {"entities": list(spans)}]:  # spaCy's training pairs
            return {"text": text, "entities": spans}
        case {"data": dict(data), "annotations": list(annotations)}:  # Label Studio's JSON
            return data | {"label": _agreed_label(annotations)}
    return record


def means_no_entities(record: dict[str, Any] | None) -> bool:
    """Prodigy and Label Studio's JSON-MIN leave out the spans of a text that has none."""
    return bool(record and (record.get("answer") == "accept" or record.get("annotation_id")))


def was_rejected(record: dict[str, Any] | None) -> bool:
    """Whether Prodigy's annotator marked the example as wrong or unusable."""
    if not record or record.get("answer") not in _PRODIGY_ANSWERS[1:]:
        return False
    return not record.keys().isdisjoint(("spans", "tokens", "_task_hash", "_input_hash"))


def _agreed_label(annotations: list[Any]) -> Any:
    """The spans or the choices. None if nobody has labelled it, or its annotators differ."""
    labels = [
        _label([result.get("value", {}) for result in each.get("result", [])])
        for each in annotations
        if isinstance(each, dict) and not each.get("was_cancelled")
    ]
    return labels[0] if labels and all(each == labels[0] for each in labels) else None


def _label(values: list[dict[str, Any]]) -> list[Any]:
    spans = [value for value in values if {"start", "end", "labels"} <= value.keys()]
    choices = [choice for value in values for choice in value.get("choices", [])]
    return sorted(spans, key=lambda span: str(span["start"])) or sorted(choices)
