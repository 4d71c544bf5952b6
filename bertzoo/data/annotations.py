"""Flattening the records that annotation tools export. Doccano's are already flat."""

from typing import Any

from bertzoo.data.names import ANY_LABEL, plain_name

_PRODIGY_ANSWERS = ("accept", "reject", "ignore")


def flattened(record: Any) -> Any:
    """Flatten a spaCy, Label Studio or Prodigy record. Any other is returned unchanged."""
    match record:
        case [str(text), {"entities": list(spans)}]:  # spaCy's training pairs
            return {"text": text, "entities": spans}
        case {"data": dict(data), "annotations": list(annotations)}:  # Label Studio's JSON
            given = {f"data_{k}" if plain_name(k) in ANY_LABEL else k: it for k, it in data.items()}
            return {"id": record.get("id")} | given | _agreed_answers(annotations)
        case {"spans": list(spans)}:  # Prodigy: individual spans may have been rejected
            kept = [it for it in spans if not isinstance(it, dict) or it.get("answer") != "reject"]
            return record | {"spans": kept}
    return record


def means_no_entities(record: dict[str, Any]) -> bool:
    """Prodigy and Label Studio leave out the spans of an annotated text that has none."""
    return record.get("answer") == "accept" or bool(record.get("annotation_id"))


def was_rejected(record: dict[str, Any] | None) -> bool:
    """Whether Prodigy's annotator marked the example as wrong or unusable."""
    if not record or record.get("answer") not in _PRODIGY_ANSWERS[1:]:
        return False
    return not record.keys().isdisjoint(("spans", "tokens", "_task_hash", "_input_hash"))


def _agreed_answers(annotations: list[Any]) -> dict[str, Any]:
    """One field per question, as in JSON-MIN. Empty if unanswered or if annotators disagree."""
    done = [
        each for each in annotations if isinstance(each, dict) and not each.get("was_cancelled")
    ]
    answers = [_answers(each.get("result", [])) for each in done]
    if not answers or any(each != answers[0] for each in answers):
        return {}
    return answers[0] | {"annotation_id": done[0].get("id") or True}


def _answers(results: list[dict[str, Any]]) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for result in sorted(results, key=lambda each: str(each.get("value", {}).get("start"))):
        name = result.get("from_name", "label")
        match result.get("value"):
            case {"start": _, "end": _, "labels": _} as span:
                answers.setdefault(name, []).append(span)
            case {"choices": list(choices)}:
                answers[name] = sorted(choices)
            case {"taxonomy": list(paths)}:
                answers[name] = sorted(map("/".join, paths))
            case {"rating": number} | {"number": number}:
                answers[name] = number
    return answers
