"""What the tasks ask of a backbone, whatever it is made of."""

import dataclasses
from typing import Any, ClassVar, Self

import keras
from keras import ops

from bertzoo.backbones import saving
from bertzoo.backbones.provenance import Provenance
from bertzoo.backends import Tensor
from bertzoo.backends.compiling import compiler
from bertzoo.layers import Projection
from bertzoo.storage import FORMAT_VERSION, check_format_version
from bertzoo.text.sequences import PADDED_KEYS
from bertzoo.text.tokenizer import Tokenizer

_PACKED_KEYS = ("position_ids", "sequence_ids", "first_tokens", "first_positions")


class BackboneModel(keras.Model):
    """Token ids to one vector a token.

    It takes a dict of `token_ids` and, if wanted, `segment_ids` and `padding_mask`, each (B, L),
    or the packed arrays of `bertzoo.text.packing`. It returns `sequence_output` (B, L, H) and, with
    a pooler, `pooled_output` (B, H). On request it adds `hidden_states`, a list that starts with
    the embeddings, and `attention_maps`, a list of (B, N, L, L).
    """

    config_class: ClassVar[type]
    tokenizer_class = Tokenizer
    learns_words = False  # whether the first `fit` gives it a vocabulary, if it has none
    pools_by_attention = False  # whether its one attention map is that of its pooler
    column_cost = 0  # what each position of a row costs, however few the rows are, in tokens
    save, save_weights = saving.save, saving.save_weights

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.attention_shape = 0, 0  # how many layers have attention maps, and how many each
        self.recompute = False  # whether training uses gradient checkpointing
        self.was_trained = False  # `fit` sets it, and it is saved
        self.provenance = Provenance()
        # A model that was saved on JAX asks for compiling, which on PyTorch would take minutes.
        self.supports_jit = compiler.compiles

    @property
    def trained(self) -> bool:
        """False for freshly initialised weights."""
        return self.was_trained or self._looks_trained()

    def call(
        self,
        inputs: dict[str, Tensor],
        training: bool = False,
        hidden_states: bool = False,
        attention_maps: bool = False,
    ) -> dict[str, Any]:
        states: list[Tensor] = []
        wanted = states if hidden_states or attention_maps else None
        x = self.encode(inputs, training, states=wanted)
        outputs = {"sequence_output": x}
        if self.config.pooler:
            outputs["pooled_output"] = ops.cast(self.pooled(x, inputs), self.compute_dtype)
        if hidden_states:
            outputs["hidden_states"] = [*states, x]
        if attention_maps:
            outputs["attention_maps"] = self.attention_maps(inputs, [*states, x])
        return outputs

    # What a backbone defines

    def encode(self, inputs: dict[str, Tensor], training: bool, *, states: Any = None) -> Tensor:
        """The last layer's vectors, (B, L, H). `states` is a list that gets each layer's input."""
        raise NotImplementedError

    def _looks_trained(self) -> bool:
        """Whether the weights show training that `fit` did not do, as those from elsewhere do."""
        raise NotImplementedError

    def pooled(self, x: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        """One vector a text, from the `sequence_output` for these inputs."""
        raise NotImplementedError

    # What it may override

    def attention_maps(self, inputs: dict[str, Tensor], states: list[Tensor]) -> list[Tensor]:
        """The attention weights of each layer that has any, from all the hidden states."""
        return []

    def train_tokenizer(self, empty: Tokenizer, texts: list[str]) -> Tokenizer:
        """If it `learns_words`: a tokenizer with the rules of `empty` and the words of `texts`."""
        raise NotImplementedError

    def summarize(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """One vector a text, where those of the tokens are not wanted."""
        return self.pooled(self.encode(inputs, training), inputs)

    def token_vectors(self, inputs: dict[str, Tensor], training: bool) -> Tensor:
        """What a head on each token reads."""
        return self.encode(inputs, training)

    def projections(self) -> list[Projection]:
        """The linear layers that are large enough to keep a cast or quantized copy of."""
        return []

    def activation_bytes(self, tokens: float, width: int) -> float:
        """About what a training step keeps for its gradient, on rows of this width."""
        return 0

    def use_int8(self, sample: dict[str, Any]) -> None:
        """Quantize its large linear layers from now on. Any padded texts show their outliers."""
        if not self.projections():
            raise ValueError('Only a transformer runs in int8. Use dtype="auto".')
        for projection in self.projections():
            projection.int8 = True
        self(sample)

    def check_trainable(self, recompute: bool = False) -> None:
        """Raise if it cannot be trained, or not with `recompute`."""
        if any(projection.int8 for projection in self.projections()):
            raise ValueError('dtype="int8" is for inference only. To train, use dtype="auto".')
        if recompute and not self.projections():
            raise ValueError("Only a transformer has blocks to recompute.")

    # Keras's methods

    @property
    def input(self) -> dict[str, keras.KerasTensor]:
        """New inputs for padded arrays. keras-nlp's tasks build on these."""
        return {name: keras.Input((None,), dtype="int32", name=name) for name in PADDED_KEYS}

    def compute_output_spec(
        self, inputs: dict[str, Any], training: bool = False, **wanted: bool
    ) -> Any:
        self._check_keys(inputs)
        config, (rows, length) = self.config, inputs["token_ids"].shape

        def vectors(*shape: int | None) -> keras.KerasTensor:
            return keras.KerasTensor((*shape, config.hidden_size), self.compute_dtype)

        outputs = {"sequence_output": vectors(rows, length)}
        if config.pooler:
            slots = inputs["first_tokens"].shape if "first_tokens" in inputs else (rows,)
            outputs["pooled_output"] = vectors(*slots)
        if wanted.get("hidden_states"):
            outputs["hidden_states"] = [vectors(rows, length) for _ in range(config.num_layers + 1)]
        if wanted.get("attention_maps"):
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
            "provenance": self.provenance.public(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        check_format_version(config["format_version"])
        sizes = cls.config_class(**config["config"])
        model = cls(sizes, name=config["name"], dtype=config["dtype"])
        model.provenance = Provenance(**config.get("provenance", {}))
        if not config["trainable"]:  # setting it to True would thaw the weights under adapters
            model.trainable = False
        for name in config["frozen"]:
            model.get_layer(name).trainable = False
        return model

    def _check_keys(self, inputs: Any) -> None:
        given = list(inputs) if isinstance(inputs, dict) else type(inputs).__name__
        needed = ["token_ids", *self.tokenizer_class.extra_inputs]
        if not set(needed) <= set(given) <= {*needed, *PADDED_KEYS, *_PACKED_KEYS}:
            raise ValueError(
                f"The backbone takes a dict of {', '.join([*PADDED_KEYS, *needed[1:]])}, as "
                f"`tokenizer.pad` returns, not {given}."
            )
