"""The commands that take labelled files."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import bertzoo
from bertzoo.cli import options as shared
from bertzoo.cli import search_quality
from bertzoo.cli.labelled_files import check_pairs, fit_to, naming_lines, read_labelled
from bertzoo.cli.preset_choice import suitable_preset
from bertzoo.cli.printing import print_metrics, print_report
from bertzoo.cli.run_folder import RunFolder, check_is_own_folder
from bertzoo.data.holdout import choose_held_out
from bertzoo.data.layout import FILE_TASKS, OBJECTIVE_FILES, Layout, TaskName
from bertzoo.data.search_sets import SearchSet, beir_splits, dev_split
from bertzoo.training.plan import FEW_FOR_A_LABEL

File = Annotated[
    Path,
    Argument(help="A table, CoNLL, SQuAD, span annotations, fastText, BEIR, or a folder of texts."),
]


@shared.reads(shared.LABELLED_FILE)
def train(
    task: TaskName,
    file: File,
    output: shared.Output,
    model: Annotated[
        str | None, Option(help="To start from. By default, a preset that suits the data.")
    ] = None,
    validation: Annotated[Path | None, Option(help="A validation file in the same format.")] = None,
    validation_targets: Annotated[Path | None, Option(help="Its --targets.")] = None,
    validation_share: Annotated[
        float | None,
        Option(min=0, max=0.5, help="The share to hold out if there is no such file: 0.1."),
    ] = None,
    epochs: Annotated[int | None, Option(min=1, help="By default 3; more on small data.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="By default 32.")] = None,
    learning_rate: shared.LearningRate = None,
    accumulate: shared.Accumulate = None,
    recompute: shared.Recompute = False,
    max_length: shared.MaxLength = None,
    objective: shared.Objective = None,
    pooling: shared.Pooling = None,
    margin: Annotated[float, Option(help="For the triplet objective.")] = 5.0,
    hard_negatives: Annotated[int, Option(min=0, help="Mine so many for each pair.")] = 0,
    both_orders: Annotated[
        bool | None, Option(help="Read a pair both ways. GPT-1's regression does.")
    ] = None,
    lm_weight: Annotated[float | None, Option(help="Of GPT-1's next-token loss: 0.5.")] = None,
    num_layers: Annotated[int | None, Option(min=1, help="Take only the first so many.")] = None,
    balance: Annotated[bool, Option("--balance", help="Weigh all labels alike.")] = False,
    freeze: Annotated[bool, Option("--freeze", help="Train the head alone.")] = False,
    lora: Annotated[
        int | None, Option(min=1, help="Train adapters of this rank, such as 8.")
    ] = None,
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
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Fine-tune a model on a labelled file, and save its best epoch. Run it again to resume."""
    check_is_own_folder(output, model, file, validation, layout.targets, validation_targets)
    if validation_targets and not validation:
        raise ValueError("--validation-targets needs --validation.")
    if task == "embedding" and not objective and search_quality.is_search_set(file, layout):
        objective = "contrastive"
    if hard_negatives and objective != "contrastive":
        raise ValueError("--hard-negatives is for an embedder's contrastive objective.")
    kind = _kind_of_file(task, objective)
    layout = replace(layout, task=kind)
    data = read_labelled(file, layout)
    columns = data.reader.columns()
    held_layout = replace(layout, targets=validation_targets, labels=data.label_names)
    held = read_labelled(validation, held_layout, columns) if validation else None

    given: dict[str, Any] = {
        "freeze": freeze or None,
        "layer_mix": layer_mix or None,
        "lora": lora,
        "pooling": pooling,
        "both_orders": both_orders,
        "lm_weight": lm_weight,
        "num_layers": num_layers,
        "embeddings": embeddings,
        "attention": attention,
    }
    run = RunFolder(output, seed, tensorboard)
    from bertzoo.cli.best_epoch import SaveBestEpoch
    from bertzoo.loading import TASKS

    given |= TASKS[task].options_for(data)
    old_run, labels = run.format_1_settings(), len(given.get("labels") or ())
    if old_run.get("multi_label") == "True":  # it was so for any lists of labels, also of one each
        given["multi_label"] = True
    settings = {name: value for name, value in given.items() if value is not None}
    model = model or TASKS[task].default_preset or (shared.DEFAULT_MODEL if old_run else None)
    if not model:
        model, suits = suitable_preset(task, data.x, labels, objective)
        run.say(f"Starting from {model}, which suits {suits}. Choose another with --model.")
    tuned = bertzoo.presets.load(model, task, dtype=dtype, max_length=max_length, **settings)
    if objective:
        tuned = bertzoo.Siamese(tuned, objective, data.labels(), margin=margin)
    for each in filter(None, (data, held)):
        fit_to(each, tuned)
    if held and bool(held.reader.pair) != bool(data.reader.pair):
        raise ValueError(f"Of {file.name} and {held.table.path.name}, only one has pairs.")

    x, y = data.x, data.y
    validation_data: Any = held and (held.x, held.y)
    is_search, splits = objective == "contrastive" and not old_run, beir_splits(file)
    dev = None
    if is_search and (split := dev_split(file)) and not held and validation_share is None:
        dev, validation_share = bertzoo.read_search(file, split, layout.encoding), 0
    if validation_share is None:  # a tenth of very few would be missed, and could judge nothing
        has_embedder = getattr(tuned, "embedder_pooling", None) and not (
            data.reader.pair or old_run
        )
        validation_share = 0 if has_embedder and len(x) < FEW_FOR_A_LABEL * (labels or 4) else 0.1
    grouped_by = "search" if is_search else kind
    if not held and (aside := choose_held_out(grouped_by, x, y, validation_share, seed)):
        run.say(f"Holding out {len(aside):,} examples for validation.")
        kept = [at for at in range(len(x)) if at not in aside]
        validation_data = tuple(part and [part[at] for at in sorted(aside)] for part in (x, y))
        x, y = (part and [part[at] for at in kept] for part in (x, y))
    if not validation_data and not dev:
        run.say("Nothing is held out for validation, so the last epoch is saved.")

    score, before, callbacks = tuned.main_score, None, []
    if is_search:
        corpus = bertzoo.read_search(file, "train", layout.encoding).corpus if splits else []
        unseen = validation_data and validation_data[0]
        if dev := search_quality.validation_set(x, unseen, corpus, dev):
            run.say(f"Measuring search on {len(dev.queries):,} unseen queries.")
            score, before = "ndcg@10", tuned.embedder.evaluate_search(*dev)
            callbacks = [search_quality.score_each_epoch(tuned.embedder, dev)]
        if hard_negatives:
            x = search_quality.with_mined_negatives(tuned.embedder, x, corpus, hard_negatives)
        # Many pairs share each query, so the recipe for small data would learn them by heart.
        if data.table.task == "embedding" and tuned.backbone.trained and not lora:
            epochs, learning_rate = epochs or 2, 2e-5 if learning_rate is None else learning_rate
    elif task in ("embedding", "regression") and validation_data and _is_trained(tuned):
        with naming_lines(tuned, data, held):
            before = tuned.evaluate(*validation_data, return_dict=True)

    best = SaveBestEpoch(output, score, columns)
    with naming_lines(tuned, data, held):
        tuned.fit(
            x,
            y,
            batch_size=batch_size,
            epochs=epochs,
            learning_rate=learning_rate,
            accumulate=accumulate,
            class_weight="balanced" if balance else None,
            validation_split=0,
            validation_data=validation_data or None,
            recompute=recompute,
            callbacks=[*callbacks, best, *run.loggers()],
            seed=seed,
            checkpoint_dir=run.checkpoints,
            checkpoint_every=checkpoint_every,
        )
    run.say(f"Saved epoch {best.epoch} in {output}")
    if run.is_first_process:
        if before:
            search_quality.compare(score, before, best.metrics, model)
        print_metrics(best.metrics, json)


