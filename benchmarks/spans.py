"""How well a term is placed: by a reserved token, by the fallback, and by two other fallbacks.

In each Multi30k validation sentence, one aligned noun becomes a placeholder. Its translation in the
reference is put back afterwards, and the result is scored by chrF.
"""

import argparse
import dataclasses
import random

import sacrebleu
import turns

import keras_transformer as kt

SPAN = "{term}"


def cases(training: list, validation: list) -> list[tuple[str, str, str, str]]:
    """The source, the same with the placeholder, the term's translation, and the reference."""
    aligned = kt.Corpus(validation + training, prepare=False).alignment
    (source, target), found, rng = aligned.words, [], random.Random(0)

    def text(words, start: int, stop: int) -> str:
        return "".join(words.texts[x] for x in words.types[start:stop])

    for row, pair in enumerate(validation):
        own = aligned.blocks[source.rows[aligned.blocks[:, 0]] == row]
        if nouns := [
            b for b in own if b[2] > target.firsts[row] and text(target, *b[2:]).istitle()
        ]:
            start, stop, first, last = rng.choice(nouns)
            before, after = source.firsts[row], source.firsts[row + 1]
            holed = f"{text(source, before, start)} {SPAN}{text(source, stop, after)}".strip()
            found.append((pair[0], holed, text(target, first, last).strip(), pair[1]))
    return found[:400]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    turns.add_corpus_flag(parser)
    arguments = parser.parse_args()
    kt.configure_cpu("decoding")
    splits = (turns.multi30k(arguments.multi30k, split) for split in ("train", "val"))
    plain, holed, terms, references = zip(*cases(*splits), strict=True)
    for folder in arguments.models:
        translator = kt.Translator.load(folder)
        results = {"The plain sentence": translator.translate(plain)}
        if translator.preparation.reserved_tokens:
            results["A reserved token"] = translator.translate(holed)
        translator.preparation = dataclasses.replace(translator.preparation, reserved_tokens=False)
        fallback = results["The fallback"] = translator.translate(holed)
        halves = zip(*(text.split(SPAN) for text in holed), strict=True)
        before, after = (translator.translate([x.strip() for x in half]) for half in halves)
        results["Each side by itself"] = [
            f"{a.rstrip('.')} {SPAN} {b}" for a, b in zip(before, after, strict=True)
        ]
        letters = translator.translate([text.replace(SPAN, "X") for text in holed])
        results["A letter in its place, else the fallback"] = [
            text.replace("X", SPAN) if text.count("X") == 1 else other
            for text, other in zip(letters, fallback, strict=True)
        ]
        print(f"\n{folder}\n\n| Method | chrF |\n|---|---|")
        for name, texts in results.items():
            filled = [text.replace(SPAN, term) for text, term in zip(texts, terms, strict=True)]
            print(f"| {name} | {sacrebleu.corpus_chrf(filled, [references]).score:.1f} |")


if __name__ == "__main__":
    main()
