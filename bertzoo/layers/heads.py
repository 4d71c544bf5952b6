"""The small layers on top of the encoder."""

from typing import Any

import keras
import numpy as np
from keras import ops

from bertzoo.backends import Tensor
from bertzoo.backends.kernels import kernels
from bertzoo.layers.base import InputShape
from bertzoo.layers.norm import Norm
from bertzoo.layers.projection import Projection
from bertzoo.notices import check_choice

_VECTOR_ACTIVATIONS = ("tanh", "relu", "gelu", "silu", "linear")


class Head(Projection):
    """A projection that always starts from the same random kernel.

    So a seeded run repeats exactly, and a head can tell that it was never trained, whatever has
    copied or saved its weights in the meantime.
    """

    def kernel_initializer(self) -> Any:
        return lambda shape, dtype: ops.convert_to_tensor(self._starting_values(shape), dtype)

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        if not self.built:
            return False
        # Nearly always the first row shows it, which is much quicker to compare.
        kernel = self.kernel.value
        parts = (ops.convert_to_numpy(each) for each in (kernel[0], kernel))
        return not all(np.array_equal(each, self._starting_values(each.shape)) for each in parts)

    def _starting_values(self, shape: tuple[int, ...]) -> np.ndarray:
        # RandomState, because NumPy promises never to change its stream.
        return np.random.RandomState(0).normal(0, self.stddev, shape).astype(np.float32)


@keras.saving.register_keras_serializable("bertzoo")
class Pooler(Head):
    """One vector for a text, from that of its first token, [CLS]: (B, H) to (B, H)."""

    def __init__(self, units: int, activation: str = "tanh", **kwargs: Any) -> None:
        super().__init__(units, activation=activation, **kwargs)


@keras.saving.register_keras_serializable("bertzoo")
class NormalizedPooler(keras.Layer):
    """ModernBERT's, under every head: linear, activation, norm. It has no biases."""

    def __init__(self, units: int, activation: str, norm_epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        common = {"use_bias": False, "dtype": self.dtype_policy}
        self.transform = Head(units, activation=activation, name="transform", **common)
        self.norm = Norm(norm_epsilon, name="norm", **common)

    def build(self, x_shape: InputShape) -> None:
        self.transform.build(x_shape)
        self.norm.build(x_shape)

    def call(self, x: Tensor) -> Tensor:
        return self.norm(self.transform(x))

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return self.transform.trained


@keras.saving.register_keras_serializable("bertzoo")
class Classifier(Head):
    """Dropout, then one logit for each of `units` classes, always in float32."""

    def __init__(self, units: int, dropout: float = 0.1, **kwargs: Any) -> None:
        super().__init__(units, **{**kwargs, "dtype": "float32"})
        self.dropout = dropout
        self.seeds = keras.random.SeedGenerator()

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return super().call(kernels.dropout(x, self.dropout if training else 0, self.seeds))


@keras.saving.register_keras_serializable("bertzoo")
class VectorHead(Head):
    """A dense layer on a sentence vector, in float32."""

    def __init__(self, units: int, activation: str = "tanh", **kwargs: Any) -> None:
        super().__init__(units, activation=activation, **{**kwargs, "dtype": "float32"})
        self.activation: str
        check_choice("activation", activation, _VECTOR_ACTIVATIONS)


@keras.saving.register_keras_serializable("bertzoo")
class NextSentenceHead(Head):
    """Pooled vectors (B, H) to the logits of "follows" and "does not follow", (B, 2)."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(2, **kwargs)


@keras.saving.register_keras_serializable("bertzoo")
class MaskedTokenHead(keras.Layer):
    """The masked language model's head: linear, activation, norm, then the tied embeddings."""

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        activation: str = "gelu",
        norm_epsilon: float = 1e-12,
        use_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # or the tied table would be cast
        self.vocab_size, common = vocab_size, {"use_bias": use_bias, "dtype": self.dtype_policy}
        self.transform = Head(embedding_size, activation=activation, name="transform", **common)
        self.norm = Norm(norm_epsilon, name="norm", **common)

    def build(self, x_shape: InputShape) -> None:
        self.transform.build(x_shape)
        self.norm.build(self.transform.compute_output_shape(x_shape))
        self.bias = self.add_weight((self.vocab_size,), "zeros", name="bias", autocast=False)

    def call(self, x: Tensor, token_embeddings: Tensor, training: bool = False) -> Tensor:
        """(..., H) to float32 logits (..., V), tied to `token_embeddings`, one row a token."""
        x = self.norm(self.transform(x))
        # Half precision is fine for a gradient, but would show in an answer's probability.
        x = x if training else ops.cast(x, "float32")
        return kernels.tied_logits(x, token_embeddings, self.bias.value)

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return self.transform.trained


@keras.saving.register_keras_serializable("bertzoo")
class ReplacedTokenHead(keras.Layer):
    """ELECTRA's: for each token, the logit of "this is not the original"."""

    def __init__(self, hidden_size: int, activation: str = "gelu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.transform = Head(hidden_size, activation=activation, dtype=dtype, name="transform")
        self.verdict = Head(1, dtype="float32", name="verdict")

    def build(self, input_shape: InputShape) -> None:
        self.transform.build(input_shape)
        self.verdict.build(input_shape)

    def call(self, x: Tensor) -> Tensor:
        """(..., H) to float32 logits (...)."""
        return self.verdict(self.transform(x))[..., 0]

    @property
    def trained(self) -> bool:
        """False until training has moved its weights."""
        return self.transform.trained


@keras.saving.register_keras_serializable("bertzoo")
class LayerMix(keras.Layer):
    """A learned weighted mean of `count` layers' outputs, times a learned scale, as in ELMo."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count = count

    def build(self, input_shape: Any) -> None:
        self.logits = self.add_weight((self.count,), "zeros", name="logits")
        self.scale = self.add_weight((1,), "ones", name="scale")

    def call(self, states: list[Tensor]) -> Tensor:
        shares = ops.softmax(self.logits) * self.scale
        return sum(shares[index] * state for index, state in enumerate(states))
