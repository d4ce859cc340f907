"""Searches in a process that has oneDNN on, as plain Python has on most servers."""

import os
import platform

import pytest
from helpers import python, random_batch, small_model

import keras_transformer as kt
from keras_transformer import keras_internals

COUNTED = """
import keras_transformer as kt

model = kt.Transformer(1, 16, 2, 16, 20, 20)
for steps in (3, 3, 12):
    print("search", flush=True)
    kt.generate(model, [[5, 6, 7]], 2, 3, min_length=steps, max_length=steps)
"""
WITH_A_SPAN = """
import keras_transformer as kt

tokenizer = kt.Tokenizer.train(["Tom will read it."], 400, reserved_tokens=True)
model = kt.Transformer(1, 16, 2, 16, tokenizer.vocab_size, tokenizer.vocab_size)
texts = kt.Translator(model, tokenizer).translate(["Tom will read {title}.", "Tom will."], 2)
print([text.count("{title}") for text in texts])
"""
WITH_FUNCTIONS = """
import tensorflow as tf, keras_transformer as kt

@tf.function(autograph=False)
def rule(ids, logits):
    return logits + 99 * tf.one_hot(tf.cond(tf.shape(ids)[1] < 302, lambda: 6, lambda: 5), 20)

model = kt.LanguageModel(1, 16, 2, 16, 20, 2048, attention_cls=kt.RelativeAttention)
found = kt.generate(model, [[4] * 300], eos_id=5, logits_processor=rule, use_cache=False)
print(found.ids.numpy().tolist())
"""


@pytest.mark.parametrize("beam_size", [1, 3])
def test_a_loop_that_is_not_inlined_finds_the_same(monkeypatch, beam_size):
    (source, _), _ = random_batch()
    found, weights = [], small_model().get_weights()
    for on in (False, True):
        monkeypatch.setattr(keras_internals, "uses_onednn", lambda on=on: on)
        model = small_model()
        model.set_weights(weights)
        found.append(kt.generate(model, source, 2, 3, beam_size, max_length=8).ids.numpy().tolist())
    assert found[0] == found[1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads the log of oneDNN for x86")
def test_onednn_plans_nothing_for_the_steps_of_a_search():
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "1", "CUDA_VISIBLE_DEVICES": ""}
    log = python("-c", COUNTED, env=os.environ | settings)
    short, long = (part.count(",softmax,") for part in log.split("search\n")[2:])
    assert short == long > 0  # the encoder's


@pytest.mark.slow
def test_a_span_comes_out_of_a_loop_that_is_not_inlined_on_one_thread():
    """Its constraints are a branch within the loop, which must not wait for a second thread."""
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    output = python("-c", WITH_A_SPAN, env=os.environ | settings)
    assert output.splitlines()[-1] == "[1, 0]"


@pytest.mark.slow
def test_so_do_the_functions_of_a_rule_and_of_a_long_sequences_bias():
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    output = python("-c", WITH_FUNCTIONS, env=os.environ | settings)
    assert output.splitlines()[-1] == "[[6, 6, 5]]"
