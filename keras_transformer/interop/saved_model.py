"""A SavedModel with the tokenizer and the search inside."""

import types
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.decoding.problem import Result
from keras_transformer.errors import InputError
from keras_transformer.generation.starts import count_through_last
from keras_transformer.interop import warm_up
from keras_transformer.interop.export_folder import Parts, export_folder, write_tokenizer
from keras_transformer.interop.request_search import RequestSearch
from keras_transformer.keras_internals import resources_of
from keras_transformer.text.cleaning import MAX_LINE_CHARACTERS
from keras_transformer.text.preparation import pipeline, sentences


def write(
    parts: Parts,
    folder: Path,
    version: int | None = None,
    ids_only: bool = False,
    **decoding: Any,
) -> None:
    """Export to `folder`, or to `folder/version`."""
    options = DecodingOptions.for_translation(**decoding).by_default_among(parts.shortlist)
    if version is not None:
        if version < 0:
            raise InputError(f"A version is 0 or more, not {version}.")
        if folder.is_dir() and not all(p.name.isdigit() for p in folder.glob("[!.]*")):
            raise InputError(f"{folder} holds more than numbered versions. Choose another place.")
        folder /= str(version)
    with export_folder(parts, folder) as temporary:
        module = (IdsToIds if ids_only else TextToText)(parts, options)
        save_module(module, temporary)
        (extra := temporary / "assets.extra").mkdir()
        lengths = module.search.compiled_lengths or [min(16, parts.model.max_seq_len)]
        warm_up.write_requests(parts, extra, lengths, ids_only)
        if ids_only:
            write_tokenizer(parts.tokenizer, extra)


def save_module(module: tf.Module, folder: Path) -> None:
    """Write `module`, with its `__call__` as the default signature."""
    graph = module.__call__.get_concrete_function()
    module.resources = resources_of(graph)  # the variables and tables of a user's own functions
    tf.saved_model.save(
        module,
        str(folder),
        signatures=graph,
        options=tf.saved_model.SaveOptions(experimental_custom_gradients=False),
    )


class _Served(tf.Module):
    """Tracks the model's variables and not the model, which would bring its optimiser along."""

    def __init__(self, parts: Parts, options: DecodingOptions) -> None:
        super().__init__()
        self.model_variables = [variable.value for variable in parts.model.variables]
        # A plain object is not saved, unlike the members of a tuple.
        self.parts, self.options = types.SimpleNamespace(**parts._asdict()), options
        self.search = RequestSearch(parts.model, parts.tokenizer, options)

    def find(self, ids: tf.RaggedTensor, texts: tf.Tensor, samples: tf.Tensor) -> Result:
        """Search in batches of like length. A row with only an end token gives only padding.

        Each row is of one of the request's `texts`, and its draws depend on its item of `samples`.
        """
        lengths, limit = tf.cast(ids.row_lengths(), tf.int32), self.parts.model.max_seq_len
        with tf.control_dependencies([refuse_long(lengths, limit, "tokens", texts)]):
            sources = ids.to_tensor(self.parts.model.pad_id)
        return self.search(sources, lengths, samples)

    def outputs(self, **columns: tf.Tensor) -> dict[str, tf.Tensor]:
        """Without the axis of the results, if there is only one."""
        return {name: x if self.options.n_best > 1 else x[:, 0] for name, x in columns.items()}


class TextToText(_Served):
    """`text` (strings) -> `translation`, `score` and `confidence`: 0 if the check fails."""

    def __init__(self, parts: Parts, options: DecodingOptions) -> None:
        from keras_transformer.text.graph_strings import GraphStrings  # needs tensorflow-text

        super().__init__(parts, options)
        self.tokenizer = parts.tokenizer.in_graph()
        self.ops = GraphStrings(parts.preparation.tables)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")], autograph=False)
    def __call__(self, text: tf.Tensor) -> dict[str, tf.Tensor]:
        # Even counting the tokens of a huge text would take long.
        too_long = refuse_long(tf.strings.length(text), 4 * MAX_LINE_CHARACTERS, "bytes")
        with tf.control_dependencies([too_long, _refuse_undecodable(text)]):
            text = tf.identity(text)
        ops, rules, options = self.ops, self.parts.preparation, self.options
        parts, rows = text, ops.places(text)
        if rules.enabled and rules.split_sentences:
            parts, rows = sentences.split(ops, rules, text)

        def search(sources: tf.Tensor, places: tf.Tensor, clauses: tf.Tensor) -> tuple:
            texts, numbers = (tf.gather(x, places) for x in (rows, pipeline.numbered(ops, rows)))
            samples = pipeline.sample_rows(texts, numbers, clauses)
            ids, scores = self.find(self.tokenizer.encode(sources), texts, samples)
            ids = tf.reshape(ids, [tf.size(scores), tf.shape(ids)[-1]])
            ids = tf.ragged.boolean_mask(ids, ids != self.parts.model.pad_id)
            lengths = tf.reshape(tf.maximum(ops.floats(ids.row_lengths()), 1), tf.shape(scores))
            confidences = tf.exp(tf.minimum(scores * lengths ** (options.length_penalty - 1), 0))
            found = tf.reshape(self.tokenizer.decode(ids), [-1, options.n_best])
            return found, scores, confidences

        results = pipeline.translate(ops, rules, parts, search, options.n_best)
        found, scores, confidences, _ = pipeline.joined(ops, results, rows, tf.size(text))
        return self.outputs(translation=found, score=scores, confidence=confidences)


class IdsToIds(_Served):
    """`source_ids` (int32, padded, with or without the end token) -> `ids` and `score`."""

    @tf.function(
        input_signature=[tf.TensorSpec([None, None], tf.int32, "source_ids")], autograph=False
    )
    def __call__(self, source_ids: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens = self.parts.tokenizer
        real = (source_ids != tokens.pad_id) & (source_ids != tokens.eos_id)
        ends = tf.fill([tf.shape(source_ids)[0], 1], tokens.eos_id)
        sources = tf.concat([tf.ragged.boolean_mask(source_ids, real), ends], axis=1)
        rows = tf.range(tf.size(ends))
        ids, scores = self.find(sources, rows, rows)
        ids = ids[:, :, : count_through_last(tf.reduce_any(ids != tokens.pad_id, [0, 1]))]
        return self.outputs(ids=ids, score=scores)


def refuse_long(lengths: tf.Tensor, limit: int, unit: str, rows: tf.Tensor | None = None) -> Any:
    """An operation that fails if one of `lengths` is over `limit`, and names its item of `rows`."""
    padded = tf.pad(lengths, [[0, 1]])  # there may be no rows
    index = tf.argmax(padded)
    message = tf.strings.format(
        f"The sentence at index {{}} has {{}} {unit}, over the limit of {limit}.",
        (index if rows is None else tf.pad(rows, [[0, 1]])[index], padded[index]),
    )
    return tf.debugging.Assert(padded[index] <= limit, [message])


def _refuse_undecodable(text: tf.Tensor) -> Any:
    wrong = tf.where(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8") != text)[:, 0]
    message = tf.strings.format("The text at index {} is not UTF-8.", tf.pad(wrong, [[0, 1]])[0])
    return tf.debugging.Assert(tf.size(wrong) == 0, [message])
