"""`Encoder` in a Functional model, which learns whether a generated phrase is about money."""

import keras
import numpy as np

import keras_transformer as kt

keras.utils.set_random_seed(0)
texts = [english for english, _ in kt.demo_pairs(1200)]
labels = np.array([" bought " in text or " cost " in text for text in texts], "float32")
tokenizer = kt.Tokenizer.train(texts[:1000], vocab_size=500)
ids = keras.utils.pad_sequences(tokenizer.encode(texts), padding="post")

inputs = keras.Input((None,), dtype="int32")
x = kt.Encoder(1, d_model=32, num_heads=4, dff=64, input_vocab_size=tokenizer.vocab_size)(inputs)
x = keras.layers.GlobalAveragePooling1D()(x)  # the encoder's mask keeps padding out of the mean
model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(x))

model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy", metrics=["accuracy"])
model.fit(ids[:1000], labels[:1000], batch_size=40, epochs=3, verbose=2)
_, accuracy = model.evaluate(ids[1000:], labels[1000:], batch_size=40, verbose=0)
print(f"Accuracy on unseen phrases: {accuracy:.2f}")
