"""What the package needs of a model. Ours have all of it, and so may one of your own."""

from typing import Any, Protocol

from keras_transformer.layers.cache import KeyValueCache
from keras_transformer.layers.decoder import Decoder
from keras_transformer.layers.output_projection import OutputProjection
from keras_transformer.layers.types import Config, Tensor


class DecoderModel(Protocol):
    """A Keras model that has a `Decoder` and gives logits. That is enough to continue a prompt."""

    decoder: Decoder
    built: bool
    compute_dtype: str
    weights: list[Tensor]
    variables: list[Tensor]

    def __call__(self, inputs: Any, /, *args: Any, **kwargs: Any) -> Tensor: ...

    def call(self, inputs: Any, /) -> Tensor: ...

    def build(self, input_shape: Any, /) -> None: ...


class EncoderDecoderModel(DecoderModel, Protocol):
    """A model that translates."""

    encoder: Any  # an `Encoder`, or any layer that gives [batch, S, width]

    @property
    def pad_id(self) -> int: ...

    @property
    def max_seq_len(self) -> int: ...

    def decode(
        self,
        target: Tensor,
        encoder_output: Tensor,
        padding_mask: Tensor | None = None,
        cache: KeyValueCache | None = None,
    ) -> Tensor: ...


class CompiledModel(DecoderModel, Protocol):
    """A `SequenceModel` after `compile`, as a training step sees it."""

    output_projection: OutputProjection
    optimizer: Any
    loss: Any
    losses: list[Tensor]
    trainable_weights: list[Tensor]
    distribute_strategy: Any
    jit_compile: bool
    compiles_pieces: bool  # with XLA, in place of the whole step
    accumulation_steps: int
    parallel_parts: int
    scheduled_sampling: float
    consistency: float
    seed_generator: Any

    @property
    def pad_id(self) -> int: ...

    @property
    def max_seq_len(self) -> int: ...

    @property
    def output_matrix(self) -> Tensor: ...

    def decoder_output(self, inputs: Any, training: bool | None = None) -> Tensor: ...

    def real_labels(self, labels: Tensor) -> Tensor: ...

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Tensor: ...

    def compute_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Tensor: ...

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> Config: ...

    def get_metrics_result(self) -> Config: ...
