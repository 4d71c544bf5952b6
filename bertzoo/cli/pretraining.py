"""The command that trains on raw text."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

import bertzoo
from bertzoo.checkpoints.files import Files, is_keras_file
from bertzoo.cli import options as shared
from bertzoo.cli.printing import print_metrics
from bertzoo.cli.run_folder import RunFolder, check_is_own_folder
from bertzoo.data.corpus import Corpus

_VALIDATION_BATCHES = 20


def pretrain(
    paths: Annotated[
        list[Path], Argument(help="Files, folders or globs of text, gzip, JSON Lines or Parquet.")
    ],
    output: shared.Output,
    model: shared.Model = shared.DEFAULT_MODEL,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="A new vocabulary, and new weights of --model's size.")
    ] = False,
    vocab_size: Annotated[int | None, Option(help="From scratch: the most tokens.")] = None,
    lowercase: Annotated[
        bool | None, Option(help='From scratch. By default, for GPT-1 and an "uncased" --model.')
    ] = None,
    tokenizer: Annotated[
        str | None, Option(help="From scratch: take this model's or vocab.txt's vocabulary.")
    ] = None,
    num_layers: Annotated[int | None, Option(help="From scratch.")] = None,
    hidden_size: Annotated[int | None, Option(help="From scratch.")] = None,
    num_heads: Annotated[int | None, Option(help="From scratch. By default width / 64.")] = None,
    epochs: Annotated[int | None, Option(min=1, help="Passes over the text: 3.")] = None,
    steps: Annotated[int | None, Option(min=1, help="Updates, in place of --epochs.")] = None,
    max_length: Annotated[int, Option(help="Tokens in a row.")] = 128,
    batch_size: Annotated[
        int | None, Option(min=1, help="Rows over all devices: 32 at length 128, 8 at 512.")
    ] = None,
    accumulate: shared.Accumulate = None,
    recompute: shared.Recompute = False,
    optimizer: Literal["adamw", "lamb"] = "adamw",
    learning_rate: shared.LearningRate = None,
    warmup: Annotated[float | None, Option(help="A share of the steps (0.1), or a count.")] = None,
    dropout: float | None = None,
    mask_rate: Annotated[float | None, Option(help="By default 0.15.")] = None,
    whole_word: Annotated[bool | None, Option(help="Mask a word's pieces together.")] = None,
    nsp: Annotated[bool | None, Option(help="Also predict next sentences, as BERT does.")] = None,
    validation: Annotated[list[Path] | None, Option(help="Text to validate on.")] = None,
    validation_share: Annotated[
        float, Option(min=0, max=0.5, help="Without that, hold out this share of the documents.")
    ] = 0.01,
    document: shared.Document = "block",
    title: Annotated[
        str | None, Option(help="A regular expression for the line that begins a document.")
    ] = None,
    text: shared.Text = None,
    encoding: shared.Encoding = None,
    dtype: shared.Dtype = "auto",
    seed: int = 0,
    report_every: Annotated[int, Option(min=1, help="Steps between validations and logs.")] = 500,
    checkpoint_every: shared.CheckpointEvery = None,
    tensorboard: shared.TensorBoard = False,
    json: shared.Json = False,
) -> None:
    """Pretrain on raw text, from a model or from scratch. Run it again to resume."""
    sizes = {"num_layers": num_layers, "hidden_size": hidden_size, "num_heads": num_heads}
    words: dict[str, Any] = {
        "vocab_size": vocab_size,
        "lowercase": lowercase,
        "tokenizer": tokenizer,
    }
    preset = None if is_keras_file(model) else Files(model).preset
    from_scratch |= bool(preset and not preset.source)
    if not from_scratch and (given := _given(sizes | words)):
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} needs --from-scratch.")
    if tokenizer and len(_given(words)) > 1:
        raise ValueError("--tokenizer brings its own vocabulary size and letter case.")
    if epochs and steps:
        raise ValueError("Pass either --epochs or --steps, not both.")
    reading = {"document": document, "title": title, "text": text or None, "encoding": encoding}
    corpus, held_out = _corpora(paths, validation, output, reading)
    check_is_own_folder(output, model, *corpus.files, *(validation or ()))
    run = RunFolder(output, seed, tensorboard)

    from bertzoo.loading import transformer_family

    family = transformer_family(model)
    options = _given({"mask_rate": mask_rate, "whole_word": whole_word, "nsp": nsp})
    options |= _given({"dropout": dropout, "attention_dropout": dropout if family else None})
    if from_scratch and family and not tokenizer:  # ELMo learns its own
        is_gpt = family.defaults.get("causal", False)
        lowercase = is_gpt or "uncased" in model if lowercase is None else lowercase
        words = {"tokenizer": run.tokenizer(corpus, is_gpt, vocab_size, lowercase)}
    options |= _given(sizes | words)
    learner = bertzoo.presets.load(
        model, "pretraining", dtype=dtype, weights=not from_scratch, **options
    )
    # A model keeps its limit, but a new transformer has seen no position past the rows' length.
    limit = max_length if from_scratch and family else max(max_length, learner.max_length)
    learner.max_length = max_length

    learner.learn_vocabulary(corpus)
    count = len(learner.data.documents(corpus))
    run.say(f"Found {count:,} documents in {len(corpus.files):,} files.")
    if not held_out and validation_share and count < 20:
        run.say("That is too few to hold any out for validation.")
        validation_share = 0
    per_pass = learner.data.steps_in_epoch(corpus, batch_size, accumulate or 1)
    steps = steps or (epochs or 3) * per_pass
    history = learner.fit(
        corpus,
        batch_size=batch_size,
        steps=steps,
        steps_per_epoch=report_every * (accumulate or 1),
        validation_data=held_out,
        validation_split=validation_share,
        validation_steps=_VALIDATION_BATCHES,
        learning_rate=learning_rate,
        warmup=warmup,
        accumulate=accumulate,
        optimizer=optimizer,
        recompute=recompute,
        callbacks=run.loggers(),
        seed=seed,
        checkpoint_dir=run.checkpoints,
        checkpoint_every=checkpoint_every,
    )
    learner.max_length = limit
    bertzoo.presets.save(learner, output)
    run.say(f"Saved the model in {output}")
    if run.is_first_process:
        print_metrics({name: values[-1] for name, values in history.history.items()}, json)


def _corpora(
    paths: list[Path], validation: list[Path] | None, output: Path, reading: dict[str, Any]
) -> tuple[Corpus, Corpus | None]:
    """The text to train on, without the files to validate on, and those."""
    corpus, folders = Corpus(paths, **reading), (output.resolve(), *output.resolve().parents)
    if any(folder.match(str(path.resolve())) for path in corpus.paths for folder in folders):
        raise ValueError(f"{output} is inside the corpus, and would be read as text next time.")
    if not validation:
        return corpus, None
    held_out, files = Corpus(validation, **reading), corpus.files
    unseen = {file.resolve() for file in held_out.files}
    rest = [file for file in files if file.resolve() not in unseen]
    if not rest:
        raise ValueError("Every file of the corpus is also in --validation.")
    return corpus if rest == files else Corpus(rest, **reading), held_out


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
