"""What preparing and checking text keeps and costs: live, in a SavedModel and with CTranslate2.

python benchmarks/text.py run val.en val.de
"""

import argparse
import random
import re
import statistics
import tempfile
import time
from collections.abc import Callable

import sacrebleu
import turns

import keras_transformer as kt

TOKENS = [
    *r"config.yaml max_seq_len @anna_k #summerfun C:\scans\001.png ~/docs x86 v1.2.3".split(),
    *"[X0X] %#@days@ $(PRODUCT_NAME) :count %<count>d %1% %10 {0:N2} {amount,number}".split(),
    *"• … → ± ½ ™ ______ Москва ひらがな".split(),
]
Rate = Callable[[list[str]], list[tuple[str, float]]]


def with_a_token(text: str, rng: random.Random) -> tuple[str, str]:
    """`text` with a number or one of `TOKENS` before one of its words, and that token."""
    small, large = rng.randint(2, 99), rng.randint(100, 9999)
    numbers = [small, large, f"{small}.5", f"${large}", f"€{small}", f"{small}%", f"-{small}"]
    token, words = str(rng.choice(rng.choice([numbers, TOKENS]))), text.split()
    words.insert(rng.randrange(len(words)), token)
    return " ".join(words), token


def count(token: str, text: str) -> int:
    return len(re.findall(rf"(?<!\d){re.escape(token)}(?!\d)", text))


def engine(translator: kt.Translator, name: str, prepare: bool) -> Rate:
    """A function that gives each text's translation and confidence."""
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        if name != "live":
            translator.export(folder, name, prepare=prepare)
        if name == "ctranslate2":
            translator = kt.Translator.load(folder)
        served = tf.saved_model.load(folder) if name == "savedmodel" else None

    def rate(texts: list[str]) -> list[tuple[str, float]]:
        if served is None:
            return translator.translate_with_confidence(texts, prepare=prepare, on_failure=len)
        found = {key: x.numpy() for key, x in served(texts).items()}
        return list(zip(map(bytes.decode, found["translation"]), found["confidence"], strict=True))

    return rate


def chrf(results: list[tuple[str, float]], references: list[str]) -> str:
    return f"{sacrebleu.corpus_chrf([text for text, _ in results], [references]).score:.2f}"


def quality(rate: Rate, raw: Rate, sources: list[str], targets: list[str]) -> list[str]:
    rng, plain = random.Random(0), rate(sources)
    texts, tokens = zip(*(with_a_token(source, rng) for source in sources), strict=True)
    rows = list(zip(texts, tokens, rate(list(texts)), strict=True))
    named = sum(confidence == 0 for *_, (_, confidence) in rows)
    wrong = sum(count(x, found) != count(x, text) for text, x, (found, sure) in rows if sure)
    whole = [i for i, source in enumerate(sources) if re.search(r'[.!?]"?$', source)]
    whole = whole[: len(whole) // 3 * 3]
    lines, alone, references = (
        turns.joined([column[i] for i in whole], 3)
        for column in (sources, [text for text, _ in plain], targets)
    )
    return [
        f"{chrf(plain, targets)}, {chrf(raw(sources), targets)}",
        f"{chrf(rate(lines), references)}, {chrf([(x, 1) for x in alone], references)}",
        f"{wrong}, {named / len(rows):.1%}",
    ]


def slowdown(rate: Rate, raw: Rate, batches: list[list[str]], rounds: int) -> str:
    """The median ratio of the two times, taken in turns."""

    def seconds(function: Rate) -> float:
        start = time.perf_counter()
        for batch in batches:
            function(batch)
        return time.perf_counter() - start

    ratios = [seconds(rate) / seconds(raw) for _ in range(rounds + 1)][1:]
    return f"{statistics.median(ratios):.2f}" if ratios else "-"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--engines", nargs="+", default=["live", "savedmodel", "ctranslate2"])
    parser.add_argument("--rounds", type=int, default=5, help="of timing; 0 is none")
    arguments = parser.parse_args()
    kt.configure_cpu("decoding")
    translator = kt.Translator.load(arguments.model)
    pairs = list(kt.read_parallel(arguments.source, arguments.target))
    lengths = map(len, translator.tokenizer.encode([source for source, _ in pairs]))
    pairs = [
        pair for pair, n in zip(pairs, lengths, strict=True) if n < translator.max_seq_len // 2
    ]
    sources, targets = map(list, zip(*pairs[:1000], strict=True))
    titles = ["Engine", "chrF: default, unprepared", "Three to a line, alone"]
    titles += ["Inserted: wrong, named", "Time against unprepared: batch, one"]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for name in arguments.engines:
        rate, raw = (engine(translator, name, prepare) for prepare in (True, False))
        batches = [sources], [[source] for source in sources[:100]]
        times = ", ".join(slowdown(rate, raw, some, arguments.rounds) for some in batches)
        print(
            "|", " | ".join([name, *quality(rate, raw, sources, targets), times]), "|", flush=True
        )


if __name__ == "__main__":
    main()
