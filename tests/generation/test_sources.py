"""What `generate` and its export can read: ragged sources, several of them, and text."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import MODEL, ROOT, python, randomize, small_model

import keras_transformer as kt

ROWS = [[4, 5, 6, 7], [8], [9, 4]]
IDS = keras.utils.pad_sequences(ROWS, padding="post")
STYLE = np.random.default_rng(0).normal(size=(3, 2)).astype("float32")
OPTIONS = {"bos_id": 2, "max_length": 5}


def stepwise(model, source):
    """Greedy search by whole passes."""
    ids = np.full((3, 1), 2)
    for _ in range(5):
        logits = np.array(model((source, ids)))[:, -1]
        logits[:, [0, 2]] = -np.inf
        ids = np.c_[ids, logits.argmax(-1)]
    return ids[:, 1:]


@keras.saving.register_keras_serializable("tests")
class Styled(keras.layers.Layer):
    """It needs its ids as integers, even to be built."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.encoder, self.style = kt.Encoder(1, 16, 2, 24, 12), keras.layers.Dense(16)

    def call(self, source):
        ids, style = (source["ids"], source["style"]) if isinstance(source, dict) else source
        return self.encoder(tf.bitwise.bitwise_and(ids, 255)) + 3 * self.style(style)[:, None]

    def compute_mask(self, source, mask):
        return (source["ids"] if isinstance(source, dict) else source[0]) != 0


def test_ragged_ids_and_vectors_are_read_as_padded_ones():
    model, ragged = small_model(), tf.ragged.constant(ROWS)
    for source in (ragged, tf.cast(ragged, tf.int64), [np.array(row) for row in ROWS]):
        np.testing.assert_array_equal(
            kt.generate(model, source, **OPTIONS).ids, stepwise(model, IDS)
        )

    model, table = kt.Transformer(1, 16, 2, 24, None, 12), np.float32(np.tri(12, 3, -8))
    frames = [table[row] for row in ROWS]  # some end in zeros, which are data here
    for source in (frames, tf.gather(table, ragged)):
        scores = kt.generate(model, source, **OPTIONS).scores
        data = kt.Transformer(1, 16, 2, 24, None, 12, trailing_zeros="data")
        data.build(((None, None, 3), (None, None)))
        data.set_weights(model.get_weights())
        alone = [kt.generate(data, x[None], **OPTIONS).scores[0] for x in frames]
        np.testing.assert_allclose(scores, alone, atol=1e-5)


def test_an_export_takes_ragged_ids(tmp_path):
    model, spec = small_model(), tf.RaggedTensorSpec([None, None], tf.int32)
    kt.export_generator(model, tmp_path, **OPTIONS, source_spec=spec)
    found = tf.saved_model.load(tmp_path)(tf.ragged.constant(ROWS))["ids"]
    np.testing.assert_array_equal(found, stepwise(model, IDS))


@pytest.mark.parametrize("names", [("source_0", "source_1"), ("ids", "style")])
@pytest.mark.filterwarnings("error:The model with")
@pytest.mark.slow
def test_several_sources_hold_in_fit_a_file_every_search_and_an_export(names, tmp_path):
    def pack(*parts):
        return dict(zip(names, parts, strict=True)) if "ids" in names else parts

    class Own(kt.FeedForward):  # so that the cache is checked, on an example of such sources
        pass

    model = kt.Transformer(1, 16, 2, 24, None, 12, encoder=Styled(), feed_forward_cls=Own)
    model.compile("adam", kt.SmoothedCrossentropy())
    model.fit((pack(IDS, STYLE), IDS), IDS, verbose=0)
    expected = stepwise(randomize(model), pack(IDS, STYLE))
    assert (expected != stepwise(model, pack(IDS, -STYLE))).any()
    model.save(tmp_path / "model.keras")
    model = keras.models.load_model(tmp_path / "model.keras", {"Own": Own})

    source = pack(tf.ragged.constant(ROWS), STYLE)
    for options in ({}, {"use_cache": False}, {"jit_compile": True}):
        np.testing.assert_array_equal(
            kt.generate(model, source, **OPTIONS, **options).ids, expected
        )
    drawn = kt.generate_n_best(model, source, **OPTIONS, sample=True, top_k=1, n_best=2).ids
    np.testing.assert_array_equal(drawn, np.stack([expected] * 2, 1))
    beams = kt.generate(model, source, **OPTIONS, beam_size=3)
    alone = kt.generate(model, pack(ROWS[1:2], STYLE[1:2]), **OPTIONS, beam_size=3)
    np.testing.assert_allclose(beams.scores[1:2], alone.scores, atol=1e-5)

    kt.export_generator(model, tmp_path / "export", **OPTIONS, beam_size=3)
    served = tf.saved_model.load(tmp_path / "export").signatures["serving_default"]
    np.testing.assert_array_equal(served(**{names[0]: IDS, names[1]: STYLE})["ids"], beams.ids)
    with pytest.raises(kt.InputError, match="The source of this model is a"):
        kt.generate(model, IDS, **OPTIONS)
    with pytest.raises(kt.InputError, match="one row for each sentence"):
        kt.generate(model, pack(IDS, STYLE[:2]), **OPTIONS)


