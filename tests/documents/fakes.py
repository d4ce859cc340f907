"""Translators that need no model."""

import keras_transformer as kt
from keras_transformer.text.strings import PYTHON


class Fake:
    """A translator that applies a function to each text, and remembers what it was asked."""

    def __init__(self, function):
        self.function, self.texts = function, []

    def translate(self, texts, **options):
        self.texts += texts
        return [self.function(text) for text in texts]


def same(text):
    return text


def accent(text):
    """Change every `o` that the real preparation of text lets a model see."""
    parts = PYTHON.split(text, kt.Preparation().markup)
    return "".join(part if i % 2 else part.replace("o", "ö") for i, part in enumerate(parts))
