"""Names for the types that the layers pass around."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Tensor: TypeAlias = Any  # of TensorFlow, JAX or PyTorch, or Keras' symbolic one
Shape: TypeAlias = tuple[int | None, ...]
Config: TypeAlias = dict[str, Any]
AttentionCall = TypeVar("AttentionCall", bound=Callable[..., tuple[Tensor, Tensor]])
