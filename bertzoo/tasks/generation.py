"""A causal language model: each position predicts the next token, and so it can generate text."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bertzoo.backbones import Transformer
from bertzoo.backends import Tensor, hardware
from bertzoo.backends.kernels import kernels
from bertzoo.inference.decoding import Decoding, decode
from bertzoo.inference.kv_cache import KvCacheDecoder, encode_cached
from bertzoo.inference.sampler_step import sampler_arguments
from bertzoo.tasks.task import Task, register_task
from bertzoo.text.documents import Documents
from bertzoo.text.inputs import as_strings, at_position, check_count, like_input
from bertzoo.text.spacing import spaced
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.batches import Batching
from bertzoo.training.corpus_batches import RunningBatches
from bertzoo.training.corpus_data import CorpusData
from bertzoo.training.token_objectives import Perplexity, Term, TokenLosses

Stop = str | Sequence[str] | None


@register_task
class Generation(Task):
    """It has no head of its own: the token embeddings score the next token."""

    task = "generation"

    def __init__(self, backbone: Transformer, tokenizer: Tokenizer) -> None:
        if not backbone.config.causal:
            raise ValueError("Generation needs a decoder, such as openai-gpt. This is an encoder.")
        super().__init__(backbone, tokenizer)
        self.perplexity = Perplexity()
        self.objective = TokenLosses(Term(self.perplexity))
        # Every position has a logit for every token, so `evaluate` takes small batches.
        self.data = CorpusData(self, self._batches, test_tokens=512)
        self.build()

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> Tensor:
        """(B, L, V): at each position, the logits of the token after it."""
        x = self.backbone.encode(inputs, training)
        return self.backbone.embeddings.logits(x)

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 50,
        *,
        stop: Stop = None,
        seed: int | None = None,
        **decoding: Any,
    ) -> Any:
        """The text that continues the prompt, with its leading space.

        Args:
            stop: One text or several. The result ends before the first that it would hold.
            seed: Makes sampling repeat.
            decoding: The choice is greedy, unless `temperature` samples (with `top_k` and `top_p`)
                or `num_beams` searches. `repetition_penalty` over 1 goes with any of them.
        """
        prompts, single = as_strings(prompt, "prompt")
        outputs = self.generate_ids(prompts, max_new_tokens, stop=stop, seed=seed, **decoding)
        texts = ["".join(self._pieces(*each)) for each in zip(prompts, outputs, strict=True)]
        return like_input([self._before_stop(text, stop) for text in texts], single)

    def generate_ids(self, prompt: Any, max_new_tokens: int = 50, **settings: Any) -> Any:
        """Like `generate`, but the new tokens' ids, those of a stop text included."""
        prompts, single = as_strings(prompt, "prompt")
        results: list[list[int]] = [[] for _ in prompts]
        for members, outputs in self._decode(prompts, max_new_tokens, **settings):
            for member, output in zip(members, outputs, strict=True):
                results[member] = output
        return like_input(results, single)

    def stream(self, prompt: str, max_new_tokens: int = 50, **settings: Any) -> Iterator[str]:
        """The text of `generate` in parts, as it is written. A beam search has only one."""
        if not isinstance(prompt, str):
            raise TypeError(f"`stream` takes one string, not a {type(prompt).__name__}.")
        stop = settings.get("stop")
        longest_stop, sent, pieces = max(map(len, _listed(stop)), default=0), 0, []
        for _, (output,) in self._decode([prompt], max_new_tokens, **settings):
            pieces = self._pieces(prompt, output)
            # The next token may change the last two pieces, or complete a stop text.
            certain = max(0, len("".join(pieces[:-2])) - longest_stop)
            settled = self._before_stop("".join(pieces), stop)[:certain]
            if len(settled) > sent:
                yield settled[sent:]
                sent = len(settled)
        if rest := self._before_stop("".join(pieces), stop)[sent:]:
            yield rest

    def sampler_arguments(self, prompt: Any, max_new_tokens: int = 50) -> dict[str, Any]:
        """For keras-nlp: `sampler(**model.sampler_arguments(prompts))` returns rows of ids.

        Each row is a prompt and what follows it. The longest gets `max_new_tokens`.
        """
        check_count("max_new_tokens", max_new_tokens)
        if not (prompts := self._prompt_ids(as_strings(prompt, "prompt")[0], max_new_tokens)):
            raise ValueError("There is no prompt.")
        return sampler_arguments(self.backbone, prompts, max(map(len, prompts)) + max_new_tokens)

    def _decode(
        self, prompts: list[str], most: int, stop: Stop = None, seed: Any = None, **settings: Any
    ) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Some of the prompts' numbers, and their new tokens so far."""
        decoding = Decoding(max_new_tokens=most, **settings)
        token_ids = self._prompt_ids(prompts, most)
        seeds = np.random.SeedSequence(seed).spawn(len(prompts))
        by_length = sorted(range(len(prompts)), key=lambda at: len(token_ids[at]))
        size = max(1, hardware.sequences_per_decoding() // decoding.num_beams)
        start = self.runner.decoder(self._step)
        for first in range(0, len(prompts), size):
            members = by_length[first : first + size]
            group = [token_ids[at] for at in members]
            decoder = KvCacheDecoder(start, self.backbone, group, decoding)
            stops = functools.partial(self._has_stopped, [prompts[at] for at in members], stop)
            for outputs in decode(decoder, group, decoding, [seeds[at] for at in members], stops):
                yield members, outputs

    def _prompt_ids(self, prompts: list[str], more: int) -> list[list[int]]:
        if not self.backbone.trained:
            raise ValueError("This model was never trained, so its text would be random.")
        pieces = self.tokenizer.pieces(prompts)
        for position, length in enumerate(pieces.lengths):
            subject = "The prompt" if len(prompts) == 1 else f"The prompt {at_position(position)}"
            if not length:
                raise ValueError(f"{subject} is empty, and the model needs a token to start from.")
            if length + more > self.max_length:
                raise ValueError(
                    f"{subject} has {length} tokens. With {more} new ones that is more than the "
                    f"model's {self.max_length}. Shorten it, or lower max_new_tokens."
                )
        return [each.tolist() for each in pieces.split(pieces.token_ids)]

    def _step(self, inputs: dict[str, Tensor], cache: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        x, cache = encode_cached(self.backbone, inputs, cache)
        logits = self.backbone.embeddings.logits(kernels.gather_positions(x, inputs["wanted"]))
        return logits[..., : len(self.tokenizer.vocabulary)], cache

    def _pieces(self, prompt: str, token_ids: list[int]) -> list[str]:
        text = self.tokenizer.decode([it for it in token_ids if it != self.tokenizer.end_id])
        if self.tokenizer.spelling.space:  # GPT-2's tokens hold their own spaces
            whole = text.rstrip("\ufffd")  # the next token may complete a character's bytes
            return [whole, text[len(whole) :], ""]
        return spaced(prompt, list(filter(None, text.split(" "))))

    def _has_stopped(self, prompts: list[str], stop: Stop, row: int, token_ids: list[int]) -> bool:
        text = "".join(self._pieces(prompts[row], token_ids)) if stop else ""
        return token_ids[-1] == self.tokenizer.end_id or self._before_stop(text, stop) != text

    def _before_stop(self, text: str, stop: Stop) -> str:
        if not (stops := _listed(stop)):
            return text
        case = 0 if self.tokenizer.spelling.space else re.IGNORECASE  # GPT-1 writes in lower case
        return re.split("|".join(map(re.escape, stops)), text, maxsplit=1, flags=case)[0]

    def _batches(self, training_set: Documents, batching: Batching) -> RunningBatches:
        return RunningBatches(training_set, self.data.row_length, batching, self.tokenizer.end_id)


def _listed(stop: Stop) -> list[str]:
    return list(filter(None, [stop] if isinstance(stop, str) else stop or []))
