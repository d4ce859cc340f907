"""A LiteRT model for phones: cached greedy decoding of one sentence, with built-in operators."""

from pathlib import Path

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.generation.planning import plan_translation
from keras_transformer.interop.export_folder import Parts, export_folder, write_tokenizer
from keras_transformer.serialization.copying import copy_model
from keras_transformer.serialization.overrides import custom_classes
from keras_transformer.serialization.quantized import quantized_parts


def write(
    parts: Parts,
    folder: Path,
    quantize: str | None = None,
    max_source_length: int | None = None,
    max_length: int | None = None,
) -> None:
    """Export `model.tflite`: `source_ids` `[1, max_source_length]` -> `ids` `[1, max_length]`."""
    positions = parts.model.max_seq_len
    length = min(64, positions) if max_source_length is None else max_source_length
    if not 2 <= length <= positions:
        raise InputError(f"--max-source-length is from 2 to the model's {positions}, not {length}.")
    if quantized_parts(parts.model):
        raise InputError(
            "LiteRT cannot take a model that Keras has quantised. Export the original with "
            "--quantize int8."
        )
    if parts.model.compute_dtype != "float32":
        parts = parts._replace(model=copy_model(parts.model, dtype="float32"))
    model, options = parts.model, DecodingOptions(max_length=max_length)
    search = plan_translation(
        parts.model, parts.tokenizer, options, fixed_shapes=True, with_scores=False
    )
    names = ", ".join(custom_classes(model))
    if search.mode != "cached":
        raise InputError(
            f"LiteRT needs a cache of fixed size, which {names} cannot use. Export a SavedModel."
        )

    with export_folder(parts, folder) as temporary:
        module = tf.Module()
        module.model_variables = [variable.value for variable in model.variables]
        module.translate = tf.function(
            lambda source_ids: {"ids": search(model, {"source": source_ids}).ids[:, 0]},
            input_signature=[tf.TensorSpec([1, length], tf.int32, "source_ids")],
            autograph=False,
        )
        graph = module.translate.get_concrete_function()
        converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], module)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
        try:
            (temporary / "model.tflite").write_bytes(converter.convert())
        except Exception as error:
            if not names or isinstance(error, OSError):
                raise
            raise InputError(
                f"LiteRT has no built-in operator for something in {names}."
            ) from error
        write_tokenizer(parts.tokenizer, temporary)
