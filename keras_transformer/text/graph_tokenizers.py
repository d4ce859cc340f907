"""The tokenizers as graph operations, for SavedModels and `tf.data`.

Each has `encode`, from strings `[batch]` to ragged ids with the end token, and `decode`, from ids
(padded or ragged) to strings, which may lose leading spaces. They use `SentencepieceTokenizer`
because the "fast" one ignores byte fallback and cuts byte-pair vocabularies wrongly.
"""

import tensorflow as tf
import tensorflow_text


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


class MarianGraphTokenizer(tf.Module):
    """The graph form of `MarianTokenizer`. It encodes the source and decodes the target."""

    def __init__(self, source_model: bytes, vocabulary: list[str], language_token: str) -> None:
        super().__init__()
        self.pieces = tensorflow_text.SentencepieceTokenizer(source_model, out_type=tf.string)
        self.language_token = language_token
        self.ids = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(vocabulary, tf.range(len(vocabulary))),
            default_value=vocabulary.index("<unk>"),
        )
        special = ("</s>", "<unk>", "<pad>")
        self.texts = tf.constant(["" if p in special else p.replace("▁", " ") for p in vocabulary])

    def encode(self, text: tf.Tensor) -> tf.RaggedTensor:
        rest = tf.strings.regex_replace(text, self.language_token, "")
        length = tf.strings.length(text) - tf.strings.length(rest)
        language = tf.strings.substr(text, tf.zeros_like(length), length)[:, None]
        pieces = [
            tf.ragged.boolean_mask(language, language != ""),
            self.pieces.tokenize(rest),
            tf.fill(tf.shape(language), "</s>"),
        ]
        return tf.ragged.map_flat_values(self.ids.lookup, tf.concat(pieces, axis=1))

    def decode(self, ids: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        text = tf.strings.reduce_join(tf.gather(self.texts, ids), axis=1)
        return tf.strings.regex_replace(text, "^ +| +$", "")