def test_integers_of_any_rank_stay_exact_in_half_precision(tmp_path):
    class Factored(keras.layers.Layer):
        def __init__(self):
            super().__init__(dtype="mixed_bfloat16")
            self.embedding = keras.layers.Embedding(2000, 16, "he_normal", dtype="mixed_bfloat16")

        def call(self, ids):
            return 30 * keras.ops.sum(self.embedding(ids), axis=2)

    model = kt.Transformer(1, 16, 2, 24, None, 12, encoder=Factored())
    source = np.random.default_rng(0).integers(1000, 2000, (3, 4, 2), "int32")
    expected = stepwise(model, source)
    assert (expected != stepwise(model, source // 8 * 8)).any()
    np.testing.assert_array_equal(kt.generate(model, source, **OPTIONS).ids, expected)
    kt.export_generator(model, tmp_path, **OPTIONS)
    np.testing.assert_array_equal(tf.saved_model.load(tmp_path)(source)["ids"], expected)


WORDS = ["", "[UNK]", "[START]", "[END]", *"abcdefgh"]
TEXTS = ["A b, c d!", "e", "F a"]  # ROWS, once they are standardised


@pytest.mark.parametrize("ragged", [False, True])
def test_an_export_from_text_to_text_opens_without_this_package(ragged, tmp_path):
    model, length = small_model(max_seq_len=8), None if ragged else 20
    vectorize = keras.layers.TextVectorization(
        vocabulary=WORDS[2:], ragged=ragged, output_sequence_length=length
    )
    lookup = keras.layers.StringLookup(vocabulary=WORDS, mask_token="", invert=True)
    steps = {"preprocess": vectorize, "postprocess": lookup}
    kt.export_generator(model, tmp_path, 2, [3, 5], **steps, beam_size=2)
    ids, scores = kt.generate(model, ROWS, 2, [3, 5], beam_size=2)
    expected = [" ".join(WORDS[i] for i in row if i not in (0, 3, 5)) for row in ids.numpy()]
    if ragged:
        script = f"""
import sys, tensorflow as tf
served = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
print([text.decode() for text in served(text=tf.constant({TEXTS}))["text"].numpy()])
assert "keras_transformer" not in sys.modules"""
        assert python("-c", script, tmp_path).strip() == str(expected)
        return
    served = tf.saved_model.load(tmp_path).signatures["serving_default"]
    found = served(text=tf.constant([*TEXTS, ""]))
    assert [text.decode() for text in found["text"].numpy()[:3]] == expected and any(expected)
    np.testing.assert_allclose(found["score"][:3], scores, atol=1e-5)
    assert served(text=tf.zeros([0], tf.string))["text"].shape == (0,)
    with pytest.raises(tf.errors.InvalidArgumentError, match="index 1 has 9 positions"):
        served(text=tf.constant(["a", "a " * 9]))


def test_functions_serve_as_both_steps_with_the_tables_that_they_use(tmp_path):
    model = kt.LanguageModel(1, 16, 2, 24, 12)
    vectorize = keras.layers.TextVectorization(vocabulary=WORDS[2:])
    steps = {
        "preprocess": lambda text: vectorize(tf.strings.regex_replace(text, "-", " ")),
        "postprocess": lambda ids: tf.strings.reduce_join(tf.gather(WORDS, ids), axis=1),
    }
    options = OPTIONS | {"beam_size": 3, "n_best": 2}
    kt.export_generator(model, tmp_path / "export", **options, **steps)
    found = tf.saved_model.load(tmp_path / "export")(tf.constant(["a-b-c-d", "e", "f-a"]))["text"]
    ids = kt.generate_n_best(model, ROWS, **options).ids.numpy()
    expected = [["".join(WORDS[i] for i in row).encode() for row in best] for best in ids]
    assert found.numpy().tolist() == expected
    with pytest.raises(kt.InputError, match="a string for each row"):
        kt.export_generator(model, tmp_path / "other", **options, postprocess=lambda ids: ids)
    assert not (tmp_path / "other").exists()


@pytest.mark.peers
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_another_backend_is_named_before_any_work(backend, tmp_path):
    script = """
import sys, keras_transformer as kt
translator = kt.Translator.load(sys.argv[1])
model, folder = translator.model, sys.argv[2]
for attempt in (
    lambda: kt.generate(model, [[5]], 2),
    lambda: kt.stream(model, [[5]], 2),
    lambda: kt.export_generator(model, folder, 2),
    lambda: translator.translate(["May"]),
    lambda: translator.score(["May"], ["5"]),
    lambda: translator.export(folder),
    lambda: translator.export(folder, "litert"),
):
    try:
        attempt()
    except kt.InputError as error:
        print(error)
"""
    environment = os.environ | {"KERAS_BACKEND": backend}
    lines = python("-c", script, MODEL, tmp_path / "export", env=environment).splitlines()
    assert len(lines) == 7 and all(f"the backend is {backend}" in line for line in lines)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_example_of_a_style_and_a_ban(tmp_path):
    assert python(ROOT / "examples" / "style_and_banned_words.py", tmp_path).splitlines() == [
        "hey tom gimme tea",
        "dear tom kindly send tea",
        "hey tom pass me tea",
        "dear tom please send tea",
    ]
    served = tf.saved_model.load(tmp_path).signatures["serving_default"]
    assert served.structured_input_signature[1].keys() == {"ids", "style"}
