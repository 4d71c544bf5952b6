"""Where a model's weights came from, for its model card and its adapter's config."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Provenance:
    base_model: str | None = None  # the Hugging Face id that it descends from
    license: str | None = None  # that model's
    recipe: str | None = None  # of the last `fit`, in words
    scores: dict[str, float] = field(default_factory=dict)  # on that run's validation data
    # The id or folder that holds the frozen weights under LoRA's adapters, and its revision.
    frozen_weights: tuple[str, str | None] | None = None

    def public(self) -> dict[str, Any]:
        """What is saved with a model. It has no local path."""
        return {name: it for name, it in vars(self).items() if it and name != "frozen_weights"}
