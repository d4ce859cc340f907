"""The requests that TensorFlow Serving replays before it takes real ones.

TensorFlow optimises, and XLA compiles, each way through a graph when it is first taken.
"""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from keras_transformer.data.batching import Sequences
from keras_transformer.interop.export_folder import Parts


def write_requests(parts: Parts, folder: Path, lengths: Sequence[int], ids_only: bool) -> None:
    """One sentence of each of these `lengths` in tokens, and a request that is cut into batches."""
    texts = [_sentence(parts, length) for length in lengths]
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as writer:
        for request in [*([text] for text in texts), [texts[0], ""]]:
            name, value = "text", tf.constant(request)
            if ids_only:
                ids = Sequences.of(parts.tokenizer.encode(request))
                name, value = (
                    "source_ids",
                    tf.constant(ids.padded(parts.tokenizer.pad_id), tf.int32),
                )
            writer.write(_prediction_log(name, value))


def _sentence(parts: Parts, length: int) -> str:
    """Different words of the vocabulary that reach the model, in at most `length` tokens."""
    text = ""
    for piece in parts.tokenizer.vocabulary[: 20 * length + 1000]:
        word = piece.removeprefix("▁")
        if word.isalpha() and word == word.lower() and word in parts.preparation.source_of(word):
            longer = f"{text} {word}".lstrip()
            if len(parts.tokenizer.encode([parts.preparation.source_of(longer)])[0]) > length:
                break
            text = longer
    return text


def _prediction_log(name: str, value: tf.Tensor) -> bytes:
    """Serving's `PredictionLog` of one request. The numbers are those of its fields."""
    tensor = tf.make_tensor_proto(value.numpy(), value.dtype).SerializeToString()
    model_spec = _field(3, b"serving_default")
    one_input = _field(1, name.encode()) + _field(2, tensor)
    predict_request = _field(1, model_spec) + _field(2, one_input)
    return _field(6, _field(1, predict_request))


def _field(number: int, data: bytes) -> bytes:
    """A protobuf field that holds a string or a message."""
    size, prefix = len(data), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + data
