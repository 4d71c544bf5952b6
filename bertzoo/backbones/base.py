"""What the tasks ask of a backbone, whatever it is made of."""

import dataclasses
from typing import Any, ClassVar, Self

import keras

from bertzoo.backbones.saving import AtomicallySaved
from bertzoo.backends import Tensor
from bertzoo.layers import Projection
from bertzoo.storage import FORMAT_VERSION, check_format_version
from bertzoo.text.sequences import CHARACTERS_KEY, PADDED_KEYS

_PACKED_KEYS = ("position_ids", "sequence_ids", "first_tokens")


class BackboneModel(AtomicallySaved):
    """Token ids to one vector a token.

    It takes a dict of `token_ids` and, if wanted, `segment_ids` and `padding_mask`, each (B, L),
    or the packed arrays of `bertzoo.text.packing`. It returns `sequence_output` (B, L, H) and, with
    a pooler, `pooled_output` (B, H). On request it adds `hidden_states`, a list that starts with
    the embeddings, and `attention_maps`, a list of (B, N, L, L).
    """

    config_class: ClassVar[type]
    learns_words = False  # whether the first `fit` gives it a vocabulary, if it has none
    reads_characters = False  # whether its inputs include `character_ids`
    column_cost = 0  # what each step along the rows costs, however few they are, in tokens

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.recompute = False
        self.was_trained = False  # `fit` sets it, and it is saved

    @property
    def trained(self) -> bool:
        """False for freshly initialised weights."""
        return self.was_trained or self._has_moved()

    # What a backbone defines, besides `call`

    def _has_moved(self) -> bool:
        """Whether the weights show training that `fit` did not do, as those from elsewhere do."""
        raise NotImplementedError

    @property
    def attention_shape(self) -> tuple[int, int]:
        """How many layers have attention maps, and how many each."""
        raise NotImplementedError

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        """One vector a text, from the `sequence_output` for these inputs."""
        raise NotImplementedError

    # What it may do better

    def summarize(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """One vector a text, where those of the tokens are not wanted."""
        return self.pooled(self(inputs, training=training)["sequence_output"], inputs)

    def projections(self) -> list[Projection]:
        """Those that are worth keeping a rounded copy of."""
        return []

    def activation_bytes(self, tokens: float, width: int) -> float:
        """About what a training step keeps for its gradient, on rows of this width."""
        return 0

    def use_int8(self) -> None:
        """Run its large products in 8 bits from now on, for inference."""
        raise ValueError('Only a transformer runs in int8. Use dtype="auto".')

    def check_trainable(self, recompute: bool = False) -> None:
        """Raise if it cannot be trained, or not with `recompute`."""
        if recompute:
            raise ValueError("Only a transformer has blocks to recompute.")

    # Keras's methods

    @property
    def input(self) -> dict[str, keras.KerasTensor]:
        """New inputs for padded arrays. keras-nlp's tasks build on these."""
        return {name: keras.Input((None,), dtype="int32", name=name) for name in PADDED_KEYS}

    def compute_output_spec(
        self,
        inputs: dict[str, Any],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
    ) -> dict[str, Any]:
        self._check_keys(inputs)
        config, (rows, length) = self.config, inputs["token_ids"].shape

        def vectors(*shape: int | None) -> keras.KerasTensor:
            return keras.KerasTensor((*shape, config.hidden_size), self.compute_dtype)

        outputs = {"sequence_output": vectors(rows, length)}
        if config.pooler:
            slots = inputs["first_tokens"].shape if "first_tokens" in inputs else (rows,)
            outputs["pooled_output"] = vectors(*slots)
        if hidden_states:
            outputs["hidden_states"] = [vectors(rows, length) for _ in range(config.num_layers + 1)]
        if attention_maps:
            layers, heads = self.attention_shape
            shape = (rows, heads, length, length)
            outputs["attention_maps"] = [keras.KerasTensor(shape) for _ in range(layers)]
        return outputs

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "config": dataclasses.asdict(self.config),
            "name": self.name,
            "trainable": self.trainable,
            "frozen": [layer.name for layer in self.layers if not layer.trainable],
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_format_version(config["format_version"])
        sizes = cls.config_class(**config["config"])
        model = cls(sizes, name=config["name"], dtype=config["dtype"])
        model.trainable = config["trainable"]
        for name in config["frozen"]:
            model.get_layer(name).trainable = False
        return model

    def _check_keys(self, inputs: Any, *more: str) -> None:
        given = list(inputs) if isinstance(inputs, dict) else type(inputs).__name__
        needed = ["token_ids", *[CHARACTERS_KEY] * self.reads_characters]
        if not set(needed) <= set(given) <= {*needed, *PADDED_KEYS, *_PACKED_KEYS, *more}:
            raise ValueError(
                f"The backbone takes a dict of {', '.join([*PADDED_KEYS, *needed[1:]])}, as "
                f"`tokenizer.pad` returns, not {given}."
            )
