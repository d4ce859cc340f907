"""A SavedModel of `generate` for any model, with the user's own steps before and after it."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError
from keras_transformer.files import PathLike, new_folder
from keras_transformer.generation import graphs
from keras_transformer.generation.api import trimmed
from keras_transformer.generation.inputs import sampling_inputs, search_inputs
from keras_transformer.generation.planning import plan_search
from keras_transformer.generation.starts import count_through_last
from keras_transformer.generation.steps import first_source, has_encoder, has_own_encoder
from keras_transformer.interop.saved_model import refuse_long, save_module
from keras_transformer.protocols import DecoderModel
from keras_transformer.runtime import require_tensorflow


def export_generator(
    model: DecoderModel,
    folder: PathLike,
    bos_id: int | None = None,
    eos_id: int | Sequence[int] | None = None,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    postprocess: Callable[[tf.Tensor], tf.Tensor] | None = None,
    source_spec: Any = None,
    suppress_ids: Sequence[int] = (),
    **options: Any,
) -> None:
    """Write `generate`, with these options, as a SavedModel that needs only TensorFlow.

    Its `serving_default` takes `source` and returns `ids` and `score`. Ids are int32 and padded on
    the right, with -1 if the model has no `pad_id`. The tensors of a dict of sources are named by
    their keys, and those of a tuple `source_0`, `source_1` and so on.

    Args:
        model: A built `LanguageModel` or `Transformer`.
        folder: It must be absent or empty.
        bos_id: As for `generate`.
        eos_id: As for `generate`.
        preprocess: A layer, such as `TextVectorization`, or a function of tensors, from a batch of
            strings to a source. The export then takes `text` in place of `source`.
        postprocess: The same from the ids `[rows, T]` that `generate` gives to a string for each
            row. The export then returns `text` in place of `ids`. If it gives a string for each
            token, as `StringLookup(invert=True)` does, those before the end are joined by spaces.
        source_spec: A `tf.TensorSpec`, or a tuple or dict of them, for what the export takes. By
            default that is strings with `preprocess`, and else what the model was built for, of
            any batch size and length.
        suppress_ids: Tokens never to produce.
        **options: The fields of `DecodingOptions`. With `n_best`, the results get an axis for it.
    """
    require_tensorflow("`export_generator`")
    chosen = DecodingOptions(eos_id=eos_id, **options)
    if chosen.jit_compile:
        raise InputError("An export cannot take jit_compile.")
    if has_own_encoder(model) and not model.built:
        raise InputError("Fit or call the model first, so that the shape of its source is known.")
    graphs.build(model)
    search = plan_search(model, chosen, bos_id, suppress_ids)
    if source_spec is None:
        source_spec = (
            _source_spec(model) if preprocess is None else tf.TensorSpec([None], tf.string)
        )

    def serve(given: Any) -> dict[str, tf.Tensor]:
        source = given if preprocess is None else preprocess(given)
        inputs = _refusing_long(model, search_inputs(model, source, None, bos_id), bos_id)
        inputs |= sampling_inputs(chosen, tf.range(tf.shape(first_source(inputs))[0]))
        found = graphs.run(model, search, inputs)
        ids, scores = trimmed(model, found, chosen)  # [batch, n_best, T]
        outputs = (
            {"ids": ids}
            if postprocess is None
            else {"text": _text(model, ids, postprocess, chosen)}
        )
        outputs["score"] = scores
        return {name: x if chosen.n_best > 1 else x[:, 0] for name, x in outputs.items()}

    module = tf.Module()  # with the variables and not the model, which would bring its optimiser
    module.model_variables = [variable.value for variable in model.variables]
    signature = _named(source_spec, "source" if preprocess is None else "text")
    module.__call__ = tf.function(serve, input_signature=[signature], autograph=False)
    with new_folder(folder) as temporary:
        save_module(module, temporary)


def _source_spec(model: Any) -> Any:
    if not hasattr(model, "source_spec"):
        return tf.TensorSpec([None, None], tf.int32)
    specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), model.source_spec())
    if not model.knows_source_dtypes and any(x.shape.rank < 3 for x in tf.nest.flatten(specs)):
        raise InputError("Give `source_spec`: a source of rank 2 may be ids or one vector.")
    return specs


def _named(spec: Any, name: str) -> Any:
    """The names that `serving_default` takes. One in a tuple or a dict may have its own."""
    if isinstance(spec, tf.TensorSpec):
        return tf.TensorSpec(spec.shape, spec.dtype, name)
    if isinstance(spec, dict):
        return {key: _named(x, getattr(x, "name", None) or str(key)) for key, x in spec.items()}
    if isinstance(spec, tuple | list):
        return tuple(
            _named(x, getattr(x, "name", None) or f"{name}_{i}") for i, x in enumerate(spec)
        )
    return spec


def _refusing_long(model: Any, inputs: dict[str, Any], bos_id: int | None) -> dict[str, Any]:
    """`inputs`, which fail if the model has too few positions for them."""
    if has_own_encoder(model):
        return inputs
    source, embedding = inputs["source"], model.decoder.embedding
    lengths = tf.shape(source)[1:2]
    if source.dtype.is_integer:
        lengths = count_through_last(source != embedding.filler_id)
        source = source[:, : embedding.max_seq_len]  # padding may reach beyond that
    if not has_encoder(model) and bos_id is not None:
        lengths += tf.reduce_sum(tf.cast(source[:, :1] != bos_id, tf.int32), axis=1)
    with tf.control_dependencies([refuse_long(lengths, embedding.max_seq_len, "positions")]):
        return inputs | {"source": tf.identity(source)}


def _text(
    model: DecoderModel, ids: tf.Tensor, postprocess: Callable[..., Any], options: DecodingOptions
) -> tf.Tensor:
    """Strings `[batch, n_best]`."""
    rows = tf.reshape(ids, [tf.shape(ids)[0] * options.n_best, tf.shape(ids)[2]])
    text = postprocess(rows)
    if not isinstance(text, tf.Tensor) or text.dtype != tf.string or text.shape.rank not in (1, 2):
        raise InputError(
            "`postprocess` must give a tensor with a string for each row of ids, or for each id. "
            f"Received: {text!r}"
        )
    if text.shape.rank == 2:
        silent = [model.decoder.embedding.filler_id, *options.end_ids]
        is_word = tf.reduce_all(rows[:, :, None] != silent, axis=2)
        text = tf.strings.reduce_join(tf.ragged.boolean_mask(text, is_word), axis=1, separator=" ")
    return tf.reshape(text, [-1, options.n_best])
