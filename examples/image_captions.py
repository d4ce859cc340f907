"""A convolutional network as the encoder: it learns to describe generated pictures of squares."""

import sys

import keras
import numpy as np

import keras_transformer as kt

keras.utils.set_random_seed(0)
COLOURS, PLACES = ["red", "green", "blue"], ["top left", "top right", "bottom left", "bottom right"]
pictures, captions = np.random.uniform(0, 0.3, (1500, 16, 16, 3)).astype("float32"), []
for picture in pictures:
    colour, place = np.random.randint(3), np.random.randint(4)
    top, left = 8 * np.array(divmod(place, 2)) + np.random.randint(4, size=2)
    picture[top : top + 4, left : left + 4, colour] = 1
    captions.append(f"a {COLOURS[colour]} square at the {PLACES[place]}")
tokenizer = kt.Tokenizer.train(captions, vocab_size=400)
rows = [[tokenizer.bos_id, *row] for row in tokenizer.encode(captions)]
ids = keras.utils.pad_sequences(rows, padding="post")

encoder = keras.Sequential(
    [
        keras.layers.Conv2D(16, 4, strides=2, padding="same", activation="relu"),
        keras.layers.Conv2D(32, 4, strides=4, activation="relu"),  # a grid of 2 x 2
        keras.layers.Reshape((4, 32)),  # as a sequence of four cells
        kt.PositionalEmbedding(None, 32, pad_id=None),  # each knows where it is; none is padding
    ]
)
model = kt.Transformer(1, 32, 4, 64, None, tokenizer.vocab_size, max_seq_len=16, encoder=encoder)
model.compile(keras.optimizers.Adam(5e-3), kt.SmoothedCrossentropy(0), metrics=[kt.TokenAccuracy()])
model.fit((pictures[20:], ids[20:, :-1]), ids[20:, 1:], batch_size=16, epochs=6, verbose=2)

found, _ = kt.generate(model, pictures[:20], tokenizer.bos_id, tokenizer.eos_id, beam_size=2)
written = tokenizer.decode(found.numpy())
print(f"{written[0]}\nRight: {sum(a == b for a, b in zip(written, captions, strict=False))} of 20")
if len(sys.argv) > 1:  # a folder for a SavedModel from pictures to ids
    kt.export_generator(model, sys.argv[1], tokenizer.bos_id, tokenizer.eos_id, beam_size=2)
