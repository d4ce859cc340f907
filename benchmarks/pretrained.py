"""t5-small beside Hugging Face's `generate`, and distilgpt2's first token after a long prompt.

It downloads both models, and needs the extras `pretrained` and `peers`.
"""

import argparse
import functools
import json
import sys
from pathlib import Path

import numpy as np
import turns

T5, PREFIX = "google-t5/t5-small", "translate English to German:"
PROMPT = np.arange(1000, 1500, dtype="int32")[None]


def ours() -> turns.Translate:
    import keras_transformer as kt

    return kt.Translator.from_pretrained(T5, source_prefix=PREFIX).translate


def hugging_face() -> turns.Translate:
    import transformers

    model = transformers.T5ForConditionalGeneration.from_pretrained(T5).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)

    def translate(texts: list[str], beam: int) -> list[str]:
        texts, found = sorted((f"{PREFIX} {text}" for text in texts), key=len), []
        size = 64 if beam == 1 else 32
        for start in range(0, len(texts), size):
            batch = tokenizer(texts[start : start + size], padding=True, return_tensors="pt")
            ids = model.generate(**batch, num_beams=beam, early_stopping=beam > 1, max_length=100)
            found += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return found

    return translate


def prompt_job(whole_pass: bool) -> turns.Jobs:
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    import gpt2
    import tensorflow as tf

    import keras_transformer as kt

    model, _ = gpt2.load()
    forward = tf.function(model)

    def first_token() -> int:
        return len(kt.generate(model, PROMPT, max_length=1).ids.numpy())

    return {"prompt": (lambda: len(forward(PROMPT).numpy())) if whole_pass else first_token}


def work(system: str, texts: list[str]) -> None:
    if system in ("first_token", "forward"):
        return turns.serve(prompt_job(system == "forward"))
    translate = ours() if system == "ours" else hugging_face()

    def job(texts: list[str], beam: int) -> int:
        return len(translate(texts, beam))

    half = texts[: len(texts) // 2]
    turns.serve(
        {"greedy": functools.partial(job, texts, 1), "beam": functools.partial(job, half, 4)}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    turns.add_corpus_flag(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments, _ = parser.parse_known_args()
    if arguments.worker:
        return work(arguments.worker[0], json.loads(arguments.worker[1]))
    turns.describe_machine()
    texts = json.dumps([source for source, _ in turns.multi30k(arguments.multi30k, "val")[:256]])
    start = functools.partial(turns.Worker, sys.executable, __file__, "--worker")

    workers = {
        "keras_transformer, from plain Python": start("ours", texts),
        "Hugging Face, on PyTorch": start("hugging_face", texts, **turns.KEEP_MEMORY),
    }
    turns.compare("t5-small, greedy: sentences a second", "greedy", workers, arguments.rounds)
    turns.compare("t5-small, beam 4: sentences a second", "beam", workers, arguments.rounds)
    for worker in workers.values():
        worker.close()

    workers = {"The first token": start("first_token", "[]"), "One pass": start("forward", "[]")}
    title = "distilgpt2, a prompt of 500 tokens: milliseconds"
    turns.compare(title, "prompt", workers, arguments.rounds, as_time=True)
    for worker in workers.values():
        worker.close()


if __name__ == "__main__":
    main()
