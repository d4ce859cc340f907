"""Start-up, a server's throughput, and memory over many requests, each as a ratio in one run.

It needs the extras `serve` and `ctranslate2`.
"""

import argparse
import asyncio
import concurrent.futures
import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
import turns

COMMAND = [sys.executable, "-m", "keras_transformer"]
FIXTURE = Path(__file__).parent.parent / "tests" / "fixtures" / "v1" / "run"


def cold(command, text=""):
    """The median seconds of three fresh processes, and their peak memory in MB."""
    seconds, peaks = [], []
    for _ in range(3):
        start = time.perf_counter()
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = subprocess.Popen(command, stdin=subprocess.PIPE, **quiet)
        with process.stdin:
            process.stdin.write(text.encode())
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, command
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024))
    return statistics.median(seconds), max(peaks)


@contextlib.contextmanager
def server(model):
    command = [*COMMAND, "serve", model, "--port=0", "--source-language=en", "--target-language=de"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(x for x in process.stderr if x.startswith("Listening")).split()[-1]
            yield url, psutil.Process(process.pid)
        finally:
            process.terminate()


def rate(url, bodies, clients):
    """Requests a second. Each client sends its next one when it has the answer to its last."""
    stream = iter(bodies)

    async def client():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            for body in stream:
                fields = body | {"source": "en", "target": "de"}
                async with session.post(f"{url}/translate", json=fields) as answer:
                    await answer.read()

    async def everyone():
        await asyncio.gather(*(client() for _ in range(clients)))

    start = time.perf_counter()
    asyncio.run(everyone())
    return len(bodies) / (time.perf_counter() - start)


def throughput(name, url, sentences):
    bodies = [{"q": text} for text in sentences]
    rate(url, bodies[:32], 16)
    one, many = rate(url, bodies, 1), rate(url, bodies * 3, 16)
    print(f"{name}: {many:.0f} sentences/s for 16 clients, {one:.0f} for one: {many / one:.2f}")


def growth(name, process, work, count):
    """`work` takes a range of request numbers."""
    sizes = []
    for numbers in (range(count // 10), range(count // 10, count)):
        work(numbers)
        sizes.append(process.memory_info().rss / 1e6)
    early, late = sizes
    print(f"{name}: {late:.0f} MB after {count}, {early:.0f} after a tenth: {late / early:.3f}")


def varied_request(number, words):
    rng = random.Random(number)
    text = " ".join(rng.sample(words, rng.randint(1, 2)))
    body = {
        "q": [text] if number % 3 else text,
        "alternatives": rng.choice([0] * 12 + [1, 2, 3, 7]),
    }
    return body | ({"q": f"<p>{text}</p>", "format": "html"} if number % 5 == 0 else {})


def library_growth(model, words, count):
    """The server takes no decoding numbers, so these vary in calls of `translate`."""
    import keras_transformer as kt

    translator = kt.Translator.load(model)

    def call(i):
        options = {"sample": True, "temperature": 0.5 + i / 1e5} if i % 2 else {}
        options |= {"max_length": 2 + i % 3 if i % 50 else 30 + i, "length_penalty": 1 + i / 1e5}
        translator.translate([words[i % len(words)]], 1, **options)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:

        def work(numbers):
            for start in numbers[::100]:
                list(pool.map(call, range(start, min(start + 100, numbers.stop))))

        growth("translate(), new numbers in each call", psutil.Process(), work, count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    turns.add_corpus_flag(parser)
    parser.add_argument("--model", default=FIXTURE, help="from English (default: a tiny fixture)")
    parser.add_argument("--count", type=int, default=150, help="sentences, for the throughput")
    parser.add_argument("--requests", type=int, default=10_000, help="for the memory; 0 skips it")
    arguments, _ = parser.parse_known_args()
    model, lines = arguments.model, [text for text, _ in turns.multi30k(arguments.multi30k, "val")]
    sentences = lines[: arguments.count]
    words = sorted(set(" ".join(lines).split()))

    with tempfile.TemporaryDirectory() as export:
        subprocess.run([*COMMAND, "export", model, export, "--format=ctranslate2"], check=True)
        ours, peak = cold([*COMMAND, "translate", export], sentences[0])
        theirs, their_peak = cold([sys.executable, "-c", "import tensorflow"])
        print(
            f"One line from an export, cold: {ours:.2f} s and {peak:.0f} MB; `import tensorflow` "
            f"{theirs:.2f} s and {their_peak:.0f} MB: {ours / theirs:.2f}"
        )
        with server(export) as (url, _):
            throughput("serve, CTranslate2", url, sentences)
    with server(model) as (url, process):
        throughput("serve, Keras", url, sentences)

        def work(numbers):
            rate(url, [varied_request(number, words) for number in numbers], 64)

        if arguments.requests:
            growth("serve, varied requests", process, work, arguments.requests)
    if arguments.requests:
        library_growth(model, words, arguments.requests)


if __name__ == "__main__":
    main()
