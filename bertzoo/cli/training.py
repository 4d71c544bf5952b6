"""The commands that take labelled files."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli.labelled_files import (
    check_pairs,
    fit_to,
    is_multi_label,
    labels_for_a_model,
    read_labelled,
)
from bertzoo.cli.printing import print_metrics
from bertzoo.cli.run_folder import RunFolder, check_is_own_folder
from bertzoo.data.holdout import choose_held_out
from bertzoo.data.layout import FILE_TASKS, TaskName

_SELF_SUPERVISED = ("generation", "pretraining", "replaced-tokens", "two-way-language-model")

File = Annotated[
    Path, Argument(help="A table, CoNLL, SQuAD, span annotations, fastText, or a folder of texts.")
]


def train(
    context: Context,
    task: TaskName,
    file: File,
    output: shared.Output,
    model: Annotated[
        str | None, Option(help="To start from: bert-base-uncased, or seq2seq-luong to translate.")
    ] = None,
    validation: Annotated[
        Path | None, Option(help="A file to validate on, laid out alike.")
    ] = None,
    validation_targets: Annotated[Path | None, Option(help="Its --targets.")] = None,
    validation_share: Annotated[
        float, Option(min=0, max=0.5, help="The share to hold out if there is no such file.")
    ] = 0.1,
    epochs: Annotated[int, Option(min=1)] = 3,
    batch_size: Annotated[int, Option(min=1)] = 32,
    learning_rate: shared.LearningRate = None,
    accumulate: shared.Accumulate = None,
    recompute: shared.Recompute = False,
    max_length: shared.MaxLength = None,
    objective: shared.Objective = None,
    pooling: shared.Pooling = None,
    margin: Annotated[float, Option(help="For the triplet objective.")] = 5.0,
    both_orders: Annotated[
        bool | None, Option(help="Read a pair both ways. GPT-1's regression does.")
    ] = None,
    lm_weight: Annotated[float | None, Option(help="Of GPT-1's next-token loss: 0.5.")] = None,
    num_layers: Annotated[int | None, Option(min=1, help="Take only the first so many.")] = None,
    balance: Annotated[bool, Option("--balance", help="Weigh all labels alike.")] = False,
    freeze: Annotated[bool, Option("--freeze", help="Train the head alone.")] = False,
    layer_mix: Annotated[bool, Option("--layer-mix", help="Learn a mix of all layers.")] = False,
    embeddings: Annotated[
        str | None, Option(help="For a BiLSTM: a text file of word vectors, or an ELMo.")
    ] = None,
    attention: Annotated[
        str | None, Option(help="For translation: dot, general, concat, bahdanau or none.")
    ] = None,
    dtype: shared.Dtype = "auto",
    seed: int = 0,
    checkpoint_every: shared.CheckpointEvery = None,
    tensorboard: shared.TensorBoard = False,
    text: shared.Text = None,
    pair: shared.Pair = None,
    label: shared.Label = None,
    labels: shared.LabelNames = None,
    targets: shared.Targets = None,
    options: shared.Options = None,
    negative: shared.Negative = None,
    multi_label: shared.MultiLabel = None,
    empty_labels: shared.EmptyLabels = False,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    header: shared.Header = None,
    skip_missing: shared.SkipMissing = False,
    missing: shared.Missing = None,
    extra_cells: shared.ExtraCells = False,
    json: shared.Json = False,
) -> None:
    """Fine-tune a model on a labelled file, and save its best epoch. Run it again to resume."""
    check_is_own_folder(output, model, file, validation, targets, validation_targets)
    if validation_targets and not validation:
        raise ValueError("--validation-targets needs --validation.")
    kind = _kind_of_file(task, objective)
    layout = shared.layout_from(context.params, kind)
    data = read_labelled(file, layout)
    columns = data.reader.columns()
    held_layout = dataclasses.replace(layout, targets=validation_targets, labels=data.label_names)
    held = read_labelled(validation, held_layout, columns) if validation else None

    model_labels = labels_for_a_model(data)
    given = {
        "freeze": freeze or None,
        "layer_mix": layer_mix or None,
        "pooling": pooling,
        "both_orders": both_orders,
        "lm_weight": lm_weight,
        "num_layers": num_layers,
        "embeddings": embeddings,
        "attention": attention,
    }
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if model_labels and not objective:
        settings["labels"] = model_labels
    if task == "tagging":
        settings["numbered_tags"] = bool(data.label_names)
    run = RunFolder(output, seed, tensorboard)
    if task == "classification":
        settings["multi_label"] = is_multi_label(data) or run.began_as_multi_label()
    model = model or ("seq2seq-luong" if task == "translation" else shared.DEFAULT_MODEL)
    tuned = bertzoo.presets.load(model, task, dtype=dtype, max_length=max_length, **settings)
    if objective:
        tuned = bertzoo.Siamese(tuned, objective, model_labels, margin=margin)
    for each in filter(None, (data, held)):
        fit_to(each, tuned)
    if held and bool(held.reader.pair) != bool(data.reader.pair):
        raise ValueError(f"Of {file.name} and {held.table.path.name}, only one has pairs.")

    x, y = data.x, data.y
    validation_data: Any = held and (held.x, held.y)
    if not held and (aside := choose_held_out(kind, x, y, validation_share, seed)):
        run.say(f"Holding out {len(aside):,} examples for validation.")
        validation_data = tuple(part and [part[at] for at in sorted(aside)] for part in (x, y))
        x, y = (
            part and [each for at, each in enumerate(part) if at not in aside] for part in (x, y)
        )
    if not validation_data:
        run.say("Nothing is held out for validation, so the last epoch is saved.")

    from bertzoo.cli.best_epoch import SaveBestEpoch

    best = SaveBestEpoch(output, tuned.main_score, columns)
    tuned.fit(
        x,
        y,
        batch_size=batch_size,
        epochs=epochs,
        learning_rate=learning_rate,
        accumulate=accumulate,
        class_weight="balanced" if balance else None,
        validation_data=validation_data,
        recompute=recompute,
        callbacks=[best, *run.loggers()],
        seed=seed,
        checkpoint_dir=run.checkpoints,
        checkpoint_every=checkpoint_every,
    )
    run.say(f"Saved epoch {best.epoch} in {output}")
    if run.is_first_process:
        print_metrics(best.metrics, json)


def evaluate(
    context: Context,
    file: File,
    model: shared.Model,
    dtype: shared.Dtype = "float32",
    no_answer: shared.NoAnswer = False,
    document: shared.Document = "block",
    objective: shared.Objective = None,
    pooling: shared.Pooling = None,
    text: shared.Text = None,
    pair: shared.Pair = None,
    label: shared.Label = None,
    labels: shared.LabelNames = None,
    targets: shared.Targets = None,
    options: shared.Options = None,
    negative: shared.Negative = None,
    multi_label: shared.MultiLabel = None,
    empty_labels: shared.EmptyLabels = False,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    separator: shared.Separator = None,
    header: shared.Header = None,
    skip_missing: shared.SkipMissing = False,
    missing: shared.Missing = None,
    extra_cells: shared.ExtraCells = False,
    json: shared.Json = False,
) -> None:
    """Score a model: on a labelled file, or a pretrained one on raw text."""
    if objective == "nli":
        raise ValueError("The nli classifier is not saved. Score the vectors with --objective sts.")
    if objective or pooling:
        tuned = bertzoo.presets.load(model, "embedding", dtype=dtype, pooling=pooling)
    else:
        tuned = load_fine_tuned(model, dtype, no_answer, also=_SELF_SUPERVISED)
    if tuned.task not in FILE_TASKS:
        corpus = bertzoo.Corpus(file, document=document, text=text or None, encoding=encoding)
        return print_metrics(tuned.evaluate(corpus, return_dict=True), json)
    kind = tuned.task
    if kind == "embedding":
        tuned = bertzoo.Siamese(tuned, objective or "sts")
        kind = _kind_of_file(kind, tuned.objective)
    data = read_labelled(file, shared.layout_from(context.params, kind), tuned.columns)
    check_pairs(data.reader, tuned)
    fit_to(data, tuned)
    print_metrics(tuned.evaluate(data.x, data.y, return_dict=True), json)


def load_fine_tuned(source: str, dtype: str, no_answer: bool, also: tuple[str, ...] = ()) -> Any:
    options: dict[str, Any] = {"no_answer": True} if no_answer else {}
    model = bertzoo.presets.load(source, dtype=dtype, **options)
    if model.task not in (*FILE_TASKS, *also) or not all(
        head.trained for head in model.heads.values()
    ):
        raise ValueError(f"{source} has no fine-tuned head. Make one with `bertzoo train`.")
    return model


def _kind_of_file(task: str, objective: str | None) -> str:
    """The task whose files look like those to be read."""
    if task == "embedding" and not objective:
        raise ValueError(
            "Choose an --objective: sts for scored pairs, nli for labelled pairs, contrastive for "
            "matching pairs, or triplet."
        )
    if objective and task != "embedding":
        raise ValueError(f"--objective is for the embedding task, not for {task}.")
    return {"sts": "regression", "nli": "classification"}.get(objective or "", task)
