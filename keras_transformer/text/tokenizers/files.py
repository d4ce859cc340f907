"""Opening the tokenizer of a model folder or of an export. It needs no TensorFlow."""

import json
from pathlib import Path

from keras_transformer.files import PathLike
from keras_transformer.text.tokenizers.marian import MarianTokenizer
from keras_transformer.text.tokenizers.t5 import T5Tokenizer
from keras_transformer.text.tokenizers.tokenizer import Tokenizer

_KINDS = {cls.kind: cls for cls in (Tokenizer, MarianTokenizer, T5Tokenizer)}


def load_tokenizer(folder: PathLike, kind: str | None = None) -> Tokenizer:
    """That of a model folder, whose manifest names its `kind`, or else of a CTranslate2 export."""
    if kind is not None:
        return _KINDS[kind].load(folder)
    names = ("export.json", "shared_vocabulary.json", "source.spm", "target.spm")
    record, pieces, source, target = ((Path(folder) / name).read_bytes() for name in names)
    export, vocabulary = json.loads(record), json.loads(pieces)
    # Format 1 does not say. Our own vocabularies start with padding, and Marian's end with it.
    kind = export.get("tokenizer", "sentencepiece" if vocabulary[0] == "<pad>" else "marian")
    prefix = export.get("source_prefix", "")
    if kind == "marian":
        return MarianTokenizer(source, target, {x: i for i, x in enumerate(vocabulary)}, prefix)
    return T5Tokenizer(source, len(vocabulary), prefix) if kind == "t5" else Tokenizer(source)
