"""`train` with the user's model, options, tokenizer, callbacks and transforms."""

import keras
import numpy as np
import pytest
from helpers import MODEL, SMALL, SMALL_FLAGS, assert_same_weights

import keras_transformer as kt
from keras_transformer.training import models, validation

PAIRS = kt.demo_pairs(100)
EVERY_PART = SMALL | {"steps": 4, "rare_words": 8, "swaps": 0.3, "focus": 1.0, "sampled_pieces": 50}


class MyModel(kt.Transformer):
    pass


class MyAttention(kt.MultiHeadAttention):
    pass


class MyFeedForward(kt.FeedForward):
    pass


class Scaled(kt.Transformer):
    """It has an option and a layer of its own, and computes its own logits."""

    def __init__(self, *args, factor=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor, self.extra = factor, keras.layers.Dense(kwargs["d_model"], name="extra")

    def project(self, x):
        return super().project(self.extra(x)) * self.factor


class TakesNoRotary(kt.MultiHeadAttention):
    def __init__(self, d_model, num_heads, dropout_rate, causal, dtype, name):
        options = {"dropout_rate": dropout_rate, "causal": causal, "dtype": dtype, "name": name}
        super().__init__(d_model, num_heads, **options)


class IgnoresRotary(kt.MultiHeadAttention):
    def __init__(self, *args, rotary=False, **kwargs):
        super().__init__(*args, **kwargs)


def word_dropout(batch, rng, step):
    (source, target_in), labels = batch
    return (np.where((source > 3) & (rng.random(source.shape) < 0.3), 1, source), target_in), labels


@pytest.fixture(autouse=True)
def unscored(monkeypatch):
    scores = {"bleu": 7.0, "chrf": 0, "accuracy": 0, "perplexity": 2, "translations": []}
    monkeypatch.setattr(validation, "evaluate", lambda *_, **__: scores)


@pytest.mark.slow
def test_empty_subclasses_end_with_the_stock_models_weights(tmp_path, capfd):
    stock = kt.train(PAIRS, tmp_path / "stock", **EVERY_PART).model
    said = capfd.readouterr().err
    classes = {"attention_cls": MyAttention, "feed_forward_cls": MyFeedForward}
    own = kt.train(PAIRS, tmp_path / "own", model_cls=MyModel, **classes, **EVERY_PART).model
    assert type(own) is MyModel and type(own.decoder.layers[0].cross_attention) is MyAttention
    assert_same_weights(own, stock, atol=0)
    assert type(kt.Translator.load(tmp_path / "own").model) is MyModel  # it need only be imported
    parts = "VocabularySampler, RareWords, WordSwaps, Focus, RunningMean."
    assert parts in said and parts in capfd.readouterr().err


@pytest.mark.slow
def test_options_reach_the_model_and_what_cannot_apply_is_said(tmp_path, capfd):
    tokenizer = kt.Tokenizer.train([text for pair in PAIRS for text in pair], 500)
    options = {"model_cls": Scaled, "factor": 0.5, "tokenizer": tokenizer, "use_bias": False}
    options |= {"norm_cls": kt.RMSNorm, "activation": kt.gelu_tanh, "tie_embeddings": "inputs"}
    trained = kt.train(PAIRS, tmp_path, **options | EVERY_PART)
    layer = trained.model.encoder.layers[0]
    assert trained.model.factor == 0.5 and np.abs(trained.model.extra.bias).max() > 0
    assert isinstance(layer.feed_forward_norm, kt.RMSNorm) and layer.activation is kt.gelu_tanh
    assert trained.tokenizer.vocabulary == tokenizer.vocabulary
    assert not trained.preparation.reserved_tokens
    said = capfd.readouterr().err
    assert "No sampled softmax: Scaled computes" in said and "VocabularySampler" not in said
    assert "No synthetic pairs: the tokenizer has no reserved tokens" in said
    assert "No head of MultiHeadAttention starts on its neighbours" in said

    other = kt.Tokenizer.train([source for source, _ in PAIRS], 500)
    for change, cause in [
        ({"factor": 2.0}, "--factor was 0.5, not 2.0"),
        ({"norm_cls": None}, "--norm-cls was RMSNorm, not None"),
        ({"tokenizer": other}, "the given tokenizer has changed"),
        ({"transforms": [word_dropout]}, "`transforms` has changed"),
    ]:
        with pytest.raises(kt.InputError, match=cause):
            kt.train(PAIRS, tmp_path, **options | EVERY_PART | change)


@pytest.mark.slow
def test_an_encoder_of_the_users(tmp_path, capfd):
    encoder = keras.layers.Embedding(600, 16, mask_zero=True)
    before = kt.train(PAIRS, tmp_path, encoder=encoder, vocab_size=600, steps=1, **SMALL).model
    assert isinstance(before.encoder, keras.layers.Embedding)
    assert "The embeddings start at random" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attention_cls": MyAttention}, None),
        ({"attention_cls": TakesNoRotary}, "takes no `rotary`"),
        ({"attention_cls": IgnoresRotary}, "IgnoresRotary does not apply them"),
        ({"head_dim": 3}, "is odd"),
    ],
)
def test_rotary_positions_are_left_out_only_where_they_cannot_work(options, cause):
    found = models.obstacles(kt.Recipe(**SMALL), None, options)
    assert cause in found["rotary"] if cause else not found


