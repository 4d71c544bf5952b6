"""The command that writes."""

from typing import Annotated

from typer import Argument, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.printing import as_text, print_json


def generate(
    prompts: Annotated[list[str], Argument(help="One or more.")],
    model: shared.Model = "openai-gpt",
    max_new_tokens: Annotated[int, Option(min=1)] = 50,
    temperature: Annotated[float | None, Option(help="Sample. By default, be greedy.")] = None,
    top_k: Annotated[int | None, Option(help="Sample among this many tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Sample among this much probability.")] = None,
    repetition_penalty: Annotated[float, Option(help="Over 1 discourages repeats.")] = 1.0,
    num_beams: Annotated[int, Option(min=1, help="Search with this many beams.")] = 1,
    stop: Annotated[list[str] | None, Option(help="End before this. Repeat it for more.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    dtype: shared.Dtype = "float32",
    json: shared.Json = False,
) -> None:
    """Carry on each prompt. A single one is printed as it is written."""
    writer = bertzoo.presets.load(model, "generation", dtype=dtype)
    settings = {
        "max_new_tokens": max_new_tokens,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repetition_penalty": repetition_penalty,
        "num_beams": num_beams,
        "stop": stop,
        "seed": seed,
    }
    if len(prompts) == 1 and not json:
        opening = prompts[0]  # held back, so that an error leaves stdout empty
        for part in writer.stream(prompts[0], **settings):
            print(as_text(opening + part), end="", flush=True)
            opening = ""
        print(as_text(opening))
        return
    results = zip(prompts, writer.generate(prompts, **settings), strict=True)
    if json:
        print_json({"prompt": prompt, "text": text} for prompt, text in results)
    else:
        print(as_text("\n\n".join(prompt + text for prompt, text in results)))
