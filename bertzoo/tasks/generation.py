"""A language model: each position predicts the next token. Run forward, it writes."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np

from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor, backend, hardware
from bertzoo.layers import KeyValueCache
from bertzoo.tasks.cached_reading import CachedReader
from bertzoo.tasks.sampler_step import sampler_arguments
from bertzoo.tasks.self_supervised import SelfSupervised, TestText
from bertzoo.text.decoding import Decoding, beam_search, sample
from bertzoo.text.documents import Documents
from bertzoo.text.inputs import as_strings, check_count, like_input
from bertzoo.text.spacing import spaced
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.objectives import Perplexity, tracked_mean
from bertzoo.training.running_batches import RunningBatches

Stop = str | Sequence[str] | None


@keras.saving.register_keras_serializable("bertzoo")
class Generation(SelfSupervised):
    """It has no head of its own: the token embeddings score the next token."""

    task = "generation"

    def __init__(self, backbone: Transformer, tokenizer: Tokenizer) -> None:
        if not backbone.config.causal:
            raise ValueError("Generation needs a decoder, such as openai-gpt. This is an encoder.")
        super().__init__(backbone, tokenizer)
        self.perplexity = Perplexity()
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """(B, L, V): at each position, the logits of the token after it."""
        x = self.backbone(inputs, training=training)["sequence_output"]
        return self.backbone.embeddings.score(x)

    def compute_loss(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None, training: bool = True
    ) -> Tensor:
        loss = functools.partial(super().compute_loss, x, training=training)
        return tracked_mean(loss, self.perplexity, y, y_pred, sample_weight, training)

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        *,
        stop: Stop = None,
        seed: int | None = None,
        **decoding: Any,
    ) -> Any:
        """The text that carries on the prompt, with its leading space.

        Args:
            stop: One text or several. The result ends before the first that it would hold.
            seed: Makes sampling repeat.
            decoding: The choice is greedy, unless `temperature` samples (with `top_k` and `top_p`)
                or `num_beams` searches. `repetition_penalty` over 1 goes with any of them.
        """
        prompts, single = as_strings(prompt, "prompt")
        outputs = self.generate_ids(prompts, max_new_tokens, stop=stop, seed=seed, **decoding)
        texts = ["".join(self._pieces(*each)) for each in zip(prompts, outputs, strict=True)]
        return like_input([_before_stop(text, stop) for text in texts], single)

    def generate_ids(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        *,
        stop: Stop = None,
        seed: int | None = None,
        **decoding: Any,
    ) -> Any:
        """Like `generate`, but the new tokens' ids, those of a stop text included."""
        prompts, single = as_strings(prompt, "prompt")
        settings = Decoding(max_new_tokens=max_new_tokens, **decoding)
        results: list[list[int]] = [[] for _ in prompts]
        for members, outputs in self._decode(prompts, settings, stop, seed):
            for member, output in zip(members, outputs, strict=True):
                results[member] = output
        return like_input(results, single)

    def stream(
        self,
        prompt: str,
        max_new_tokens: int = 50,
        *,
        stop: Stop = None,
        seed: int | None = None,
        **decoding: Any,
    ) -> Iterator[str]:
        """The text of `generate` in parts, as it is written. A beam search has only one."""
        if not isinstance(prompt, str):
            raise TypeError(f"`stream` takes one string, not a {type(prompt).__name__}.")
        settings = Decoding(max_new_tokens=max_new_tokens, **decoding)
        longest_stop, sent, pieces = max(map(len, _listed(stop)), default=0), 0, []
        for _, (output,) in self._decode([prompt], settings, stop, seed):
            pieces = self._pieces(prompt, output)
            # The next token may change the last two words' spacing, or complete a stop text.
            settled = _before_stop("".join(pieces), stop)[
                : max(0, len("".join(pieces[:-2])) - longest_stop)
            ]
            if len(settled) > sent:
                yield settled[sent:]
                sent = len(settled)
        if rest := _before_stop("".join(pieces), stop)[sent:]:
            yield rest

    def sampler_arguments(self, prompt: Any, max_new_tokens: int = 50) -> dict[str, Any]:
        """For keras-nlp: `sampler(**model.sampler_arguments(prompts))` returns rows of ids.

        Each row is a prompt and what follows it. The longest gets `max_new_tokens`.
        """
        check_count("max_new_tokens", max_new_tokens)
        if not (prompts := self._prompt_ids(as_strings(prompt, "prompt")[0], max_new_tokens)):
            raise ValueError("There is no prompt.")
        return sampler_arguments(self.backbone, prompts, max(map(len, prompts)) + max_new_tokens)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        raise ValueError("Use generate, or call the model on tensors for logits.")

    def _decode(
        self, prompts: list[str], decoding: Decoding, stop: Stop, seed: int | None
    ) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Some of the prompts' numbers, and their new tokens so far."""
        token_ids = self._prompt_ids(prompts, decoding.max_new_tokens)
        seeds = np.random.SeedSequence(seed).spawn(len(prompts))
        by_length = sorted(range(len(prompts)), key=lambda at: len(token_ids[at]))
        size = max(1, hardware.sequences_per_decoding() // decoding.num_beams)
        for first in range(0, len(prompts), size):
            members = by_length[first : first + size]
            group = [token_ids[at] for at in members]
            reader = CachedReader(self._runner.decoder("_read"), self.backbone, group, decoding)
            is_finished = functools.partial(
                self._has_stopped, [prompts[at] for at in members], stop
            )
            if decoding.num_beams > 1:
                yield members, beam_search(reader, group, decoding, is_finished)
                continue
            rngs = [np.random.default_rng(seeds[at]) for at in members]
            for outputs in sample(reader, group, decoding, rngs, is_finished):
                yield members, outputs

    def _prompt_ids(self, prompts: list[str], more: int) -> list[list[int]]:
        if not self.backbone.trained:
            raise ValueError("This model was never trained, so its text would be random.")
        pieces = self.tokenizer.pieces(prompts)
        for position, length in enumerate(pieces.lengths):
            subject = "The prompt" if len(prompts) == 1 else f"The prompt at position {position}"
            if not length:
                raise ValueError(f"{subject} is empty, and the model needs a token to start from.")
            if length + more > self.max_length:
                raise ValueError(
                    f"{subject} has {length} tokens. With {more} new ones that is more than the "
                    f"model's {self.max_length}. Shorten it, or lower max_new_tokens."
                )
        return [each.tolist() for each in pieces.split(pieces.token_ids)]

    def _read(self, inputs: dict[str, Tensor], cache: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        inputs = dict(inputs)
        first_slot, wanted = inputs.pop("first_slot"), inputs.pop("wanted")
        caches = [
            KeyValueCache(cache[at], cache[at + 1], first_slot) for at in range(0, len(cache), 2)
        ]
        x = self.backbone.call(inputs, caches=caches)["sequence_output"]
        logits = self.backbone.embeddings.score(backend().take_in_rows(x, wanted))
        cache = [part for each in caches for part in (each.keys, each.values)]
        return logits[..., : len(self.tokenizer.vocabulary)], cache

    def _pieces(self, prompt: str, token_ids: list[int]) -> list[str]:
        return spaced(prompt, list(filter(None, self.tokenizer.decode(token_ids).split(" "))))

    def _has_stopped(self, prompts: list[str], stop: Stop, row: int, token_ids: list[int]) -> bool:
        text = "".join(self._pieces(prompts[row], token_ids)) if stop else ""
        return _before_stop(text, stop) != text

    def _batches(self, training_set: Documents, batching: Batching) -> RunningBatches:
        return RunningBatches(training_set, self.max_length, batching)

    def _test(self, test_set: TestText) -> tuple[dict[str, Any], dict[str, float]]:
        # Every position has a logit for every token, so the batches are small.
        logs = self._test_logs(test_set, batch_size=max(1, 512 // self.max_length))
        return logs | {"loss": math.log(logs["perplexity"])}, {}


def _listed(stop: Stop) -> list[str]:
    return list(filter(None, [stop] if isinstance(stop, str) else stop or []))


def _before_stop(text: str, stop: Stop) -> str:
    """GPT-1 writes in lower case, so case is ignored."""
    if not (stops := _listed(stop)):
        return text
    return re.split("|".join(map(re.escape, stops)), text, maxsplit=1, flags=re.IGNORECASE)[0]
