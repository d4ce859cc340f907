"""`Translator`: text in and text out, its folder, its evaluation and its attention maps."""

from keras_transformer.translator.engine import TeacherForced
from keras_transformer.translator.translator import Hypothesis, Translator

__all__ = ["Hypothesis", "TeacherForced", "Translator"]
