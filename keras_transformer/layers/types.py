"""Names for the types that the layers pass around."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any  # of TensorFlow, JAX or PyTorch, or Keras' symbolic one
Shape: TypeAlias = tuple[int | None, ...]
Config: TypeAlias = dict[str, Any]
