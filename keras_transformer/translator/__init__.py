"""`Translator`: text in and text out, its folder, its evaluation and its attention maps."""

from keras_transformer.translator.engine import TeacherForced
from keras_transformer.translator.texts import Hypothesis, Rated
from keras_transformer.translator.translator import Translator

__all__ = ["Hypothesis", "Rated", "TeacherForced", "Translator"]
