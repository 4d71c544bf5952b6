"""What `train embedding` and `evaluate` do for search: mining, and scores before and after."""

import random
import warnings
from pathlib import Path
from typing import Any

import bertzoo
from bertzoo.cli.printing import print_metrics, say
from bertzoo.data.formats import open_table
from bertzoo.data.layout import Layout
from bertzoo.data.search_sets import SearchSet, beir_splits
from bertzoo.notices import warn

_MOST_DISTRACTORS = 20_000  # documents beside the judged ones, since each epoch encodes them all


def is_search_set(path: Path, layout: Layout) -> bool:
    """Whether it is a folder in BEIR's layout, or a file in BGE's."""
    if path.is_dir():
        return bool(beir_splits(path))
    return open_table(path, layout, True, ()).task == "embedding"


def load_reranker(source: str, dtype: str) -> Any:
    model = bertzoo.presets.load(source, dtype=dtype)
    if not hasattr(model, "rank"):
        raise ValueError(
            f"{source} is for {model.task}. --rerank takes a reranker, such as "
            "ms-marco-MiniLM-L6-v2."
        )
    return model


def evaluate(
    search_set: SearchSet, model: str, dtype: str, pooling: Any, rerank: str | None, json: bool
) -> None:
    embedder = bertzoo.presets.load(model, dtype=dtype)
    if hasattr(embedder, "rank"):
        raise ValueError(f"{model} is a reranker. Pass it as --rerank, and an embedder as --model.")
    if pooling or embedder.task != "embedding":
        embedder = bertzoo.presets.load(embedder, "embedding", dtype=dtype, pooling=pooling)
    reranker = load_reranker(rerank, dtype) if rerank else None
    say(f"Searching {len(search_set.corpus):,} documents for {len(search_set.queries):,} queries.")
    print_metrics(embedder.evaluate_search(*search_set, reranker), json)


def validation_set(
    x: list[Any], held_out: Any, corpus: list[str], dev: SearchSet | None
) -> SearchSet | None:
    """Unseen queries, to be searched for in all the documents that there are."""
    if not dev and not held_out:
        return None
    dev = dev or SearchSet.of_examples(held_out, [*(it for each in x for it in each[1:]), *corpus])
    judged = {at for grades in dev.relevant for at in grades}
    others = [at for at in range(len(dev.corpus)) if at not in judged]
    if len(others) <= _MOST_DISTRACTORS:
        return dev
    say(f"Validation searches the judged documents and {_MOST_DISTRACTORS:,} of the others.")
    kept = sorted([*judged, *random.Random(0).sample(others, _MOST_DISTRACTORS)])
    moved = {old: new for new, old in enumerate(kept)}
    relevant = [{moved[at]: grade for at, grade in grades.items()} for grades in dev.relevant]
    return SearchSet(dev.queries, [dev.corpus[at] for at in kept], relevant)


def with_mined_negatives(embedder: Any, x: list[Any], corpus: list[str], count: int) -> list[Any]:
    with warnings.catch_warnings(action="ignore"):  # training will say what it truncates
        mined = embedder.mine_negatives(x, corpus, count)
    say(f"Mined {sum(map(len, mined)) - sum(map(len, x)):,} hard negatives.")
    return mined


def score_each_epoch(embedder: Any, dev: SearchSet) -> Any:
    import keras

    def add_scores(epoch: int, logs: dict[str, float]) -> None:
        logs.update({f"val_{name}": it for name, it in embedder.evaluate_search(*dev).items()})

    return keras.callbacks.LambdaCallback(on_epoch_end=add_scores)


def compare(score: str, before: dict[str, float], after: dict[str, float], start: str) -> None:
    say(f"{score} was {before[score]:.4f} before training, and is {after[score]:.4f} now.")
    if after[score] < before[score]:
        warn(
            f"The saved model is worse than {start}, which it started from. Keep using that one, "
            "or try more data or a lower --learning-rate."
        )
