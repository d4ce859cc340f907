"""A layer is saved as its constructor's arguments, with what is frozen, and exported by Keras."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import FIXTURES, random_batch, randomize, small_model
from stored_classes import Gated

import keras_transformer as kt
from keras_transformer.serialization.paths import parts_by_path

X, Y = random_batch()


class GeluByDefault(kt.DecoderLayer):
    def __init__(self, *args, activation="gelu", **kwargs):
        super().__init__(*args, activation=activation, **kwargs)


class AlwaysNormFirst(kt.DecoderLayer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, norm_first=True, **kwargs)


class GeluEncoderLayer(kt.EncoderLayer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **{"activation": "gelu", **kwargs})


@keras.saving.register_keras_serializable("tests")
class Scaled(kt.Transformer):
    def __init__(self, *args, scale=1.0, helper=None, **kwargs):
        super().__init__(*args, norm_first=True, **kwargs)
        self.scale = scale

    def project(self, x):
        return self.scale * super().project(x)


@keras.saving.register_keras_serializable("tests")
class OwnConfig(kt.Transformer):
    def __init__(self, width, **kwargs):
        super().__init__(1, width, 2, 24, 12, 12, **kwargs)

    def get_config(self):
        config = super().get_config()
        for name in ("num_layers", "num_heads", "dff", "input_vocab_size", "target_vocab_size"):
            del config[name]
        return {"width": config.pop("d_model")} | config


class Sloped(kt.MultiHeadAttention):
    def __init__(self, *args, slopes=(0, 0), **kwargs):
        super().__init__(*args, **kwargs)
        self.slopes = np.reshape(slopes[0] * slopes[1], (-1, 1, 1)).astype("float32")

    def score_bias(self, q, k):
        return self.slopes * keras.ops.cast(self.key_positions(k), "float32")


def with_a_layer_of_its_own(base):
    @keras.saving.register_keras_serializable("tests", f"Own{base.__name__}")
    class Own(base):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.extra = keras.layers.Dense(16)

        def project(self, x):
            return super().project(self.extra(x))

    return Own


def reopened(model, folder, **options):
    model.save(folder / "model.keras")
    return keras.models.load_model(folder / "model.keras", **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_model(decoder_layer_cls=GeluByDefault),
        lambda: small_model(decoder_layer_cls=GeluByDefault, activation="relu"),
        lambda: small_model(decoder_layer_cls=AlwaysNormFirst),
        lambda: small_model(encoder_layer_cls=GeluEncoderLayer),
        lambda: small_model(activation=keras.activations.silu, norm_epsilon=np.float32(0.5)),
        lambda: Scaled(1, 16, 2, 24, 12, 12, scale=3.0, helper=keras.initializers.Ones()),
        lambda: small_model(
            attention_cls=kt.RelativeAttention,
            attention_options={"max_distance": np.int64(3), "num_buckets": 4},
        ),
        lambda: small_model(
            attention_cls=Sloped, attention_options={"slopes": [np.float32([1, 3]), np.float64(2)]}
        ),
        lambda: OwnConfig(16, activation="gelu"),
    ],
)
def test_a_subclass_keeps_its_own_arguments(make, tmp_path):
    model = make()
    model(X)
    once = reopened(randomize(model), tmp_path)
    np.testing.assert_allclose(reopened(once, tmp_path)(X), model(X), atol=1e-6)


@pytest.mark.parametrize(
    ("cls", "given"), [(GeluByDefault, {"activation": "relu"}), (AlwaysNormFirst, {})]
)
def test_format_1_saved_every_option_beside_a_decoder_subclass(cls, given, tmp_path):
    model = small_model(decoder_layer_cls=cls, **given)
    model.save(tmp_path / "new.keras")
    with (
        zipfile.ZipFile(tmp_path / "new.keras") as new,
        zipfile.ZipFile(tmp_path / "old.keras", "w") as old,
    ):
        saved = json.loads(new.read("config.json"))
        saved["config"] = small_model().get_config() | saved["config"]
        assert (saved["config"]["activation"], saved["config"]["norm_first"]) == ("relu", False)
        for name in new.namelist():
            old.writestr(name, json.dumps(saved) if name == "config.json" else new.read(name))
    loaded = keras.models.load_model(tmp_path / "old.keras")
    np.testing.assert_allclose(loaded(X), model(X), atol=1e-6)


@pytest.mark.parametrize("value", [object(), lambda x: x, {1: 2}, {3}])
def test_an_argument_that_cannot_be_saved_is_refused_before_the_file_is_touched(value, tmp_path):
    (path := tmp_path / "model.keras").write_text("an earlier model")
    for model, name in [
        (Scaled(1, 16, 2, 24, 12, 12, helper=value), "helper"),
        (small_model(attention_cls=Sloped, attention_options={"slopes": (1, 1, value)}), "options"),
    ]:
        with pytest.raises(ValueError, match=f"cannot be saved.*{name}`"):
            model.save(path)
    assert path.read_text() == "an earlier model"


@pytest.mark.parametrize(
    "make",
    [
        lambda: kt.PositionalEmbedding(None, 8),
        lambda: kt.Encoder(1, 8, 2, 8, None, pad_id=None),
        lambda: kt.Transformer(1, 8, 2, 8, None, 12),
    ],
)
def test_to_a_model_of_format_2_trailing_zeros_stay_padding(make):
    new = make()
    config = {name: value for name, value in new.get_config().items() if name != "trailing_zeros"}
    old = type(new).from_config(type(new).from_config(config).get_config())
    encoder = getattr(old, "encoder", old)
    assert encoder(np.float32([[[1], [0]]]))._keras_mask.numpy().tolist() == [[True, False]]
    assert type(new).from_config(new.get_config()).get_config()["trailing_zeros"] is None


@pytest.mark.parametrize(("base", "x"), [(kt.Transformer, X), (kt.LanguageModel, X[1])])
def test_a_models_own_sublayer_keeps_its_weights(base, x, tmp_path):
    model = with_a_layer_of_its_own(base)(1, 16, 2, 24, *[12] * (1 + (base is kt.Transformer)))
    model(x)
    loaded = reopened(randomize(model), tmp_path)
    assert len(loaded.weights) == len(model.weights)
    np.testing.assert_allclose(loaded(x), model(x), atol=1e-6)


@pytest.mark.skipif(keras.__version__ < "3.16", reason="Keras 3.16 wrote it")
def test_a_file_of_format_3_keeps_the_dtypes_of_its_sources_and_reads_zeros():
    model = keras.models.load_model(FIXTURES / "v3" / "two_sources.keras")
    specs = model.source_spec()
    assert {name: x.dtype for name, x in specs.items()} == {"ids": "int32", "frames": "float32"}
    source = {"ids": np.int32([[5, 7, 0]]), "frames": np.float32([[[1, 2], [0, 0]]])}
    expected = [1.3207, -0.7882, 0.2845, -0.6728, -1.6349, 0.9975]
    np.testing.assert_allclose(model((source, np.int32([[2]])))[0, 0], expected, atol=1e-4)


def test_the_config_of_a_plain_model_has_every_option():
    config = kt.Transformer(1, 16, 2, 24, 12, 12).get_config()
    assert (config["max_seq_len"], config["pad_id"], config["norm_first"]) == (1024, 0, False)
    assert config["num_decoder_layers"] == 1
    assert kt.Encoder(1, 16, 2, 24, 12).get_config()["activation"] == "relu"


def test_what_is_frozen_stays_frozen(tmp_path):
    def trained(model):
        weights = set(map(id, model.trainable_weights))
        return sorted(path for path, part in parts_by_path(model).items() if id(part) in weights)

    model = small_model()
    model.encoder.trainable = False
    model.encoder.layers[0].feed_forward.trainable = True
    model.decoder.layers[0].self_attention.wq.bias.trainable = False
    model.compile("adam", kt.SmoothedCrossentropy(), run_eagerly=True)
    model.fit(X, Y, verbose=0)
    loaded = reopened(model, tmp_path)
    assert not loaded.encoder.trainable and int(loaded.optimizer.iterations) == 1
    assert trained(loaded) == trained(model) and len(trained(model)) < len(model.weights) - 10

    ids = keras.Input((None,), dtype="int32")
    encoder = kt.Encoder(1, 8, 2, 8, 12)
    outer = keras.Model(ids, keras.layers.Dense(1)(encoder(ids)))
    encoder.trainable = False
    assert len(reopened(outer, tmp_path).trainable_weights) == 2


def test_a_shared_embedding_stays_frozen_with_the_decoder(tmp_path):
    model = small_model(tie_embeddings="all")
    model.decoder.trainable = False
    loaded = reopened(model, tmp_path)
    assert loaded.encoder.trainable and not loaded.encoder.embedding.embeddings.trainable


def test_a_translator_is_saved_with_its_adapters_merged(translator, tmp_path):
    model = small_model(translator.tokenizer.vocab_size)
    wv = model.decoder.layers[0].cross_attention.wv
    wv.enable_lora(2)
    wv.lora_kernel_b.assign(np.ones(wv.lora_kernel_b.shape))
    model.compile("sgd", kt.SmoothedCrossentropy())
    kt.Translator(model, translator.tokenizer).save(tmp_path)
    loaded = kt.Translator.load(tmp_path).model
    np.testing.assert_allclose(loaded(X), model(X), atol=1e-4)
    assert len(loaded.trainable_weights) == len(loaded.weights) == len(model.weights) - 2


def test_a_path_does_not_depend_on_the_names_that_keras_makes_up():
    first, second = (parts_by_path(small_model(decoder_layer_cls=Gated)) for _ in range(2))
    assert list(first) == list(second)
    assert first["decoder/layers/0/gate"].name != second["decoder/layers/0/gate"].name
    assert first["encoder/layers/0/self_attention/wq/kernel"].shape == (16, 16)


@pytest.mark.parametrize("kind", ["ids", "vectors", "language model"])
@pytest.mark.slow
def test_keras_export_and_summary_after_fit(kind, tmp_path):
    if kind == "language model":
        model, x = kt.LanguageModel(1, 16, 2, 24, 12), X[1]
    elif kind == "ids":
        model, x = kt.Transformer(1, 16, 2, 24, 12, 12), X
    else:
        model, x = kt.Transformer(1, 16, 2, 24, None, 12), (np.eye(12, dtype="f")[X[0]], X[1])
    model.compile("sgd", kt.SmoothedCrossentropy())
    model.fit(x, Y, verbose=0)
    model.export(str(tmp_path), verbose=False)
    shorter = keras.tree.map_structure(lambda array: array[:2, :3], x)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(shorter), model(shorter), atol=1e-5)

    lines = []
    model.summary(line_length=120, print_fn=lambda text, **_: lines.append(text))
    text = "\n".join(lines)
    assert "?" not in text and "(None, None, 16)" in text and "(None, None, 12)" in text