@pytest.mark.slow
def test_callbacks_see_epochs_and_scores_and_a_transform_resumes_exactly(tmp_path):
    epochs, options = [], SMALL | {"epochs": 2, "transforms": [word_dropout], "checkpoint_steps": 1}
    log = keras.callbacks.LambdaCallback(on_epoch_end=lambda *x: epochs.append(x))
    whole = kt.train(PAIRS, tmp_path / "whole", callbacks=[log], **options).model
    assert [(epoch, logs["val_bleu"]) for epoch, logs in epochs] == [(0, 7), (1, 7)]
    assert 0 < epochs[1][1]["loss"] < epochs[0][1]["loss"]

    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 2

    assert kt.train(PAIRS, tmp_path / "parts", callbacks=[Stop()], **options).metadata["step"] == 3
    assert_same_weights(kt.train(PAIRS, tmp_path / "parts", **options).model, whole, atol=0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stepz": 5}, "`stepz` is an option of neither.*Did you mean `steps`"),
        ({"mixed_lengths": True}, "`mixed_lengths` is an option of neither"),
        ({"loss": kt.SmoothedCrossentropy()}, "Override `compute_loss`"),
        ({"pad_id": 3}, "follows from the tokenizer"),
        ({"model_cls": dict}, "must make a `Transformer`"),
        ({"tokenizer": "vocabulary.spm"}, "must be a `Tokenizer`"),
        ({"init": MODEL, "norm_cls": kt.RMSNorm}, "its own classes"),
        ({"callbacks": [print]}, "must be Keras callbacks"),
        ({"callbacks": [keras.callbacks.ReduceLROnPlateau()]}, "would have no effect"),
        ({"transforms": [lambda batch, rng, step: None]} | SMALL, "must return"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(tmp_path, options, cause):
    with pytest.raises(kt.InputError, match=cause):
        kt.train(PAIRS, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_command_names_classes_of_a_file_and_of_the_package(tmp_path, cli):
    code = tmp_path / "my_model.py"
    code.write_text("import keras_transformer as kt\nclass Own(kt.Transformer):\n    pass\n")
    flags = ["--code", code, "--model-cls=Own", "--norm-cls=RMSNorm", "--steps=1", *SMALL_FLAGS]
    assert cli("train", "--output", tmp_path / "run", *flags, "--no-aligned-start")[0] == 0
    model = kt.Translator.load(tmp_path / "run").model
    assert type(model).__name__ == "Own" and isinstance(model.decoder.final_norm, kt.RMSNorm)


def test_help_has_the_everyday_flags_first_and_every_other_in_a_group(cli):
    _, text, _ = cli("train", "--help")
    everyday = text[text.index("Everyday:") : text.index("Data:")]
    assert all(flag in everyday for flag in ("--source", "--output", "--minutes"))
    assert everyday.count("\n  --") <= 10 and text.split("Other options:")[1].count("--") == 1
