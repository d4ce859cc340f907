"""The tokenizers as graph operations, for SavedModels and `tf.data`.

Each has `encode`, from strings `[batch]` to ragged ids with the end token, and `decode`, from ids
(padded or ragged) to strings, which may lose leading spaces. They use `SentencepieceTokenizer`
because the "fast" one ignores byte fallback and cuts byte-pair vocabularies wrongly.
"""

from typing import Any

import tensorflow as tf
import tensorflow_text

from keras_transformer.text.cleaning import LANGUAGE_TOKEN


class GraphTokenizer(tf.Module):
    """The graph form of `Tokenizer`."""

    def __init__(self, model: bytes, escape: tuple[str, str]) -> None:
        super().__init__()
        self.pieces = tensorflow_text.SentencepieceTokenizer(model, add_eos=True)
        self.character, self.escaped = escape

    def encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        return self.pieces.tokenize(tf.strings.regex_replace(text, self.character, self.escaped))

    def decode(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        return tf.strings.regex_replace(self.pieces.detokenize(ids), self.escaped, self.character)


class ImportedGraphTokenizer(tf.Module):
    """The graph form of an `ImportedTokenizer`. It encodes the source and decodes the target."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__()
        vocabulary, silent = tokenizer.vocabulary, tokenizer.silent_ids
        self.pieces = tensorflow_text.SentencepieceTokenizer(
            tokenizer.source_model, out_type=tf.string
        )
        self.prefix = tokenizer.source_prefix and tokenizer.source_prefix + " "
        self.languages, self.unk_id = " ".join(tokenizer.language_tokens), tokenizer.unk_id
        self.ids = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(vocabulary, tf.range(len(vocabulary))),
            default_value=self.unk_id,
        )
        self.texts = tf.constant(
            ["" if i in silent else piece.replace("▁", " ") for i, piece in enumerate(vocabulary)]
        )

    def encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        pattern = LANGUAGE_TOKEN if self.languages else "^$"  # which takes nothing away
        has_own = tf.strings.regex_replace(text, pattern, "") != text
        text = tf.where(has_own | (text == ""), text, self.prefix + text)
        rest = tf.strings.regex_replace(text, pattern, "")
        length = tf.strings.length(text) - tf.strings.length(rest)
        language = tf.strings.substr(text, tf.zeros_like(length), length)[:, None]
        known = (language == "") | (self.ids.lookup(language) != self.unk_id)
        message = f"A text names a language that the model lacks. It has {self.languages}."
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(known), [message])]):
            pieces = [
                tf.ragged.boolean_mask(language, language != ""),
                self.pieces.tokenize(rest),
                tf.fill(tf.shape(language), "</s>"),
            ]
        return tf.ragged.map_flat_values(self.ids.lookup, tf.concat(pieces, axis=1))

    def decode(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        text = tf.strings.reduce_join(tf.gather(self.texts, ids), axis=1)
        return tf.strings.regex_replace(text, "^ +| +$", "")
