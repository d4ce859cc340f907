"""A second input, a style vector, and a rule for decoding that bans words; live and exported."""

import sys

import keras
import numpy as np
from keras import ops

import keras_transformer as kt

keras.utils.set_random_seed(0)
NAMES, THINGS = ["anna", "tom", "lena", "omar"], ["tea", "bread", "soup", "water", "rice"]
CASUAL, FORMAL = [1.0, 0.0], [0.0, 1.0]
WORDINGS = [  # the first of each style is the usual one
    *[(CASUAL, "hey {} gimme {}")] * 3,
    (CASUAL, "hey {} pass me {}"),
    *[(FORMAL, "dear {} kindly send {}")] * 3,
    (FORMAL, "dear {} please send {}"),
]
rows = [
    (f"ask {name} for {thing}", style, f"START {wording.format(name, thing)} END")
    for name in NAMES
    for thing in THINGS
    for style, wording in WORDINGS
]
sources, styles, targets = zip(*rows, strict=True)
vectorize = keras.layers.TextVectorization(standardize=None)
vectorize.adapt([*sources, *targets])
words = list(map(str, vectorize.get_vocabulary()))

# The encoder reads a dict. Its output is the sentence's, with the style added at each position.
inputs = {"ids": keras.Input((None,), dtype="int64"), "style": keras.Input((2,))}
sentence = kt.Encoder(1, 32, 4, 64, len(words))(inputs["ids"])
style = keras.layers.Reshape((1, 32))(keras.layers.Dense(32)(inputs["style"]))
encoder = keras.Model(inputs, kt.EncoderLayer(32, 4, 64)(sentence + style, mask=inputs["ids"] > 0))

model = kt.Transformer(1, 32, 4, 64, target_vocab_size=len(words), max_seq_len=16, encoder=encoder)
model.compile(keras.optimizers.Adam(5e-3), kt.SmoothedCrossentropy(0))
source, target = {"ids": vectorize(sources), "style": np.float32(styles)}, vectorize(targets)
model.fit((source, target[:, :-1]), target[:, 1:], batch_size=32, epochs=50, verbose=0)

is_banned = np.isin(words, ["gimme", "kindly"])


def ban_words(ids, logits):
    """`ids` are each hypothesis's tokens so far; `logits` `[hypotheses, vocabulary]` its next."""
    return ops.where(is_banned, -np.inf, logits)


request = {"ids": vectorize(["ask tom for tea"] * 2), "style": np.float32([CASUAL, FORMAL])}
options = {"bos_id": words.index("START"), "eos_id": words.index("END"), "beam_size": 3}
for rule in (None, ban_words):
    for ids in kt.generate(model, request, logits_processor=rule, **options).ids.numpy():
        print(*(words[i] for i in ids if words[i] not in ("", "END")))

if len(sys.argv) > 1:  # a folder for a SavedModel that takes `ids` and `style`, with the ban in it
    kt.export_generator(model, sys.argv[1], logits_processor=ban_words, **options)
