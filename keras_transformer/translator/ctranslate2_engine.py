"""Running a CTranslate2 export. Nothing here imports TensorFlow."""

import collections
import functools
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_transformer.data.batching import Sequences
from keras_transformer.decoding.options import DecodingOptions
from keras_transformer.errors import InputError, import_extra
from keras_transformer.runtime import MOST_THREADS, usable_cores
from keras_transformer.text.tokenizers.tokenizer import Tokenizer
from keras_transformer.translator.engine import (
    Engine,
    Found,
    TeacherForced,
    by_length,
)

BATCH_TOKENS = 2048  # source tokens in a batch, times the beam


class CTranslate2Engine(Engine):
    """CTranslate2's own layers and search, held to the meaning that our options have.

    Args:
        folder: The export.
        tokenizer: Its tokenizer.
        max_seq_len: The model's number of positions. CTranslate2 does not tell.
    """

    name = "ctranslate2"

    def __init__(self, folder: Path, tokenizer: Tokenizer, max_seq_len: int) -> None:
        self.tokenizer, self.max_seq_len = tokenizer, max_seq_len
        self._ids = {piece: i for i, piece in enumerate(tokenizer.vocabulary)}
        self._threads, self._process = min(usable_cores(), MOST_THREADS), os.getpid()
        self._model = self._load(folder)
        # A GPU pads the vocabulary to a round size, and then confuses a map's ids with the others.
        is_round = self._model.device == "cpu" or tokenizer.vocab_size % 32 == 0
        self._has_shortlist = (folder / "vmap.txt").is_file() and is_round

    def _load(self, folder: Path) -> Any:
        """On the GPU if there is one that works, and else on the CPU."""
        ctranslate2 = import_extra("ctranslate2", "ctranslate2")
        load = functools.partial(ctranslate2.Translator, str(folder), max_queued_batches=-1)
        if ctranslate2.get_cuda_device_count():
            try:  # it needs only the driver to find a GPU, and looks for cuBLAS when it translates
                model = load(device="cuda")
                model.translate_batch(
                    [self._pieces([self.tokenizer.eos_id])], max_decoding_length=1
                )
            except RuntimeError as error:
                warnings.warn(f"CTranslate2 runs on the CPU. The GPU gave: {error}", stacklevel=2)
            else:
                self._threads = 1
                return model
        return load(inter_threads=self._threads, intra_threads=usable_cores() // self._threads)

    def search(
        self,
        sequences: dict[str, Sequences],
        rows: Sequence[int],
        options: DecodingOptions,
        with_scores: bool,
        alone: bool = False,
    ) -> list[Found]:
        self._refuse_a_fork()
        self._refuse_what_it_lacks(options)
        lengths = sequences["source"].lengths
        forced = sequences["prefix"].lengths if "prefix" in sequences else 0
        limits = np.maximum(2 * lengths + 10 + forced, options.min_length)
        if options.max_length:
            limits = np.full_like(limits, options.max_length)
        limits = np.minimum(limits, self.max_seq_len)

        # A batch has one limit, that of its longest sentence. So that a result does not depend on
        # its batch mates, the few searches that went past their own limit are done again.
        source, reserved = sequences["source"], frozenset(self.tokenizer.reserved_ids)
        wanted = dict.fromkeys(np.flatnonzero(lengths > 1).tolist(), 0)
        found = self._search(sequences, wanted, limits, options, with_scores)
        again = {i: limits[i] for i in wanted if any(len(x) > limits[i] for x, _ in found[i])}
        found |= self._search(sequences, again, limits, options, with_scores)
        for i, some in found.items():
            some = some if options.sample else _sound(some, source.row(i), reserved)
            found[i] = sorted(some, key=lambda x: -x[1])[: options.n_best]
        return [found.get(i, [([], 0.0)]) for i in range(len(lengths))]

    def teacher_forced(self, sources: Sequences, targets: Sequences) -> TeacherForced:
        self._refuse_a_fork()
        results = self._model.score_batch(
            *([self._pieces(s.row(i)[:-1]) for i in range(len(s))] for s in (sources, targets)),
            max_batch_size=1024,
            batch_type="tokens",
            max_input_length=0,
        )
        sums = np.array([sum(result.log_probs) for result in results])
        return TeacherForced(sums, np.full(len(sums), np.nan), targets.lengths.astype(float))

    def _search(
        self,
        sequences: dict[str, Sequences],
        wanted: dict[int, int],
        limits: np.ndarray,
        options: DecodingOptions,
        with_scores: bool,
    ) -> dict[int, Found]:
        """The whole beam of each row in `wanted`. Only rows of equal value share a batch."""
        source, prefix = sequences["source"], sequences.get("prefix")
        reserved = frozenset(self.tokenizer.reserved_ids)
        groups = collections.defaultdict(list)
        for i, group in wanted.items():
            groups[group, reserved.intersection(source.row(i))].append(i)

        width = max(options.beam_size, options.n_best)
        running: list[tuple[int, Any]] = []
        for (_, required), members in groups.items():
            for batch in by_length(
                width * source.lengths, np.array(members), BATCH_TOKENS, self._threads
            ):
                rows = np.repeat(batch, options.n_best if options.sample else 1).tolist()
                results = self._model.translate_batch(
                    [self._pieces(source.row(i)[:-1]) for i in rows],  # it adds the end token
                    [self._pieces(prefix.row(i)) for i in rows] if prefix else None,
                    asynchronous=True,
                    use_vmap=self._has_shortlist and prefix is None and not options.end_ids,
                    max_decoding_length=int(limits[batch].max()),
                    suppress_sequences=[self._pieces([i]) for i in reserved - required],
                    num_hypotheses=options.beam_size,
                    return_scores=with_scores or options.n_best > 1,
                    **self._arguments(options),
                )
                running += zip(rows, results, strict=True)

        found: dict[int, Found] = {i: [] for i in wanted}
        for i, pending in running:
            result = pending.result()
            scores = result.scores or [0.0] * len(result.hypotheses)
            for pieces, score in zip(result.hypotheses, scores, strict=True):
                found[i].append(([self._ids[piece] for piece in pieces], score))
        return found

    def _arguments(self, options: DecodingOptions) -> dict[str, Any]:
        top_k = min(options.top_k or 0, self.tokenizer.vocab_size)  # 0 is all
        return {
            "beam_size": options.beam_size,
            "length_penalty": options.length_penalty,
            "min_decoding_length": options.min_length,
            "repetition_penalty": options.repetition_penalty,
            "no_repeat_ngram_size": options.no_repeat_ngram_size,
            "sampling_topk": top_k if options.sample else 1,
            "sampling_topp": options.top_p or 1,
            "sampling_temperature": options.temperature,
            "max_input_length": 0,  # by default it cuts a long sentence silently
            "end_token": list(dict.fromkeys([self.tokenizer.eos_id, *options.end_ids])),
            "return_end_token": True,
        }

    def _pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.tokenizer.vocabulary[i] for i in ids]

    def _refuse_what_it_lacks(self, options: DecodingOptions) -> None:
        widest = self.tokenizer.vocab_size // 2
        asked = {
            "seed (--seed)": options.seed is not None,
            "shortlist (--shortlist)": options.shortlist is not None,
            "logits_processor": options.logits_processor is not None,
            "early_stop=False (--no-early-stop)": options.beam_size > 1 and not options.early_stop,
            "use_cache=False (--no-cache)": not options.use_cache,
            "jit_compile (--xla)": options.jit_compile,
            f"a beam_size (--beam-size) over {widest}": options.beam_size > widest,
        }
        if lacking := [name for name, given in asked.items() if given]:
            raise InputError(
                f"A CTranslate2 export does not take {', '.join(lacking)}. Leave that out, or use "
                "the model folder that it was exported from."
            )
        if any(not 0 <= token < self.tokenizer.vocab_size for token in options.end_ids):
            raise InputError(f"An eos_id is outside the vocabulary of {self.tokenizer.vocab_size}.")
        if options.min_length > self.max_seq_len:
            raise InputError(
                f"min_length={options.min_length} is over the limit of {self.max_seq_len} tokens."
            )

    def _refuse_a_fork(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError(
                "This translator was loaded before the process forked, and its threads stayed "
                "behind. Call Translator.load in each worker, or use threads, or pass all the "
                "texts to one call, which uses every core."
            )


def _sound(found: Found, source: list[int], reserved: frozenset[int]) -> Found:
    """The hypotheses that have each of the source's reserved tokens once, or else all.

    Our own search can require a token. This one cannot, so `Preparation` places what is missing.
    """
    required = sorted(i for i in source if i in reserved)
    return [x for x in found if sorted(i for i in x[0] if i in reserved) == required] or found
