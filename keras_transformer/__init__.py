"""The Transformer of "Attention Is All You Need" as Keras layers, and a translator around them.

The public names are imported on first use, so that `--help` need not wait for TensorFlow.
"""

import importlib
from typing import Any

import wrapt

__version__ = "0.1.0"

_MODULES = {
    "layers.attention": ["MultiHeadAttention", "record_attention", "scaled_dot_product_attention"],
    "layers.cache": ["KeyValueCache"],
    "layers.decoder": ["Decoder"],
    "layers.decoder_layer": ["DecoderLayer"],
    "layers.embedding": ["PositionalEmbedding", "positional_encoding"],
    "layers.encoder": ["Encoder"],
    "layers.encoder_layer": ["EncoderLayer"],
    "layers.feed_forward": ["FeedForward"],
    "layers.masks": [
        "create_look_ahead_mask",
        "create_masks",
        "create_padding_mask",
        "masked_softmax",
    ],
    "model": ["Transformer"],
    "language_model": ["LanguageModel"],
    "text.batching": ["make_dataset"],
    "text.demo": ["demo_pairs"],
    "text.pairs": ["read_pairs", "read_parallel"],
    "text.tokenizer": ["Tokenizer"],
    "decoding.options": ["DecodingOptions"],
    "generation": ["Generated", "generate", "generate_n_best"],
    "translator": ["Hypothesis", "Translator"],
    "attention_maps": ["AttentionMaps"],
    "evaluation": ["evaluate"],
    "training.loss": ["SmoothedCrossentropy"],
    "training.metrics": ["Perplexity", "TokenAccuracy"],
    "training.optimizers": ["BatchedMuon", "FusedAdam"],
    "training.presets": ["PRESETS"],
    "training.schedule": ["WarmupSchedule"],
    "training.run": ["train"],
    "runtime": ["configure_cpu"],
    "errors": ["InputError", "Interrupted", "MissingExtraError", "TooLongError", "TrainingError"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "layers":
        return importlib.import_module(f"{__name__}.layers")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _NotYetImported:
    """Stands in Keras' registry for a class, until importing its module registers the real one."""

    def __init__(self, name: str) -> None:
        self.name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        return __getattr__(self.name).from_config(config)


@wrapt.when_imported("keras")
def _register(keras: Any) -> None:
    """Make `import keras_transformer` enough for `keras.models.load_model` to find our classes."""
    registry = keras.saving.get_custom_objects()
    for name in filter(lambda name: name[0].isupper(), _HOMES):
        registry.setdefault(f"{__name__}>{name}", _NotYetImported(name))
