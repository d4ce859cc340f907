"""A `Preparation` in a TensorFlow graph, for a batch of texts."""

from collections.abc import Callable

import tensorflow as tf

from keras_transformer.text import patterns
from keras_transformer.text.cleaning import LINE_BREAK
from keras_transformer.text.graph_strings import GraphStrings
from keras_transformer.text.preparation.rules import Preparation


class GraphPreparation(tf.Module):
    """Only the texts that are not plain are worked on, one after another."""

    def __init__(self, preparation: Preparation) -> None:
        super().__init__()
        self.rules = preparation
        typos = preparation.spelling.typos if preparation.from_corpus else {}
        self.ops = GraphStrings([preparation.spelling.forms, typos, preparation.terms.table])

    def prepare(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """What the model reads of each text, and whether that is plain."""
        rules, ops = self.rules, self.ops
        if not rules.enabled:
            return _clean(texts), tf.ones_like(texts, tf.bool)
        plain = rules.is_plain(ops, texts)
        sources = _for_each(~plain, lambda row: rules.prepare(ops, texts[row]).text, texts)
        return rules.correct(ops, sources), plain

    def restore(self, translations: tf.Tensor, texts: tf.Tensor, plain: tf.Tensor) -> tf.Tensor:
        """The results, from the model's `translations`, of which each text has equally many."""
        rules, ops, translations = self.rules, self.ops, _clean(translations)
        if not rules.enabled:
            return translations
        each = tf.size(translations) // tf.maximum(tf.size(texts), 1)

        def restored(row: tf.Tensor) -> tf.Tensor:
            # Preparing it again is simpler than carrying its spans past the search.
            return rules.restore(ops, translations[row], rules.prepare(ops, texts[row // each]))

        return _for_each(~tf.repeat(plain, each), restored, translations)


def _for_each(
    wanted: tf.Tensor, function: Callable[[tf.Tensor], tf.Tensor], others: tf.Tensor
) -> tf.Tensor:
    """`function(row)` in the `wanted` rows, and `others` elsewhere."""
    rows = tf.cast(tf.where(wanted), tf.int32)
    results = tf.map_fn(function, rows[:, 0], fn_output_signature=tf.TensorSpec([], tf.string))
    return tf.tensor_scatter_nd_update(others, rows, results)


def _clean(texts: tf.Tensor) -> tf.Tensor:
    """`cleaning.clean`."""
    texts = tf.strings.regex_replace(tf.strings.regex_replace(texts, LINE_BREAK, " "), "\ufeff", "")
    return tf.strings.regex_replace(texts, f"^{patterns.SPACE}+|{patterns.SPACE}+$", "")
