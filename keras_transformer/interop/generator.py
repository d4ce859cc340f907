"""A SavedModel of `generate`, for a language model or a model with an encoder of its own."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.generation import graphs
from keras_transformer.generation.api import trimmed
from keras_transformer.generation.inputs import sampling_inputs, search_inputs
from keras_transformer.generation.planning import plan_search
from keras_transformer.generation.starts import count_through_last
from keras_transformer.generation.steps import has_encoder, has_own_encoder
from keras_transformer.interop.saved_model import refuse_long, save_module
from keras_transformer.layers.any_encoder import any_size
from keras_transformer.protocols import DecoderModel


def export_generator(
    model: DecoderModel,
    folder: PathLike,
    bos_id: int | None = None,
    eos_id: int | None = None,
    *,
    source_spec: tf.TensorSpec | None = None,
    suppress_ids: Sequence[int] = (),
    **options: Any,
) -> None:
    """Write `generate`, with these options, as a SavedModel that needs only TensorFlow.

    Its `serving_default` takes `source` and returns `ids` and `score`. Ids are int32 and padded on
    the right, with -1 if the model has no `pad_id`.

    Args:
        model: A built `LanguageModel` or `Transformer`.
        folder: It must be absent or empty.
        bos_id: As for `generate`.
        eos_id: As for `generate`.
        source_spec: The shape and dtype of the source, if they are not those that the model was
            built for: ids, or float32 of any batch size and, for a sequence, of any length.
        suppress_ids: Tokens never to produce.
        **options: The fields of `DecodingOptions`. With `n_best`, the results get an axis for it.
    """
    chosen = DecodingOptions(**options)
    if chosen.jit_compile:
        raise InputError("An export cannot take jit_compile.")
    if has_own_encoder(model) and not model.built:
        raise InputError("Fit or call the model first, so that the shape of its source is known.")
    graphs.build(model)
    search = plan_search(model, chosen, bos_id, eos_id, suppress_ids)
    spec, embedding = source_spec or _source_spec(model), model.decoder.embedding

    def checks(source: tf.Tensor) -> list[Any]:
        if has_own_encoder(model):
            return []
        lengths = tf.shape(source)[1:2]
        if not has_encoder(model):
            lengths = count_through_last(source != embedding.filler_id)
            if bos_id is not None:
                lengths += tf.reduce_sum(tf.cast(source[:, :1] != bos_id, tf.int32), axis=1)
        return [refuse_long(lengths, embedding.max_seq_len, "positions")]

    def serve(source: tf.Tensor) -> dict[str, tf.Tensor]:
        with tf.control_dependencies(checks(source)):
            inputs = search_inputs(model, tf.identity(source), None, bos_id)
        inputs |= sampling_inputs(chosen, tf.range(tf.shape(source)[0]))
        ids, scores = trimmed(model, search(model, inputs), eos_id)
        if chosen.n_best == 1:
            ids, scores = ids[:, 0], scores[:, 0]
        return {"ids": ids, "score": scores}

    module = tf.Module()  # with the variables and not the model, which would bring its optimiser
    module.model_variables = [variable.value for variable in model.variables]
    signature = [tf.TensorSpec(spec.shape, spec.dtype, "source")]
    module.__call__ = tf.function(serve, input_signature=signature, autograph=False)
    with new_folder(folder) as temporary:
        save_module(module, temporary)


def _source_spec(model: Any) -> tf.TensorSpec:
    example = model.example_source() if hasattr(model, "example_source") else None
    if example is None or (example.ndim == 2 and not has_own_encoder(model)):
        return tf.TensorSpec([None, None], tf.int32)
    if example.ndim == 2:
        raise InputError("Give `source_spec`: a source of rank 2 may be ids or one vector.")
    return tf.TensorSpec(any_size(example.shape, "float32"), tf.float32)
