"""What the tasks that put a new head on a backbone have in common."""

from typing import Any, ClassVar

import numpy as np

from bertzoo.backbones import BackboneModel, Transformer
from bertzoo.inference.readout import Readout
from bertzoo.inference.runner import Runner
from bertzoo.inference.transfer import NextTokenBatches, TransferReadout
from bertzoo.layers import LayerMix
from bertzoo.layers.pooling import POOLINGS
from bertzoo.notices import check_choice
from bertzoo.tasks.task import Task
from bertzoo.text.tokenizer import Tokenizer
from bertzoo.training.examples import Examples
from bertzoo.training.labelled_data import LabelledData
from bertzoo.training.plan import is_small, probed_examples
from bertzoo.training.rows import Rows


class FineTuning(Task):
    """A task whose head reads the backbone, through `readout`, and learns from labelled examples.

    Args:
        freeze: Train the head alone, as in the feature-based approach.
        layer_mix: Give the head a learned mix of all layers, in place of the last.
        lm_weight: For a decoder, the weight of the auxiliary next-token loss. By default 0.5.
        columns: Those of the file that `bertzoo train` read. The other commands read the same.
    """

    pools: ClassVar[bool] = True  # whether the head reads one vector a text, or one a token
    learned_options = (*Task.learned_options, "pooling")
    embedder_pooling: str | None = None  # `load` sets it, if the checkpoint is a sentence embedder
    _pooling: str | None = None

    def __init__(
        self,
        backbone: BackboneModel,
        tokenizer: Tokenizer,
        freeze: bool = False,
        layer_mix: bool = False,
        lm_weight: float | None = None,
        columns: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(backbone, tokenizer)
        if lm_weight and not (backbone.config.causal and lm_weight > 0):
            raise ValueError("`lm_weight` must be 0 or more, and needs a decoder, such as GPT-1.")
        self.layer_mix, self.columns = layer_mix, columns
        self.lm_weight = 0.5 * backbone.config.causal if lm_weight is None else lm_weight
        if freeze:
            backbone.trainable = False
        if layer_mix:
            self.mix = LayerMix(backbone.config.num_layers + 1, dtype="float32", name="mix")
            self.mix.build(None)
        self.readout = (TransferReadout if layer_mix or self.lm_weight else Readout)(self)
        self.data = LabelledData(self, NextTokenBatches) if self.lm_weight else LabelledData(self)

    @classmethod
    def uses_pooler(cls, options: dict[str, Any], config: Any) -> bool | None:
        if options.get("pooling") in POOLINGS:
            return None
        is_read = cls.pools or getattr(config, "pooler_in_heads", False)
        return is_read and not options.get("layer_mix")

    @property
    def pooling(self) -> str | None:
        """One of an embedder's poolings, or "pooler" for BERT's. If None, `fit` chooses."""
        return self._pooling

    @pooling.setter
    def pooling(self, mode: str | None) -> None:
        if mode is not None:
            check_choice("pooling", mode, (*POOLINGS, "pooler"))
        if mode in POOLINGS and not self._can_pool():
            raise ValueError("`pooling` needs an encoder, without `layer_mix` or `both_orders`.")
        if (mode in POOLINGS) != (self._pooling in POOLINGS) and self.backbone.config.pooler:
            self.backbone.pooler.trainable = self.backbone.trainable and mode not in POOLINGS
        if mode != self._pooling:
            self._pooling, self.runner = mode, Runner(self)  # the old one has compiled the old mode

    def _can_pool(self) -> bool:
        is_encoder = isinstance(self.backbone, Transformer) and not self.backbone.config.causal
        return is_encoder and type(self.readout) is Readout

    def choose_pooling(self, rows: Rows) -> None:
        """On small data, read an embedder's own vectors. Else transformers can run the model."""
        is_open = self.pooling is None and not self.classifier.trained and self._can_pool()
        small = is_small(len(rows.weights), len(self.label_set or ()))
        if rows.for_format_1:
            self.truncate = True
        elif is_open and self.takes_pairs is False and (small or self.freeze):
            self.pooling = self.embedder_pooling

    def probe_vectors(self, examples: Examples) -> tuple[np.ndarray, ...] | None:
        """Vectors, targets and weights for a `probe`. A pair's vector says little untrained."""
        if self.takes_pairs or self.readout.group or self.layer_mix or not self.backbone.trained:
            return None
        windows, targets, weights = examples.reference
        windows, chosen = windows.sample(probed_examples(self.classifier.units))
        return self.reader.vectors(windows), targets[chosen], weights[chosen]

    @property
    def freeze(self) -> bool:
        """Whether training leaves the backbone as it is."""
        return not self.backbone.trainable