@shared.reads(shared.LABELLED_FILE)
def evaluate(
    file: File,
    model: shared.Model,
    dtype: shared.Dtype = "float32",
    no_answer: shared.NoAnswer = False,
    document: shared.Document = "block",
    objective: shared.Objective = None,
    pooling: shared.Pooling = None,
    report: Annotated[
        bool, Option("--report", help="Add each label's figures, and the most confident mistakes.")
    ] = False,
    split: Annotated[
        str | None, Option(help="For a BEIR folder: a file in its qrels. By default test, or dev.")
    ] = None,
    corpus: Annotated[
        Path | None, Option(help="A folder to search, if FILE has the columns query and file.")
    ] = None,
    rerank: shared.Rerank = None,
    json: shared.Json = False,
    *,
    layout: Layout,
) -> None:
    """Score a model: on a labelled file, on a search set, or a pretrained one on raw text."""
    if not report and (split or rerank or corpus or beir_splits(file)):
        search_set = bertzoo.read_search(file, split, layout.encoding, corpus)
        return search_quality.evaluate(search_set, model, dtype, pooling, rerank, json)
    if objective == "nli":
        raise ValueError("The nli classifier is not saved. Score the vectors with --objective sts.")
    if objective or pooling:
        tuned = bertzoo.presets.load(model, "embedding", dtype=dtype, pooling=pooling)
    else:
        tuned = load_fine_tuned(model, dtype, no_answer, or_pretrained=True)
    if report and not hasattr(tuned, "report"):
        raise ValueError(
            f"--report is for classification and tagging; {model} is for {tuned.task}."
        )
    if tuned.task not in FILE_TASKS:
        text = bertzoo.Corpus(file, document=document, text=layout.text, encoding=layout.encoding)
        return print_metrics(tuned.evaluate(text, return_dict=True), json)
    if tuned.data is None:  # an embedder has no objective of its own
        if not objective and search_quality.is_search_set(file, layout):
            examples = read_labelled(file, layout).x
            return print_metrics(tuned.evaluate_search(*SearchSet.of_examples(examples)), json)
        tuned = bertzoo.Siamese(tuned, objective or "sts")
    data = read_labelled(file, replace(layout, task=tuned.file_kind), tuned.columns)
    check_pairs(data.reader, tuned)
    fit_to(data, tuned)
    with naming_lines(tuned, data):
        metrics = tuned.evaluate(data.x, data.y, return_dict=True)
    if report:
        return print_report(metrics, tuned.report(data.x, data.y), data.where, json)
    print_metrics(metrics, json)


def load_fine_tuned(source: str, dtype: str, no_answer: bool, or_pretrained: bool = False) -> Any:
    options: dict[str, Any] = {"no_answer": True} if no_answer else {}
    model = bertzoo.presets.load(source, dtype=dtype, **options)
    is_usable = model.task in FILE_TASKS or (or_pretrained and model.data)
    if not is_usable or not all(head.trained for head in model.heads.values()):
        raise ValueError(f"{source} has no fine-tuned head. Make one with `bertzoo train`.")
    return model


def _is_trained(model: Any) -> bool:
    return model.backbone.trained and all(head.trained for head in model.heads.values())


def _kind_of_file(task: str, objective: str | None) -> str:
    """The task whose files look like those to be read."""
    if task == "embedding" and not objective:
        raise ValueError(
            "Choose an --objective: sts for scored pairs, nli for labelled pairs, contrastive for "
            "matching pairs, or triplet."
        )
    if objective and task != "embedding":
        raise ValueError(f"--objective is for the embedding task, not for {task}.")
    return OBJECTIVE_FILES.get(objective or "", task)
