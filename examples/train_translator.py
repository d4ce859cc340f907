"""Train and export a translator with the recipe of `train`. Copy this file, and change it.

python examples/train_translator.py                                 # the generated demo corpus
python examples/train_translator.py --source my.en --target my.de   # your own text
"""

import argparse
import random
import sys
from pathlib import Path

import keras

import keras_transformer as kt


def main(source: str | None, target: str | None, output: Path, epochs: int) -> None:
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise kt.InputError(f"{output} is not an empty folder. Choose another --output.")
    keras.utils.set_random_seed(0)
    if source and target:
        pairs = [pair for pair in kt.read_parallel(source, target) if all(pair)]
    else:
        print("Training on generated English and Chinese phrases.")
        pairs = kt.demo_pairs(8000)
    random.shuffle(pairs)
    held_out = min(1 + len(pairs) // 20, 1000)
    validation, training = pairs[:held_out], pairs[held_out:]

    recipe = kt.recipe_for(training, epochs=epochs)  # numbers that suit this corpus and this run
    corpus = kt.Corpus(training, vocab_size=recipe.vocab_size, batch_tokens=recipe.batch_tokens)
    tokenizer, steps = corpus.tokenizer, epochs * corpus.steps_per_epoch

    model = kt.Transformer(
        num_layers=4,
        num_decoder_layers=2,
        d_model=128,
        num_heads=4,
        dff=384,
        input_vocab_size=tokenizer.vocab_size,
        target_vocab_size=tokenizer.vocab_size,
        dropout_rate=recipe.dropout_rate,
        tie_embeddings=recipe.tie_embeddings,
        norm_first=True,  # unlike the paper's order, it bears a short warm-up
        rotary=True,
        rotary_base=1000,
        attention_cls=kt.MultiHeadAttention,  # your subclass goes here: see docs/subclassing.md
    )
    corpus.initialize(model)  # first weights from word alignments, not at random
    model.compile(
        optimizer=kt.BatchedMuon(
            kt.LinearSchedule(peak=0.006, total_steps=steps),
            matrix_weight_decay=recipe.weight_decay,
            embedding_weight_decay=recipe.embedding_decay,
            quick=True,
        ),
        loss=kt.SmoothedCrossentropy(0.1, sampler=kt.VocabularySampler(corpus.target_counts)),
        metrics=[kt.TokenAccuracy(), kt.Perplexity()],
    )
    rare_words = kt.RareWords(corpus, recipe.rare_words, stop=int(0.9 * steps))
    transforms = []  # your own functions of a batch go here: see docs/training.md
    if recipe.swaps:
        transforms.append(kt.WordSwaps(corpus, recipe.swaps, progress=lambda step: step / steps))
    best = output / "best.weights.h5"  # the weights of the epoch with the best validation accuracy
    model.fit(
        corpus.dataset(rare_words=rare_words, transforms=transforms),
        validation_data=kt.make_dataset(validation, tokenizer),
        epochs=epochs,
        callbacks=[
            kt.Focus(start=int((1 - recipe.focus) * steps)),
            keras.callbacks.ModelCheckpoint(
                best, "val_accuracy", save_best_only=True, save_weights_only=True
            ),
        ],
        shuffle=False,  # the data set shuffles itself
        verbose=1 if sys.stdout.isatty() else 2,
    )
    model.load_weights(best)

    translator = kt.Translator(model, tokenizer, preparation=corpus.preparation)
    sentences, references = zip(*validation, strict=True)
    for sentence, translation in zip(sentences, translator.translate(sentences[:5]), strict=False):
        print(f"{sentence}\n-> {translation}")
    print(f"BLEU {kt.evaluate(translator, sentences, references)['bleu']:.1f} on held-out pairs")
    translator.save(output / "model")
    translator.export(output / "saved_model")
    print(f"Wrote {output / 'model'} and {output / 'saved_model'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train and export a translator in plain Keras.")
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
