"""`generate`: joins a model and its cache to a search, and keeps the traced graphs."""

from keras_transformer.generation.api import Generated, generate, generate_n_best

__all__ = ["Generated", "generate", "generate_n_best"]
