"""Searches on a CPU with TensorFlow's default settings, and as a GPU would run them."""

import os
import platform

import numpy as np
import pytest
import tensorflow as tf
from gpu_kernels import on_gpu
from helpers import PHRASES, python, random_batch, small_model

import keras_transformer as kt
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.generation import devices, graphs, planning
from keras_transformer.interop.request_search import RequestSearch

COUNTED = """
import sys, tensorflow as tf, keras_transformer as kt

model = kt.Transformer(1, 16, 2, 16, 20, 20)
model.build()
kt.export_generator(model, sys.argv[1], 2, 3)
print("pass", flush=True)
tf.function(model)((tf.constant([[5, 6, 7]]), tf.constant([[2, 6]])))
print("searches", flush=True)
kt.generate(model, [[5, 6, 7]], 2, 3)
tf.saved_model.load(sys.argv[1])([[5, 6, 7]])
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
def test_the_search_for_a_gpu_finds_the_same(monkeypatch, beam_size):
    (source, _), _ = random_batch(vocab=2048)
    found, model = [], small_model(2048)
    for on_cpu in (False, True):
        monkeypatch.setattr(devices, "is_on_cpu", lambda _, on_cpu=on_cpu: on_cpu)
        found.append(kt.generate(model, source, 2, 3, beam_size, max_length=8))
    np.testing.assert_array_equal(found[0].ids, found[1].ids)
    np.testing.assert_allclose(found[0].scores, found[1].scores, atol=1e-5)


def test_an_exports_batches_for_a_gpu_give_the_same(translator, monkeypatch):
    monkeypatch.setattr(planning, "BATCH_TOKENS", 40)
    monkeypatch.setattr(devices, "by_device", lambda _, function: function(False))
    sources = tf.ragged.constant(translator.tokenizer.encode(["", *PHRASES]))
    search = RequestSearch(translator.model, translator.tokenizer, DecodingOptions(beam_size=2))
    lengths = tf.cast(sources.row_lengths(), tf.int32)
    ids, _ = tf.function(search, autograph=False)(sources.to_tensor(), lengths, lengths)
    found = [text.strip() for text in translator.tokenizer.decode(ids[:, 0].numpy())]
    assert found == translator.translate(["", *PHRASES], 2, prepare=False, early_stop=False)


def test_a_gpu_gets_large_batches_whatever_the_cores(translator, monkeypatch):
    sizes, run = [], graphs.run

    def counted(model, search, inputs, threads):
        sizes.append(len(inputs["source"]))
        return run(model, search, inputs, threads)

    monkeypatch.setattr(devices, "is_on_cpu", lambda _: False)
    monkeypatch.setattr("keras_transformer.runtime._threads", 12)
    monkeypatch.setattr(graphs, "run", counted)
    translator.translate(PHRASES * 4, prepare=False)
    assert sizes == [240]


@pytest.mark.parametrize(("beam_size", "most"), [(1, 5), (4, 9)])
def test_a_gpu_has_every_kernel_and_seldom_waits_for_the_host(translator, beam_size, most):
    options = DecodingOptions.for_translation(beam_size=beam_size)
    search = planning.plan_translation(translator.model, translator.tokenizer, options)
    found = on_gpu(graphs.trace(translator.model, search, {"source": np.ones((1, 1), "int32")}))
    assert found.without_kernel == []
    # The outer loop drops sentences, the next one is the steps, and those within it are for spans.
    depths = {name: name.count("/body/") + name.count("/cond/") for name in found.copies_to_host}
    each_step = [name for name, depth in depths.items() if depth == 2]
    assert 0 < len(each_step) <= most


def test_the_weights_and_the_source_may_be_on_different_devices(tmp_path):
    """One thread that waited for a tensor from another device would wait for ever."""
    model, source = small_model(), tf.constant([[5, 6, 7]])
    wanted = kt.generate(model, source, 2, 3).ids
    kt.export_generator(model, tmp_path, 2, 3)
    with tf.device("CPU:1"):
        loaded, other = tf.saved_model.load(str(tmp_path)), small_model()
    other.set_weights(model.get_weights())
    for place in ("CPU:0", "CPU:1"):
        with tf.device(place):
            np.testing.assert_array_equal(loaded(source)["ids"], wanted)
            np.testing.assert_array_equal(kt.generate(other, source, 2, 3).ids, wanted)


@pytest.mark.parametrize("options", [{"beam_size": 4}, {"sample": True, "seed": 3, "n_best": 4}])
def test_a_batch_in_parts_gives_what_it_does_whole(monkeypatch, options):
    (source, prefix), _ = random_batch(rows=25)
    source[:9, 2:] = 0  # so that the parts have different limits
    found, model, run = [], small_model(), graphs.run
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS")
    for cores, wanted in ((1, {None}), (3, {1})):
        seen = set()
        monkeypatch.setattr(graphs, "run", lambda *x, s=seen: s.add([*x, None][3]) or run(*x))
        monkeypatch.setattr("keras_transformer.runtime._threads", cores)
        found.append(kt.generate_n_best(model, source, 2, 3, prefix_ids=prefix[:, 1:2], **options))
        assert seen == wanted
    np.testing.assert_array_equal(found[0].ids, found[1].ids)
    np.testing.assert_allclose(found[0].scores, found[1].scores, atol=1e-5)


@tf.function
def with_a_branch(q):
    return 2 * q if tf.reduce_max(q) > -1e9 else q


def with_a_loop(q):
    return tf.while_loop(lambda i, _: i < 1, lambda i, x: (i + 1, 2 * x), (0, q))[1]


@pytest.mark.parametrize("double", [with_a_branch, with_a_loop])
def test_a_subclass_may_have_control_flow_of_its_own(double):
    def with_queries(change):
        class Own(kt.MultiHeadAttention):
            def attend(self, q, k, v, mask):
                return super().attend(tf.ensure_shape(change(q), q.shape), k, v, mask)

        return small_model(attention_cls=Own)

    model, plain = with_queries(double), with_queries(lambda q: 2 * q)
    plain.set_weights(model.get_weights())
    found, wanted = (kt.generate(x, [[5, 6, 7]], 2, 3, max_length=5) for x in (model, plain))
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-5)


def test_a_rule_may_read_a_table_on_another_device_than_the_weights():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([2, 6], [6, 7]), 9)
    with tf.device("CPU:1"):
        model = small_model()

    def rule(ids, logits):
        return logits + 99 * tf.one_hot(table.lookup(ids[:, -1]), 12)

    found = kt.generate(model, [[5]], 2, 3, max_length=3, logits_processor=rule)
    assert found.ids.numpy().tolist() == [[6, 7, 9]]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads the log of oneDNN for x86")
def test_onednn_plans_nothing_for_a_search_live_or_exported(tmp_path):
    settings = {"TF_ENABLE_ONEDNN_OPTS": "1", "ONEDNN_VERBOSE": "1", "CUDA_VISIBLE_DEVICES": ""}
    log = python("-c", COUNTED, tmp_path, env=os.environ | settings)
    forward_pass, searches = log.split("pass\n")[1].split("searches\n")
    assert ",softmax," in forward_pass and ",softmax," not in searches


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
