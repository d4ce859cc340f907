"""Train and export a translator with the paper's recipe: Adam, its schedule, random first weights.

train_translator.py has the same form, and learns much sooner.

python examples/train_paper_recipe.py                                 # the generated demo corpus
python examples/train_paper_recipe.py --source my.en --target my.de   # your own text
"""

import argparse
import random
import sys
from pathlib import Path

import keras

import keras_transformer as kt

D_MODEL = 128


def main(source: str | None, target: str | None, output: Path, epochs: int) -> None:
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise kt.InputError(f"{output} is not an empty folder. Choose another --output.")
    keras.utils.set_random_seed(0)

    # Text: pairs of sentences, one vocabulary for both languages, and batches of ids.
    if source and target:
        pairs = [pair for pair in kt.read_parallel(source, target) if all(pair)]
    else:
        print("Training on generated English and Chinese phrases.")
        pairs = kt.demo_pairs(8000)
    random.shuffle(pairs)
    held_out = min(1 + len(pairs) // 20, 1000)
    validation, training = pairs[:held_out], pairs[held_out:]
    tokenizer = kt.Tokenizer.train((text for pair in training for text in pair), vocab_size=8000)

    model = kt.Transformer(
        num_layers=2,
        d_model=D_MODEL,
        num_heads=4,
        dff=512,
        input_vocab_size=tokenizer.vocab_size,
        target_vocab_size=tokenizer.vocab_size,
        norm_first=True,  # unlike the paper's order, it bears a short warm-up
        tie_embeddings="all",
        attention_cls=kt.MultiHeadAttention,  # your subclass goes here: see docs/subclassing.md
    )
    model.compile(
        optimizer=keras.optimizers.Adam(
            kt.WarmupSchedule(D_MODEL, warmup_steps=600), beta_2=0.98, epsilon=1e-9
        ),
        loss=kt.SmoothedCrossentropy(label_smoothing=0.1),
        metrics=[kt.TokenAccuracy(), kt.Perplexity()],
    )
    best = output / "best.weights.h5"  # the weights of the epoch with the least validation loss
    model.fit(
        kt.make_dataset(training, tokenizer, batch_tokens=1024),
        validation_data=kt.make_dataset(validation, tokenizer),
        epochs=epochs,
        callbacks=[
            keras.callbacks.ModelCheckpoint(best, save_best_only=True, save_weights_only=True)
        ],
        shuffle=False,  # the data set shuffles itself
        verbose=1 if sys.stdout.isatty() else 2,
    )
    model.load_weights(best)

    translator = kt.Translator(model, tokenizer)
    sentences, references = zip(*validation, strict=True)
    for sentence, translation in zip(sentences, translator.translate(sentences[:5]), strict=False):
        print(f"{sentence}\n-> {translation}")
    print(f"BLEU {kt.evaluate(translator, sentences, references)['bleu']:.1f} on held-out pairs")
    translator.save(output / "model")
    translator.export(output / "saved_model")
    print(f"Wrote {output / 'model'} and {output / 'saved_model'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a translator with the paper's recipe.")
    parser.add_argument("--source", help="source sentences, one a line")
    parser.add_argument("--target", help="their translations")
    parser.add_argument("--output", type=Path, default=Path("translator"))
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    if (arguments.source is None) != (arguments.target is None):
        parser.error("give both --source and --target, or neither")
    try:
        main(**vars(arguments))
    except kt.InputError as error:
        sys.exit(f"Error: {error}")
