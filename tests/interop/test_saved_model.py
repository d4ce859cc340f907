import concurrent.futures
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_text  # noqa: F401
from helpers import MODEL, PHRASES, ROOT, python, snapshot
from tensorflow.core.protobuf import saved_model_pb2

import keras_transformer as kt
from keras_transformer.cli import main
from keras_transformer.generation import planning
from keras_transformer.interop import saved_model
from keras_transformer.text.cleaning import clean


def texts(result):
    return np.char.decode(result["translation"].numpy().astype(bytes), "utf-8").tolist()


def test_an_export_stands_alone(tmp_path):
    live = kt.Translator.load(shutil.copytree(MODEL, tmp_path / "run"))
    assert live.model.decoder.dropout.rate > 0
    live.model.compile("adam", kt.SmoothedCrossentropy())
    live.model.optimizer.build(live.model.trainable_weights)
    live.export(tmp_path / "export")
    shutil.rmtree(tmp_path / "run")
    moved = (tmp_path / "export").rename(tmp_path / "moved")

    output = python(ROOT / "examples" / "call_saved_model.py", moved, *PHRASES, " ")
    assert output.splitlines() == live.translate([*PHRASES, " "]) and "<" not in output
    stored = sum(
        np.prod(shape) for _, shape in tf.train.list_variables(str(moved / "variables/variables"))
    )
    assert stored < 1.01 * live.model.count_params()


def test_a_numbered_export_serves_any_request(translator, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "BATCH_TOKENS", 300)
    (tmp_path / "1").mkdir()
    assert cli("export", MODEL, tmp_path, "--version=2", "--n-best=2", "--max-length=9")[0] == 0
    loaded = tf.saved_model.load(str(tmp_path / "2"))

    def serve(batch):
        return loaded.signatures["serving_default"](text=tf.constant(batch, tf.string))

    messy = [f"\ufeff{phrase.replace(' ', chr(0x2028))}\u3000\r\n" for phrase in PHRASES]
    expected = translator.translate_n_best(PHRASES, 2, max_length=9)
    assert texts(serve(messy)) == [[f"{text}\u3000\r\n" for text, _ in row] for row in expected]
    np.testing.assert_allclose(
        serve(messy)["score"], [[s for _, s in row] for row in expected], atol=1e-4
    )
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda phrase: texts(serve([phrase]))[0], PHRASES)
        assert list(answers) == texts(serve(PHRASES))
    assert texts(serve([])) == [] and texts(serve([""])) == [["", ""]]
    with pytest.raises(
        tf.errors.InvalidArgumentError, match="index 1 has 501 tokens, over the limit"
    ):
        serve(["Fine.", "in " * 500])
    with pytest.raises(tf.errors.InvalidArgumentError, match="bytes, over the limit"):
        serve(["x" * 5_000_000])


def test_ids_only_needs_no_text_operators(translator, tmp_path):
    options = {"sample": True, "seed": 3, "temperature": 1.5}
    translator.export(tmp_path, ids_only=True, **options)
    assert b"Sentencepiece" not in (tmp_path / "saved_model.pb").read_bytes()
    source = keras.utils.pad_sequences(translator.tokenizer.encode(PHRASES), padding="post")
    ids = tf.saved_model.load(str(tmp_path))(source)["ids"].numpy()
    decoded = [clean(text) for text in translator.tokenizer.decode(ids)]
    assert decoded == translator.translate(PHRASES, prepare=False, **options)
    tokens = json.loads((tmp_path / "assets.extra" / "tokens.json").read_text())
    assert tokens["pieces"] == translator.tokenizer.vocabulary


def test_a_failed_export_leaves_nothing(translator, tmp_path, monkeypatch):
    def fail(_, folder, **__):
        (tmp_path / folder / "half").touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(tf.saved_model, "save", fail)
    monkeypatch.setattr(
        saved_model._Served, "find", lambda *_: (tf.ones([1, 1], tf.int32), tf.ones([1]))
    )
    with pytest.raises(OSError, match="No space"):
        translator.export(tmp_path / "export")
    assert not snapshot(tmp_path) and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def with_xla(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xla")
    assert main(["export", str(MODEL), str(folder), "--xla"]) == 0
    return folder


def test_only_an_export_with_xla_needs_it(translator, with_xla, tmp_path):
    def compiled_functions(folder):
        stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
        functions = stored.meta_graphs[0].graph_def.library.function
        return sum(function.attr["_XlaMustCompile"].b for function in functions)

    translator.export(tmp_path, ids_only=True)
    assert compiled_functions(tmp_path) == 0 and compiled_functions(with_xla) > 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::keras_transformer.errors.FailedCheckWarning")
def test_an_export_with_xla_gives_the_live_text_at_any_length(translator, with_xla):
    loaded = tf.saved_model.load(str(with_xla))
    edges = ["in " * (tokens - 2) + "in" for tokens in (16, 17, 32, 33, 64)]
    single = [*PHRASES[:20], *edges, "Tom will read {title}.", "Tom will read. Anna will.", ""]
    for request in [*([text] for text in single), PHRASES, []]:
        assert texts(loaded(tf.constant(request, tf.string))) == translator.translate(request)


@pytest.mark.peers
@pytest.mark.parametrize("ids_only", [False, True])
def test_a_session_replays_the_warm_up_requests_as_serving_does(translator, tmp_path, ids_only):
    logs = pytest.importorskip("tensorflow_serving.apis.prediction_log_pb2")
    translator.export(tmp_path, ids_only=ids_only, jit_compile=ids_only)
    records = tf.data.TFRecordDataset(tmp_path / "assets.extra" / "tf_serving_warmup_requests")
    requests = [logs.PredictionLog.FromString(x.numpy()).predict_log.request for x in records]
    shapes = []
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        stored = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path))
        for request in requests:
            signature = stored.signature_def[request.model_spec.signature_name]
            [(name, value)] = request.inputs.items()
            given = {signature.inputs[name].name: tf.make_ndarray(value)}
            assert session.run(signature.outputs["score"].name, given)[0] < 0  # it was searched
            shapes.append(tf.make_ndarray(value).shape)
    assert [shape[0] for shape in shapes] == [1] * (3 if ids_only else 1) + [2]
    if ids_only:
        assert shapes[0][1] <= 16 < shapes[1][1] <= 32 < shapes[2][1] <= 64
