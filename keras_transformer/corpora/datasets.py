"""Corpora by name: `demo`, `multi30k:en-de` and `tfds:NAME`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pooch
import requests

from keras_transformer.corpora.demo import demo_pairs
from keras_transformer.corpora.pairs import Pairs, read_parallel
from keras_transformer.errors import InputError
from keras_transformer.text.cleaning import Pair

# Elliott, Frank, Sima'an and Specia, "Multi30K: Multilingual English-German Image Descriptions".
MULTI30K_URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
)
MULTI30K_SHA256 = {
    "train.cs.gz": "a65adb8b32e3bc664f21ecba7a6e7f6950fd1f405e135f7c312faabdb6255077",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.fr.gz": "622e75069e9f4c577425c4f277116ce66e63a2401c0a2312d90073cb12379a3c",
    "val.cs.gz": "b63226e05c4bd5dd6a42897d74b86a1b9d2c31498252c572b1ea7f7996927fcc",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.fr.gz": "ca3106f1a72390591d25f6c45cb4cd39dec4cd3f123e099748a3ce5256c160e9",
    "test_2016_flickr.cs.gz": "200a4a74cc9560f051924abb9803be008d1908d77f747e9141aeb86dfd2797f1",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.fr.gz": "6d326e188d259fb1d04ac19eae3af956559b3a0b93d7635e56c90987c40c8b90",
}
CONNECT_SECONDS = 5


class Splits(NamedTuple):
    """The parts of a named corpus. One that it lacks is None, or for `train` fails when read."""

    train: Pairs
    validation: Pairs | None
    test: Pairs | None


def load_dataset(name: str) -> Splits:
    """Open the corpus `name`, downloading it if it is not in the cache."""
    kind, _, rest = name.partition(":")
    if name == "demo":
        pairs = demo_pairs(12_500)
        parts = pairs[500:], pairs[:250], pairs[250:500]
        return Splits(*(Pairs("the generated demo corpus", part.__iter__) for part in parts))
    if kind == "multi30k":
        return _multi30k(rest)
    if kind == "tfds" and rest:
        return _tfds(rest)
    raise InputError(f"--dataset is demo, multi30k:en-de or tfds:NAME, not {name}.")


def _multi30k(direction: str) -> Splits:
    languages = direction.split("-")
    if len(languages) != 2 or len(set(languages) & {"en", "de", "fr", "cs"}) != 2:
        raise InputError(
            f"multi30k takes two of en, de, fr and cs, as in multi30k:en-de, not {direction!r}."
        )
    splits = []
    for split in ("train", "val", "test_2016_flickr"):
        source, target = (_download(f"{split}.{language}.gz") for language in languages)
        splits.append(read_parallel(source, target))
    return Splits(*splits)


def _download(name: str) -> str:
    home = os.environ.get("KERAS_TRANSFORMER_CACHE") or Path.home() / ".cache/keras_transformer"
    folder = Path(home) / "multi30k"
    url = f"{os.environ.get('KERAS_TRANSFORMER_MULTI30K_URL', MULTI30K_URL)}/{name}"
    downloader: Any = pooch.HTTPDownloader(progressbar=True, timeout=(CONNECT_SECONDS, 60))
    try:
        return pooch.retrieve(url, MULTI30K_SHA256[name], name, folder, downloader=downloader)
    except requests.RequestException as error:
        cause = "no connection" if error.response is None else f"HTTP {error.response.status_code}"
        raise InputError(
            f"Cannot download {url} ({cause}). Check the network, or put the file in {folder}."
        ) from None
    except ValueError:
        raise InputError(f"{url} has the wrong checksum, so it was not kept. Try again.") from None


def _tfds(name: str) -> Splits:
    builder, languages = _tfds_builder(name)
    if not builder.is_prepared():
        _prepare(builder, name)

    def split(split_name: str) -> Pairs | None:
        def read() -> Iterator[Pair]:
            for batch in builder.as_dataset(split=split_name).batch(1000).as_numpy_iterator():
                for source, target in zip(*(batch[side] for side in languages), strict=True):
                    yield source.decode(errors="replace"), target.decode(errors="replace")

        present = split_name in builder.info.splits
        return Pairs(f"tfds:{name} ({split_name})", read, sides=languages) if present else None

    def no_train_split() -> Iterator[Pair]:
        raise InputError(f"tfds:{name} has no train split, only {', '.join(builder.info.splits)}.")

    train = split("train") or Pairs(f"tfds:{name}", no_train_split)  # it still serves `evaluate`
    return Splits(train, split("validation"), split("test"))


def _tfds_builder(name: str) -> tuple[Any, list[str]]:
    """Find the builder, and the languages in the order asked for: TFDS has only one direction."""
    import tensorflow_datasets as tfds

    if not hasattr(tfds, "core"):  # it prints what its import raised, and goes on
        raise InputError(
            "TensorFlow Datasets failed to load. If the error above is protobuf's, as it is beside "
            "TensorFlow 2.19, run: pip install tensorflow-metadata==1.17.2"
        )
    # Asking Google's bucket hangs when offline.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # noqa: SLF001
    dataset, _, config = name.partition("/")
    try:
        # Not `tfds.builder`, which searches the network for a name that it does not know.
        builder_cls = tfds.core.registered.imported_builder_cls(dataset)
    except tfds.core.DatasetNotFoundError:
        raise InputError(f"TensorFlow Datasets has no data set {dataset}.") from None
    configs = list(builder_cls.builder_configs)
    match = re.fullmatch(r"(.+?)(_to_|-)(.+)", config) or re.fullmatch("(..)()(..)", config)
    reverse = match[3] + match[2] + match[1] if match else None
    if (configs or config) and config not in configs and reverse not in configs:
        raise InputError(f"tfds:{dataset} needs /CONFIG, one of: {', '.join(configs[:20]) or '-'}.")
    stored = config if config in configs else reverse
    builder = builder_cls(config=stored or None, data_dir=os.environ.get("TFDS_DATA_DIR"))
    features = builder.info.features
    if not isinstance(features, tfds.features.Translation) or len(features.languages) != 2:
        raise InputError(f"tfds:{name} is not a translation data set of two languages.")
    if match and {match[1], match[3]} == set(features.languages):
        return builder, [match[1], match[3]]
    languages = list(builder.info.supervised_keys or features.languages)
    return builder, languages if config in configs or not config else languages[::-1]


def _prepare(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download.download_manager import NonMatchingChecksumError

    manual = Path(builder.data_dir_root) / "downloads" / "manual"
    infos = builder.url_infos or {}
    urls = list(infos)
    by_hand = any(info.filename and (manual / info.filename).exists() for info in infos.values())
    # With no network TFDS retries for minutes. An address such as ftp:// is left to it.
    if urls and urls[0].startswith("http") and not by_hand:
        try:
            requests.head(urls[0], timeout=CONNECT_SECONDS)
        except requests.RequestException:
            raise InputError(
                f"Cannot download tfds:{name}: no connection to {urls[0]}. Check the network, or "
                f"put the archive in {manual}."
            ) from None
    config = tfds.download.DownloadConfig(manual_dir=str(manual), try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=config)
    except (
        OSError,
        AssertionError,
        tfds.download.DownloadError,
        NonMatchingChecksumError,
    ) as error:
        raise InputError(f"Cannot prepare tfds:{name}: {error}") from error
