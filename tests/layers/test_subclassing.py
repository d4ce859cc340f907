"""A user's override must hold in fit, decoding, saved files and the SavedModel."""

import collections
import json
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from additive_attention import AdditiveAttention
from helpers import (
    PHRASES,
    ROOT,
    assert_same_weights,
    log_softmax,
    python,
    random_batch,
    small_model,
)
from keras import ops
from rotary_attention import RotaryAttention, rotate

import keras_transformer as kt
from keras_transformer.serialization.copying import copy_model

(SOURCE, TARGET), LABELS = random_batch(4)


class StridedHeads(kt.MultiHeadAttention):
    def split_heads(self, x, batch_size):
        x = ops.reshape(x, (batch_size, -1, self.depth, self.num_heads))
        return ops.transpose(x, (0, 3, 1, 2))


class GatedLayer(kt.DecoderLayer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate = keras.layers.Dense(self.d_model, activation="sigmoid")

    def feed_forward_sublayer(self, x):
        return super().feed_forward_sublayer(x * self.gate(x))


class NoFeedForward(kt.EncoderLayer):
    def feed_forward_sublayer(self, x):
        return x


class Doubled(kt.FeedForward):
    def call(self, x):
        return 2 * super().call(x)


class CountsFromZero(kt.MultiHeadAttention):
    def attend(self, q, k, v, mask):
        q, k = (rotate(x, ops.arange(ops.shape(x)[2])) for x in (q, k))
        return super().attend(q, k, v, mask)


class WideWindow(kt.MultiHeadAttention):
    """Wrong with the cache only from position 40 on."""

    def attend(self, q, k, v, mask):
        far = ops.abs(ops.arange(ops.shape(q)[2])[:, None] - self.key_positions(k)) > 40
        far = ops.cast(far, "float32")[None, None]
        return super().attend(q, k, v, far if mask is None else ops.maximum(mask, far))


class TakesNoCache(kt.MultiHeadAttention):
    def call(self, q, k, v, mask=None):
        return super().call(q, k, v, mask)


class RunningSum(kt.DecoderLayer):
    def feed_forward_sublayer(self, x):
        return super().feed_forward_sublayer(ops.cumsum(x, axis=1))


class Reversed(kt.Transformer):
    def call(self, inputs):
        return -super().call(inputs)


def assert_greedy(model):
    ids = kt.generate(model, SOURCE, bos_id=2, eos_id=3, min_length=6, max_length=6).ids.numpy()
    logits = model((SOURCE, np.insert(ids[:, :-1], 0, 2, axis=1))).numpy()
    logits[..., [0, 2, 3]] = -np.inf
    np.testing.assert_array_equal(ids, logits.argmax(-1))


@pytest.mark.filterwarnings("error:The model with")
def test_all_kinds_of_override_hold(tmp_path):
    classes = {
        "attention_cls": StridedHeads,
        "feed_forward_cls": Doubled,
        "encoder_layer_cls": NoFeedForward,
        "decoder_layer_cls": GatedLayer,
    }
    model = small_model(**classes)
    gate = model.decoder.layers[0].gate.kernel.numpy()
    model.compile("adam", kt.SmoothedCrossentropy(), parallel_parts=2)
    with warnings.catch_warnings(action="ignore"):  # the skipped sublayer has no gradient
        model.fit((SOURCE, TARGET), LABELS, verbose=0)
    assert (model.decoder.layers[0].gate.kernel.numpy() != gate).all()
    assert_greedy(model)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert_same_weights(loaded, model, atol=0)
    np.testing.assert_array_equal(loaded((SOURCE, TARGET)), model((SOURCE, TARGET)))


@pytest.mark.parametrize(
    "options",
    [
        {"attention_cls": CountsFromZero},
        {"attention_cls": WideWindow},
        {"attention_cls": TakesNoCache},
        {"decoder_layer_cls": RunningSum},
    ],
)
def test_a_class_that_cannot_use_the_cache_is_named_once_and_decodes_rightly(options):
    model, [cls] = small_model(**options), options.values()
    with pytest.warns(UserWarning, match=cls.__name__):
        assert_greedy(model)
    with warnings.catch_warnings(action="error"):
        assert_greedy(model)


class NoWeights(kt.MultiHeadAttention):
    def attend(self, q, k, v, mask):
        return super().attend(q, k, v, mask)[0], None


@pytest.mark.filterwarnings("error:The model with")
def test_attend_may_return_no_weights_until_they_are_asked_for():
    model = small_model(attention_cls=NoWeights)
    np.testing.assert_array_equal(
        model((SOURCE, TARGET)),
        copy_model(model, attention_cls=kt.MultiHeadAttention)((SOURCE, TARGET)),
    )
    assert_greedy(model)
    language_model = kt.LanguageModel(1, 16, 2, 24, 12, attention_cls=NoWeights)
    language_model.compile("sgd", kt.SmoothedCrossentropy())
    assert np.isfinite(language_model.fit(TARGET, LABELS, verbose=0).history["loss"]).all()
    x = keras.Input((None, 16))
    functional = keras.Model(x, kt.DecoderLayer(16, 2, 24, attention_cls=NoWeights)(x)[0])
    assert functional(np.ones((1, 3, 16))).shape == (1, 3, 16)
    with pytest.raises(ValueError, match="NoWeights.attend` returns None"), kt.record_attention():
        model((SOURCE, TARGET))


def test_an_override_of_the_whole_models_call_holds():
    with pytest.warns(UserWarning, match="Reversed"):
        assert_greedy(Reversed(1, 16, 2, 24, 12, 12))


@pytest.mark.parametrize("low", [-np.inf, -1e9])
@pytest.mark.filterwarnings("error:The model with")
def test_a_ban_in_decode_holds_with_the_cache(low):
    class OnlyNine(kt.Transformer):
        def decode(self, *args, **kwargs):
            return ops.where(ops.arange(12) == 9, super().decode(*args, **kwargs), low)

    found = kt.generate(OnlyNine(1, 16, 2, 24, 12, 12), SOURCE, bos_id=2, max_length=4)
    assert np.unique(found.ids).tolist() == [9]


def test_a_ban_in_decode_holds_without_the_cache_and_hides_no_fault_of_it():
    class NoNine(kt.Transformer):
        def decode(self, target, encoder_output, padding_mask=None, cache=None):
            logits = super().decode(target, encoder_output, padding_mask, cache)
            return ops.where(ops.arange(12) == 9, -1e9, logits)

    model = NoNine(1, 16, 2, 24, 12, 12, attention_cls=CountsFromZero, output_bias=True)
    model.build()
    model.output_projection.bias.assign(5 * np.eye(12)[9])
    with pytest.warns(UserWarning, match="CountsFromZero"):
        assert 9 not in kt.generate(model, SOURCE, bos_id=2, max_length=4).ids.numpy()


def test_changes_to_call_and_to_decode_that_disagree_are_refused():
    class Both(Reversed):
        def decode(self, *args, **kwargs):
            return super().decode(*args, **kwargs) * 2

    with pytest.raises(kt.InputError, match="Both changes the logits.*logits_processor"):
        kt.generate(Both(1, 16, 2, 24, 12, 12), SOURCE, bos_id=2)


SETTINGS = {"slope": 0.0}


def test_a_change_to_any_value_that_a_class_reads_holds_in_the_next_search(monkeypatch):
    class Sloped(kt.MultiHeadAttention):
        slope, traces = 0.0, collections.deque()

        def score_bias(self, q, k):
            self.traces.append(1)
            self.last_keys = k  # which is no setting
            return (self.slope + SETTINGS["slope"]) * ops.cast(self.key_positions(k), "float32")

    model, scores = small_model(attention_cls=Sloped), []

    def search():
        ids, found = kt.generate(model, SOURCE, bos_id=2, max_length=1)
        traces = len(Sloped.traces)
        kt.generate(model, SOURCE, bos_id=2, max_length=1)
        assert len(Sloped.traces) == traces
        log_p = log_softmax(model((SOURCE, np.full((4, 1), 2))))[:, 0]
        np.testing.assert_allclose(found, log_p[range(4), ids[:, 0]], atol=1e-5)
        scores.append(round(float(found[0]), 4))

    search()
    Sloped.slope = 1.0
    search()
    model.decoder.layers[0].cross_attention.slope = -2.0
    search()
    monkeypatch.setitem(SETTINGS, "slope", 2.0)
    search()
    assert len(set(scores)) == 4


def test_a_method_that_is_replaced_after_a_search_holds_in_the_next():
    model = small_model()
    assert_greedy(model)
    model.decoder.layers[0].cross_attention.score_bias = lambda q, k: 9 * k[:, :, None, :, 0]
    assert_greedy(model)


def test_a_fault_behind_zero_weights_is_found_once_they_change():
    model = small_model(attention_cls=CountsFromZero)
    weights = model.get_weights()
    model.set_weights([0 * weight for weight in weights])
    with warnings.catch_warnings(action="error"):
        kt.generate(model, SOURCE, bos_id=2, eos_id=3, max_length=2)
    model.set_weights(weights)
    with pytest.warns(UserWarning, match="CountsFromZero"):
        assert_greedy(model)


@pytest.mark.filterwarnings("error:The model with")
@pytest.mark.parametrize("cls", [AdditiveAttention, RotaryAttention])
@pytest.mark.slow
def test_the_example_subclasses_all_the_way(cls, translator, tmp_path):
    import tensorflow_text  # noqa: F401

    tokenizer = translator.tokenizer
    model = kt.Transformer(1, 16, 2, 24, *[tokenizer.vocab_size] * 2, attention_cls=cls)
    model.compile(keras.optimizers.Adam(0.02), kt.SmoothedCrossentropy())
    data = kt.make_dataset(kt.demo_pairs(400), tokenizer, batch_tokens=400)
    losses = model.fit(data, epochs=3, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]

    source = keras.utils.pad_sequences(tokenizer.encode(PHRASES[:5]), padding="post")
    cached, uncached = (
        kt.generate(model, source, bos_id=2, eos_id=3, beam_size=4, use_cache=x)
        for x in (True, False)
    )
    np.testing.assert_array_equal(cached.ids, uncached.ids)
    np.testing.assert_allclose(cached.scores, uncached.scores, atol=1e-4)

    own = kt.Translator(model, tokenizer)
    own.save(tmp_path / "model")
    own.export(tmp_path / "export", prepare=False)
    served = tf.saved_model.load(str(tmp_path / "export"))(PHRASES[:5])
    assert [text.decode() for text in served["translation"].numpy()] == tokenizer.decode(cached.ids)
    np.testing.assert_allclose(served["score"], cached.scores, atol=1e-4)
    with pytest.raises(kt.InputError, match=cls.__name__):
        own.export(tmp_path / "ct2", "ctranslate2")

    script = f"""
import json, sys, keras_transformer as kt
try:
    kt.Translator.load(sys.argv[1])
except kt.InputError as error:
    import {cls.__module__}
    print(json.dumps([str(error), kt.Translator.load(sys.argv[1]).score(["May 1"], ["5月1日"])]))
"""
    message, scores = json.loads(python("-c", script, tmp_path / "model", cwd=ROOT / "examples"))
    assert cls.__name__ in message and "--code" in message
    assert scores == pytest.approx(own.score(["May 1"], ["5月1日"]), abs=1e-4)
