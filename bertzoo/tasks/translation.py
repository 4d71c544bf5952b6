"""Turn a text into another with an LSTM encoder and decoder, where attention began."""

import functools
import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bertzoo.backbones import BiLstm
from bertzoo.backends import Tensor, backend
from bertzoo.layers import AttentionDecoder
from bertzoo.layers.decoder import Source
from bertzoo.layers.recurrent import text_numbers
from bertzoo.notices import progress_bar, warn
from bertzoo.tasks.recurrent_reading import RecurrentReader
from bertzoo.tasks.supervised import Supervised
from bertzoo.text.decoding import Decoding, beam_search, sample
from bertzoo.text.inputs import as_strings, like_input
from bertzoo.text.sequences import Sequences, spans
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training import scores
from bertzoo.training.batches import Batching
from bertzoo.training.examples import Examples
from bertzoo.training.objectives import Perplexity, TokenCrossEntropy, tracked_mean
from bertzoo.training.rows import Rows

_BEAMS_AT_ONCE = 64


class Alignment(NamedTuple):
    """A translation, and how much each of its tokens attended to each of the source's."""

    text: str
    source_tokens: list[str]
    target_tokens: list[str]
    weights: np.ndarray  # (target, source)


@keras.saving.register_keras_serializable("bertzoo")
class Translation(Supervised):
    """Both languages share one vocabulary, whose vectors also score the next token.

    `attention` is Luong's "dot", "general" or "concat", or "bahdanau", or None.
    """

    task = "translation"
    main_score = "bleu"
    pools = False

    def __init__(
        self,
        backbone: BiLstm,
        tokenizer: Tokenizer,
        attention: str | None = "general",
        columns: dict[str, Any] | None = None,
    ) -> None:
        if not (isinstance(backbone, BiLstm) and backbone.learns_words):
            raise ValueError("Translation needs seq2seq-luong or seq2seq-bahdanau, as they come.")
        super().__init__(backbone, tokenizer, columns=columns)
        width = backbone.config.hidden_size
        self.decoder = AttentionDecoder(width, attention or "none", name="decoder")
        self.decoder.build((None, None, width))
        self.seeds = keras.random.SeedGenerator()
        self.perplexity = Perplexity()
        self.build()

    @classmethod
    def option_names(cls) -> list[str]:
        return ["attention", "columns"]

    @property
    def options(self) -> dict[str, Any]:
        return {"attention": self.decoder.form, "columns": self.columns}

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """The source's arrays and `target_ids`, (B, T), to the logits of each one's successor."""
        source, rate = dict(inputs), self.backbone.config.dropout * training
        target = {"token_ids": source.pop("target_ids")}
        target |= {name: source[name] for name in source.keys() & {"sequence_ids"}}
        memory = self._memory(source, training)
        x = backend().dropout(self.backbone.embed(target), rate, self.seeds)
        x = self.decoder(x, text_numbers(target), memory, text_numbers(source))
        return self._next_token_logits(backend().dropout(x, rate, self.seeds))

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None, training: bool = True
    ) -> Tensor:
        loss = functools.partial(super().compute_loss, x, training=training)
        return tracked_mean(loss, self.perplexity, y, y_pred, sample_weight, training)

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
        self._require_trained("decoder")
        if alignments and self.decoder.form == "none":
            raise ValueError("This model has no attention, and so no alignments.")
        texts, single = as_strings(text, "text")
        sources = self._sequences(texts)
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
        for members, reader in self._readers(sources, decoding.num_beams, sources.lengths > 2):

            def is_finished(row: int, new: list[int], own: np.ndarray = limits[members]) -> bool:
                return new[-1] == end or len(new) >= own[row]

            prompts: list[list[int]] = [[] for _ in members]
            if decoding.num_beams > 1:
                outputs = beam_search(reader, prompts, decoding, is_finished)
            else:
                rngs = list(map(np.random.default_rng, seeds.spawn(len(members))))
                *_, outputs = prompts, *sample(reader, prompts, decoding, rngs, is_finished)
            for member, output in zip(members, outputs, strict=True):
                results[member] = output
        return results

    def _aligned(self, sources: Sequences, outputs: list[list[int]]) -> list[Alignment]:
        """Beams change places as they go, so the chosen tokens are read once more."""
        results: list[Any] = [None] * len(sources)
        vocabulary, texts = self.tokenizer.vocabulary, self._written(outputs)
        source_ids = sources.split(sources.token_ids)
        for members, reader in self._readers(sources, 1, np.ones(len(sources), bool)):
            steps = [reader.weights]
            for column in zip_longest(*(outputs[member][:-1] for member in members), fillvalue=0):
                reader.read(np.array(column)[:, None], np.zeros((len(members), 1), int))
                steps.append(reader.weights)
            for member, weights in zip(members, np.concatenate(steps, axis=1), strict=True):
                sides = source_ids[member], outputs[member]
                source, target = ([vocabulary[token_id] for token_id in side] for side in sides)
                own = weights[: len(target), : len(source)].copy()
                results[member] = Alignment(texts[member], source, target, own)
        return results

    def _readers(
        self, sources: Sequences, beams: int, wanted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, RecurrentReader]]:
        """The wanted sources, a few of like length at a time, each with a decoder at its start."""
        by_length = np.flatnonzero(wanted)[np.argsort(sources.lengths[wanted], kind="stable")]
        size, opening = max(1, _BEAMS_AT_ONCE // beams), self.tokenizer.id_of("cls_token")
        begin, step = self._runner.compiled("_begin"), self._runner.compiled("_step")
        with progress_bar(len(by_length), "text") as bar:
            for first in range(0, len(by_length), size):
                members = by_length[first : first + size]
                known = len(self.tokenizer.vocabulary)
                yield (
                    members,
                    RecurrentReader(begin, step, sources.take(members), beams, opening, known),
                )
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
        return ops.cast(self.backbone(source, training=training)["sequence_output"], "float32")

    def _next_token_logits(self, x: Tensor) -> Tensor:
        table = self.backbone.tokens.table
        return backend().score_rows(
            ops.cast(x, self.compute_dtype), table.value, ops.zeros(table.shape[0])
        )

    # Training

    def _meet_words(self, rows: Rows) -> None:
        self.learn_vocabulary(as_strings(rows.x, "source")[0] + as_strings(rows.y, "target")[0])

    def _examples(self, rows: Rows, class_weight: Any = None) -> Examples:
        """A source and its target are packed as one, in two arrays, so they share their place."""
        texts, truth = as_strings(rows.x, "source")[0], as_strings(rows.y, "target")[0]
        sources, targets = self._sequences(texts), self._sequences(truth)
        steps = (
            targets.lengths - 1
        )  # each token but the last is read, and each but the first is due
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

    def _default_loss(self) -> keras.Loss:
        return TokenCrossEntropy()

    def _test(self, test_set: Examples) -> tuple[dict[str, Any], dict[str, float]]:
        batches = self._batches(test_set, Batching(64))
        batches.plan(batches.per_epoch)
        logs, (sources, truth) = self._logs_over(batches, batches.per_epoch), test_set.reference
        bleu = scores.bleu(truth, self._written(self._decode(sources, None, None, {})))
        return logs | {"loss": math.log(logs["perplexity"])}, {"bleu": bleu}

    def _predict(self, x: Any) -> list[str]:
        return self.translate(x)
