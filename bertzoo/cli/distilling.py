"""The command that distils a model into a smaller one."""

import timeit
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.labelled_files import unlabelled_texts
from bertzoo.cli.printing import print_metrics
from bertzoo.cli.run_folder import RunFolder, check_is_own_folder
from bertzoo.cli.training import load_fine_tuned
from bertzoo.data.holdout import choose_held_out
from bertzoo.data.layout import Layout
from bertzoo.notices import warn

_FEWEST_TEXTS, _MOST_HELD_OUT = 20, 1000
_LEAST_AGREEMENT = 0.7


@shared.reads(shared.TEXT_FILE | {"pair": shared.EXAMPLE_FILE["pair"]})
def distill(
    file: Annotated[Path, Argument(help="Texts like those that it will see. They need no labels.")],
    model: Annotated[str, Option(help="The teacher: a classifier, scorer, tagger or embedder.")],
    output: shared.Output,
    student: Annotated[
        str | None, Option(help="By default a MiniLM, or the teacher with fewer layers.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="By default 3; more on small data.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="By default 32.")] = None,
    learning_rate: shared.LearningRate = None,
    dtype: shared.Dtype = "auto",
    seed: int = 0,
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Train a small model to answer as a large one does. Run it again to resume."""
    for source in (model, student):
        check_is_own_folder(output, source, file)
    run = RunFolder(output, seed, tensorboard=False)
    from bertzoo.distillation import agreement, check_can_teach

    check_can_teach(teacher := load_fine_tuned(model, dtype, no_answer=False))
    texts = unlabelled_texts(file, layout, teacher)
    if len(texts) < _FEWEST_TEXTS:
        raise ValueError(f"{file.name} has {len(texts)} different texts. It needs thousands.")
    aside = choose_held_out("", texts, None, min(0.1, _MOST_HELD_OUT / len(texts)), seed)
    unseen = [texts[at] for at in sorted(aside)]
    run.say(f"Holding out {len(unseen):,} texts, to compare the student with its teacher.")
    small = bertzoo.distill(
        teacher,
        [text for at, text in enumerate(texts) if at not in aside],
        student,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        callbacks=run.loggers(),
        checkpoint_dir=run.checkpoints,
    )
    scores = agreement(teacher, small, unseen)
    [(name, score)] = scores.items()
    if score < _LEAST_AGREEMENT:
        warn("The student is far from its teacher. Give it more texts, or a larger --student.")
    small.backbone.provenance.scores = {f"{name} with the teacher": round(score, 4)}
    bertzoo.presets.save(small, output)
    run.say(f"Saved the student in {output}")
    if run.is_first_process:
        speed_up = _seconds(teacher, unseen) / _seconds(small, unseen)
        sizes = {"teacher_parameters": teacher.count_params(), "parameters": small.count_params()}
        print_metrics(scores | {"speed_up": speed_up, "held_out": len(unseen)} | sizes, json)


def _seconds(model: Any, texts: list[Any]) -> float:
    """`agreement` has compiled these shapes already."""
    return min(timeit.repeat(lambda: model.predict(texts), number=1, repeat=2))
