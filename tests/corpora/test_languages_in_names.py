"""The languages that the names of two parallel files give."""

import pytest

from keras_transformer.corpora.pairs import read_parallel


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        ("train.en train.de", "en de"),
        ("data/europarl-v7.de-en.de other/europarl-v7.de-en.en", "de en"),
        ("train.EN.txt.gz train.DE.txt.gz", "en de"),
        ("train.en.gz train.de", "en de"),
        ("train_en.txt train_de.txt", "en de"),
        ("my_en.txt my_de.txt", "en de"),
        ("en.txt de.txt", "en de"),
        ("en/train.txt de/train.txt", "en de"),
        ("train.en train.nso", "en nso"),
        ("train.en train.tl", "en tl"),
        ("dev.eng_Latn dev.deu_Latn", "en de"),
        ("train.en train.pt_BR", "en pt"),
        ("train.zh_Hans train.zh_Hant", "zh-Hans zh-Hant"),
        ("train.src train.tgt", ""),
        ("train.src train.mt", ""),
        ("train.in train.out", ""),
        ("train.en train.txt", ""),
        ("source.txt target.txt", ""),
        ("noisy.en clean.en", ""),
        ("bad.txt fix.txt", ""),
        ("a.txt b.txt", ""),
        ("train.en train.en", ""),
    ],
)
def test_parallel_files_are_named_after_their_languages(names, codes):
    assert read_parallel(*names.split()).sides == codes.split()
