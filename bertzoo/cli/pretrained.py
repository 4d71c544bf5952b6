"""The commands that need no training."""

from typing import Annotated, Any

from typer import Argument, Option

import bertzoo
from bertzoo import catalog
from bertzoo.cli.options import DEFAULT_MODEL, Dtype, Json, Model
from bertzoo.cli.printing import print_columns, print_json


def presets(
    name: Annotated[str | None, Argument(help="Show this preset in full.")] = None,
    json: Json = False,
) -> None:
    """List the presets."""
    chosen = [catalog.info(each) for each in ([name] if name else catalog.names())]
    if json:
        print_json(preset._asdict() for preset in chosen)
    elif name:
        fields = chosen[0]._asdict()
        fields |= fields.pop("architecture") | fields.pop("options")
        print_columns((key, str(value)) for key, value in fields.items() if value is not None)
    else:
        print_columns(
            (preset.name, f"{preset.parameters / 1e6:3.0f}M", preset.description)
            for preset in chosen
        )


def fill_mask(
    text: Annotated[str, Argument(help="A text with one [MASK] or more.")],
    model: Model = DEFAULT_MODEL,
    top_k: Annotated[int, Option(min=1, help="How many tokens to show for each mask.")] = 5,
    dtype: Dtype = "float32",
    json: Json = False,
) -> None:
    """Show a masked language model's most likely tokens for each [MASK]."""
    fillings = _load_pretrained(model, dtype).fill_mask(text, top_k)
    if json:
        print_json(filling._asdict() for filling in fillings)
    else:
        several = fillings[-1].mask > 0
        print_columns(filling if several else filling[1:] for filling in fillings)


def next_sentence(
    first: str,
    second: str,
    model: Model = DEFAULT_MODEL,
    dtype: Dtype = "float32",
    json: Json = False,
) -> None:
    """Show the probability that SECOND follows FIRST."""
    probability = _load_pretrained(model, dtype).next_sentence(first, second)
    if json:
        print_json([{"probability": probability}])
    else:
        print(f"{probability:.5f}")


def _load_pretrained(source: str, dtype: str) -> Any:
    model = bertzoo.presets.load(source, "pretraining", dtype=dtype)
    if not hasattr(model, "fill_mask"):
        raise ValueError(f"{source} is not a masked language model: it is for {model.task}.")
    return model
