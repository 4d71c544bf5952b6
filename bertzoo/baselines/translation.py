"""Seq2seq translation: an LSTM encoder, and an LSTM decoder with attention."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.baselines.bilstm import BiLstm
from bertzoo.baselines.decoder import AttentionDecoder, Source
from bertzoo.baselines.lstm import text_numbers
from bertzoo.baselines.translation_steps import LstmDecoder
from bertzoo.inference.decoding import Decoding, decode
from bertzoo.notices import progress_bar, warn
from bertzoo.tasks.task import Task, register_task
from bertzoo.text.inputs import as_strings, like_input
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.batches import Batching, Evaluation
from bertzoo.training.examples import Examples
from bertzoo.training.labelled_data import LabelledData
from bertzoo.training.rows import Rows
from bertzoo.training.token_objectives import Perplexity, Term, TokenLosses

_BEAMS_AT_ONCE = 64


class Alignment(NamedTuple):
    """A translation, and how much each of its tokens attended to each of the source's."""

    text: str
    source_tokens: list[str]
    target_tokens: list[str]
    weights: np.ndarray  # (target, source)


@register_task
class Translation(Task):
    """Both languages share one vocabulary, whose vectors also score the next token.

    `attention` is Luong's "dot", "general" or "concat", or "bahdanau", or None.
    """

    task = "translation"
    main_score = "bleu"
    default_preset = "seq2seq-luong"
    texts_in_example = (1,)

    def __init__(
        self,
        backbone: BiLstm,
        tokenizer: Tokenizer,
        attention: str | None = "general",
        columns: dict[str, Any] | None = None,
    ) -> None:
        if not (isinstance(backbone, BiLstm) and backbone.learns_words):
            raise ValueError("Translation needs seq2seq-luong or seq2seq-bahdanau, as they come.")
        super().__init__(backbone, tokenizer)
        width = backbone.config.hidden_size
        self.decoder = AttentionDecoder(width, attention or "none", name="decoder")
        self.decoder.build((None, None, width))
        self.seeds = keras.random.SeedGenerator()
        self.perplexity = Perplexity()
        self.objective = TokenLosses(Term(self.perplexity))
        self.data, self.columns = LabelledData(self), columns
        self.build()

    @classmethod
    def uses_pooler(cls, options: dict[str, Any], config: Any) -> bool:
        return False

    @property
    def options(self) -> dict[str, Any]:
        return {"attention": self.decoder.form, "columns": self.columns}

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """The source's arrays and `target_ids`, (B, T), to the logits of each one's successor."""
        source, rate = dict(inputs), self.backbone.config.dropout * training
        target = {"token_ids": source.pop("target_ids")}
        target |= {name: source[name] for name in source.keys() & {"sequence_ids"}}
        memory = self._memory(source, training)
        x = kernels.dropout(self.backbone.embed(target), rate, self.seeds)
        x = self.decoder(x, text_numbers(target), memory, text_numbers(source))
        return self._next_token_logits(kernels.dropout(x, rate, self.seeds))

    def translate(
        self,
        text: Any,
        max_new_tokens: int | None = None,
        *,
        alignments: bool = False,
        seed: int | None = None,
        **decoding: Any,
    ) -> Any:
        """The translation or, with `alignments`, an `Alignment`.

        Args:
            max_new_tokens: By default, three times the source's and ten more, up to `max_length`.
            decoding: As in `generate`: greedy, unless `num_beams` or `temperature` is set.
        """
        self.require_trained("decoder")
        if alignments and self.decoder.form == "none":
            raise ValueError("This model has no attention, and so no alignments.")
        texts, single = as_strings(text, "text")
        sources = self.sequences(texts)
        outputs = self._decode(sources, max_new_tokens, seed, decoding)
        end = self.tokenizer.id_of("sep_token")
        if unfinished := sum(output[-1:] != [end] for output in outputs):
            warn(f"{unfinished} of {len(texts)} translations were stopped at max_new_tokens.")
        results = self._aligned(sources, outputs) if alignments else self._written(outputs)
        return like_input(results, single)

    def attention(self, text: Any) -> Any:
        """The alignments of the greedy translation, as (1, 1, target token, source token)."""
        texts, single = as_strings(text, "text")
        maps = [each.weights[None, None] for each in self.translate(texts, alignments=True)]
        return like_input(maps, single)

    def check_exportable(self) -> None:
        raise ValueError("A translation model has no export: its decoding is not in a graph.")

    # Decoding

    def _decode(
        self, sources: Sequences, limit: int | None, seed: int | None, settings: dict[str, Any]
    ) -> list[list[int]]:
        decoding = Decoding(max_new_tokens=self.max_length if limit is None else limit, **settings)
        limits = 3 * sources.lengths + 10 if limit is None else np.full(len(sources), limit)
        end, seeds = self.tokenizer.id_of("sep_token"), np.random.SeedSequence(seed)
        # An empty source holds only [CLS] and [SEP], and there is nothing to make up.
        results = [[end] for _ in range(len(sources))]
        for members, lstm in self._decoders(sources, decoding.num_beams, sources.lengths > 2):

            def is_finished(row: int, new: list[int], own: np.ndarray = limits[members]) -> bool:
                return new[-1] == end or len(new) >= own[row]

            prompts: list[list[int]] = [[] for _ in members]
            own_seeds = seeds.spawn(len(members))
            *_, outputs = prompts, *decode(lstm, prompts, decoding, own_seeds, is_finished)
            for member, output in zip(members, outputs, strict=True):
                results[member] = output
        return results

    def _aligned(self, sources: Sequences, outputs: list[list[int]]) -> list[Alignment]:
        """Beams change places as they go, so the chosen tokens are read once more."""
        results: list[Any] = [None] * len(sources)
        vocabulary, texts = self.tokenizer.vocabulary, self._written(outputs)
        source_ids = sources.split(sources.token_ids)
        for members, lstm in self._decoders(sources, 1, np.ones(len(sources), bool)):
            steps = [lstm.weights]
            for column in zip_longest(*(outputs[member][:-1] for member in members), fillvalue=0):
                lstm.advance(np.array(column)[:, None], np.zeros((len(members), 1), int))
                steps.append(lstm.weights)
            for member, weights in zip(members, np.concatenate(steps, axis=1), strict=True):
                sides = source_ids[member], outputs[member]
                source, target = ([vocabulary[token_id] for token_id in side] for side in sides)
                own = weights[: len(target), : len(source)].copy()
                results[member] = Alignment(texts[member], source, target, own)
        return results

    def _decoders(
        self, sources: Sequences, beams: int, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, LstmDecoder]]:
        """The wanted sources, a few of similar length at a time, with a decoder for them."""
        by_length = np.flatnonzero(wanted)[np.argsort(sources.lengths[wanted], kind="stable")]
        size, opening = max(1, _BEAMS_AT_ONCE // beams), self.tokenizer.id_of("cls_token")
        begin, step = self.runner.compiled(self._begin), self.runner.compiled(self._step)
        with progress_bar(len(by_length), "text") as bar:
            for first in range(0, len(by_length), size):
                members = by_length[first : first + size]
                own, known = sources.take(members), len(self.tokenizer.vocabulary)
                yield members, LstmDecoder(begin, step, own, beams, opening, known)
                bar.update(len(members))

    def _written(self, outputs: list[list[int]]) -> list[Any]:
        return list(map(self.tokenizer.decode, outputs))

    def _begin(self, inputs: dict[str, Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        memory, numbers = self._memory(inputs, training=False), text_numbers(inputs)
        visible = numbers[:, None] > 0
        summary = self.decoder.summaries(memory, numbers, visible)[:, 0]
        source = Source(memory, self.decoder.keys(memory), visible, summary)
        return source._asdict(), ops.concatenate(self.decoder.first_state(summary), axis=-1)

    def _step(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        source = Source(*(inputs[name] for name in Source._fields))
        x, state = self.backbone.embed(inputs)[:, 0], ops.split(inputs["state"], 3, axis=-1)
        state, weights = self.decoder.step(x, state, source)
        return self._next_token_logits(state[0]), ops.concatenate(state, axis=-1), weights

    def _memory(self, source: dict[str, Tensor], training: bool) -> Tensor:
        return ops.cast(self.backbone.encode(source, training), "float32")

    def _next_token_logits(self, x: Tensor) -> Tensor:
        table = self.backbone.tokens.table
        return kernels.tied_logits(
            ops.cast(x, self.compute_dtype), table.value, ops.zeros(table.shape[0])
        )

    # Training

    def infer_options(self, rows: Rows) -> None:
        self.learn_vocabulary(as_strings(rows.x, "source")[0] + as_strings(rows.y, "target")[0])

    def examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """A source and its target are packed as one, in two arrays, so they share their place."""
        texts, truth = as_strings(rows.x, "source")[0], as_strings(rows.y, "target")[0]
        sources, targets = self.sequences(texts), self.sequences(truth)
        steps = targets.lengths - 1  # the last token is no input, and the first is no target
        lengths = np.maximum(sources.lengths, steps)

        def in_place(values: np.ndarray, own_lengths: np.ndarray) -> np.ndarray:
            array = np.zeros(lengths.sum(), values.dtype)
            array[spans(np.cumsum(lengths) - lengths, own_lengths)] = values
            return array

        read, token_ids = spans(targets.starts, steps), in_place(sources.token_ids, sources.lengths)
        return Examples(
            Sequences(token_ids, np.zeros_like(token_ids), lengths),
            in_place(targets.token_ids[read + 1], steps),
            in_place(rows.weights.repeat(steps), steps),
            per_token=True,
            extra_inputs={
                "padding_mask": in_place(np.ones_like(sources.token_ids), sources.lengths),
                "target_ids": in_place(targets.token_ids[read], steps),
            },
            reference=(sources, truth),
        )

    def test(self, test_set: Examples) -> Evaluation:
        """The logits and scores for `evaluate`."""
        batches, (sources, truth) = self.data.batches(test_set, Batching(64)), test_set.reference
        batches.plan(batches.per_epoch)
        bleu = scores.bleu(truth, self._written(self._decode(sources, None, None, {})))
        return self.runner.outputs(batches, batches.per_epoch), {"bleu": bleu}

    def _predict(self, x: Any) -> list[str]:
        return self.translate(x)

    def records(self, x: list[Any], num_beams: int = 1) -> list[dict[str, Any]]:
        """What `bertzoo predict` writes for each example."""
        return [{"translation": text} for text in self.translate(x, num_beams=num_beams)]
