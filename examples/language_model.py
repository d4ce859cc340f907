"""A decoder-only language model of generated English phrases, continued from a prompt."""

import keras

import keras_transformer as kt

keras.utils.set_random_seed(0)
texts = [english for english, _ in kt.demo_pairs(3200)]
tokenizer = kt.Tokenizer.train(texts, vocab_size=700)
rows = [[tokenizer.bos_id, *row] for row in tokenizer.encode(texts)]
ids = keras.utils.pad_sequences(rows, padding="post")

model = kt.LanguageModel(1, 64, 4, 128, tokenizer.vocab_size, max_seq_len=64, norm_first=True)
model.compile(keras.optimizers.Adam(5e-3), kt.SmoothedCrossentropy(0), metrics=[kt.Perplexity()])
model.fit(ids[:, :-1], ids[:, 1:], batch_size=32, epochs=3, verbose=2)

prompts = ["Anna will", "Tom bought five"]
prompt_ids = [row[:-1] for row in tokenizer.encode(prompts)]  # without the end token
continuations, _ = kt.generate(
    model,
    keras.utils.pad_sequences(prompt_ids, padding="post"),
    bos_id=tokenizer.bos_id,
    eos_id=tokenizer.eos_id,
    sample=True,
    top_p=0.9,
    seed=1,
)
for prompt, continuation in zip(prompt_ids, continuations.numpy().tolist(), strict=True):
    print(tokenizer.decode([prompt + continuation])[0])
