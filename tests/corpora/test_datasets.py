"""Named corpora, from a loopback server and from a home-made archive."""

import functools
import gzip
import hashlib
import http.server
import io
import socket
import tarfile
import threading
from unittest import mock

import pytest
import tensorflow_datasets as tfds

import keras_transformer as kt
from keras_transformer.corpora import datasets


@pytest.fixture
def closed_port():
    """A loopback address of our own that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    folder = tmp_path / "upstream"
    folder.mkdir()
    for name in datasets.MULTI30K_SHA256:
        (folder / name).write_bytes(content := gzip.compress(f"{name}\n".encode()))
        monkeypatch.setitem(datasets.MULTI30K_SHA256, name, hashlib.sha256(content).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(
            "KERAS_TRANSFORMER_MULTI30K_URL", f"http://127.0.0.1:{server.server_port}"
        )
        monkeypatch.setenv("KERAS_TRANSFORMER_CACHE", str(tmp_path / "cache"))
        yield folder
        server.shutdown()


def test_multi30k_is_downloaded_checked_and_cached(upstream, closed_port, monkeypatch, tmp_path):
    assert list(datasets.load_dataset("multi30k:fr-en").validation) == [("val.fr.gz", "val.en.gz")]
    (upstream / "train.de.gz").write_bytes(b"tampered")
    with pytest.raises(kt.InputError, match="wrong checksum"):
        datasets.load_dataset("multi30k:en-de")
    assert len(list((tmp_path / "cache" / "multi30k").iterdir())) == 6

    monkeypatch.setenv("KERAS_TRANSFORMER_MULTI30K_URL", closed_port)
    assert list(datasets.load_dataset("multi30k:en-fr").train) == [("train.en.gz", "train.fr.gz")]
    with pytest.raises(kt.InputError, match="no connection"):
        datasets.load_dataset("multi30k:en-cs")


def test_a_real_tfds_builder_in_both_directions(tmp_path, monkeypatch, closed_port):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    name = "ted_hrlr_translate/pt_to_en"
    builder, _ = datasets._tfds_builder(name)
    [url] = builder.url_infos
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for split in ("train", "dev", "test"):
            for language, text in (("pt", f"olá {split}\n"), ("en", f"hello {split}\n")):
                member = tarfile.TarInfo(f"datasets/pt_to_en/{language}.{split}")
                member.size = len(text.encode())
                tar.addfile(member, io.BytesIO(text.encode()))
    content = archive.getvalue()
    info = tfds.download.checksums.UrlInfo(
        len(content), hashlib.sha256(content).hexdigest(), "a.tar.gz"
    )

    monkeypatch.setattr(type(builder), "url_infos", {f"{closed_port}/a.tar.gz": info})
    with pytest.raises(kt.InputError, match="no connection"):
        datasets.load_dataset(f"tfds:{name}")

    monkeypatch.setattr(type(builder), "url_infos", {url: info})
    (tmp_path / "downloads" / "manual").mkdir(parents=True)
    (tmp_path / "downloads" / "manual" / "a.tar.gz").write_bytes(content)
    assert list(datasets.load_dataset(f"tfds:{name}").train) == [("olá train", "hello train")]
    reverse = datasets.load_dataset("tfds:ted_hrlr_translate/en_to_pt")
    assert list(reverse.validation) == [("hello dev", "olá dev")]
    assert reverse.train.sides == ["en", "pt"]
    splits = datasets._tfds_builder(name)[0].info.splits
    no_train = {key: value for key, value in splits.items() if key != "train"}
    with monkeypatch.context() as patch:
        patch.setattr(tfds.core.DatasetInfo, "splits", property(lambda _: no_train))
        only_for_tests = datasets.load_dataset(f"tfds:{name}")
    assert list(only_for_tests.test) == [("olá test", "hello test")]
    with pytest.raises(kt.InputError, match="has no train split"):
        list(only_for_tests.train)
    assert datasets._tfds_builder("wmt14_translate/en-de")[1] == ["en", "de"]
    assert datasets._tfds_builder("para_crawl/deen")[1] == ["de", "en"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("wmt", "demo, multi30k"),
        ("multi30k:en-en", "two of"),
        ("tfds:no_such_set", "no data set"),
        ("tfds:mnist", "not a translation"),
        ("tfds:wmt14_translate/xx-en", "de-en"),
    ],
)
def test_wrong_names(name, cause):
    with pytest.raises(kt.InputError, match=cause):
        datasets.load_dataset(name)


def test_a_tfds_that_failed_to_load_is_named(monkeypatch):
    monkeypatch.delattr(tfds, "core")
    with pytest.raises(kt.InputError, match="tensorflow-metadata"):
        datasets.load_dataset("tfds:wmt14_translate/en-de")


def test_an_ftp_address_is_left_to_tfds(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.requests, "head", pytest.fail)
    infos = {"ftp://example.invalid/a.zip": mock.Mock(filename="a.zip")}
    builder = mock.Mock(data_dir_root=tmp_path, url_infos=infos)
    datasets._prepare(builder, "wmt17_translate/de-en")
    builder.download_and_prepare.assert_called_once()


def test_the_demo_splits_share_no_phrase():
    train, validation, test = ({source for source, _ in s} for s in datasets.load_dataset("demo"))
    assert len(train | validation | test) == len(train) + len(validation) + len(test)
