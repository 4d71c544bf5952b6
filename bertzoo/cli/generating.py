"""The text generation command."""

from typing import Annotated

from typer import Argument, Context, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.printing import print_json
from bertzoo.text.tables import as_text


def generate(
    context: Context,
    prompts: Annotated[list[str], Argument(help="One or more prompts.")],
    model: shared.Model = "openai-gpt",
    max_new_tokens: Annotated[int, Option(min=1)] = 50,
    temperature: Annotated[float | None, Option(help="Sample. The default is greedy.")] = None,
    top_k: Annotated[int | None, Option(help="Sample from the top k tokens.")] = None,
    top_p: Annotated[float | None, Option(help="Nucleus sampling threshold.")] = None,
    repetition_penalty: Annotated[float, Option(help="Over 1 discourages repeats.")] = 1.0,
    num_beams: Annotated[int, Option(min=1, help="Beam search with this many beams.")] = 1,
    stop: Annotated[list[str] | None, Option(help="Stop before this text. Repeatable.")] = None,
    seed: Annotated[int | None, Option(min=0)] = None,
    dtype: shared.Dtype = "float32",
    json: shared.Json = False,
) -> None:
    """Continue each prompt. With a single prompt, the output is streamed."""
    writer = bertzoo.presets.load(model, "generation", dtype=dtype)
    own = ("prompts", "model", "dtype", "json")
    settings = {name: value for name, value in context.params.items() if name not in own}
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
