"""The Transformer of "Attention Is All You Need" as Keras layers, and a translator around them.

The public names are imported on first use, so that `--help` need not wait for TensorFlow.
"""

from typing import Any

import lazy_loader
import wrapt

__version__ = "0.2.0"

# __init__.pyi lists them, so that editors and type checkers see the same names.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "layers"]


class _NotYetImported:
    """Stands in Keras' registry for a class, until importing its module registers the real one."""

    def __init__(self, name: str) -> None:
        self.name = name

    def from_config(self, config: dict[str, Any]) -> Any:
        if self.name == "CastWithMask":  # not public, but in stored files
            from keras_transformer.keras_internals import CastWithMask

            return CastWithMask.from_config(config)
        return __getattr__(self.name).from_config(config)


@wrapt.when_imported("keras")
def _register(keras: Any) -> None:
    """Make `import keras_transformer` enough for `keras.models.load_model` to find our classes."""
    registry = keras.saving.get_custom_objects()
    for name in filter(lambda name: name[0].isupper(), [*__all__, "CastWithMask"]):
        registry.setdefault(f"{__name__}>{name}", _NotYetImported(name))
