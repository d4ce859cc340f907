"""Gathering the sentences of concurrent requests into batches."""

import asyncio
import collections
import concurrent.futures
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

BATCH_SENTENCES = 64
BATCH_CHARACTERS = 2500  # a batch that has this many takes no further sentence


@dataclasses.dataclass(eq=False)
class _Job:
    sentences: list[str]
    kind: Hashable
    done: asyncio.Future[list[Any]]
    taken: int = 0
    results: dict[int, Any] = dataclasses.field(default_factory=dict)


class Batcher:
    """Runs `function` in threads, on whatever has come in while they were busy.

    A lone request never waits for company. Requests take turns, sentence by sentence, so that a
    long one does not hold up a short one.

    Args:
        function: Gives a result for each of a list of sentences, which are all of one kind.
        lanes: How many batches run at once.
    """

    def __init__(self, function: Callable[[list[str], Any], list[Any]], lanes: int) -> None:
        self._function, self._free_lanes = function, lanes
        self._threads = concurrent.futures.ThreadPoolExecutor(lanes)
        self._waiting: collections.deque[_Job] = collections.deque()
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself does not keep them alive

    async def run(self, sentences: list[str], kind: Hashable) -> list[Any]:
        """The result for each sentence. If the caller is cancelled, the rest is left undone."""
        if not sentences:
            return []
        job = _Job(sentences, kind, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._free_lanes:
            self._free_lanes -= 1
            self._tasks.add(task := asyncio.create_task(self._work()))
            task.add_done_callback(self._tasks.discard)
        return await job.done

    async def _work(self) -> None:
        try:
            while batch := self._take():
                await self._answer(batch)
        finally:
            self._free_lanes += 1

    def _take(self) -> list[tuple[_Job, int]]:
        """The next batch, of the kind of the job that has waited longest."""
        waiting = [job for job in self._waiting if not job.done.done()]
        turns = collections.deque(job for job in waiting if job.kind == waiting[0].kind)
        others = [job for job in waiting if job.kind != waiting[0].kind]
        batch: list[tuple[_Job, int]] = []
        characters = 0
        while turns and len(batch) < BATCH_SENTENCES and characters < BATCH_CHARACTERS:
            job = turns.popleft()
            batch.append((job, job.taken))
            characters += len(job.sentences[job.taken])
            job.taken += 1
            if job.taken < len(job.sentences):
                turns.append(job)
        self._waiting = collections.deque([*others, *turns])
        return batch

    async def _answer(self, batch: list[tuple[_Job, int]]) -> None:
        jobs = list(dict.fromkeys(job for job, _ in batch))
        sentences = [job.sentences[index] for job, index in batch]
        try:
            results = await asyncio.wrap_future(
                self._threads.submit(self._function, sentences, jobs[0].kind)
            )
        except Exception as error:
            if len(jobs) > 1:  # find out whose fault it is, and serve the others
                for job in jobs:
                    await self._answer([item for item in batch if item[0] is job])
            elif not jobs[0].done.done():
                jobs[0].done.set_exception(error)
            return
        for (job, index), result in zip(batch, results, strict=True):
            job.results[index] = result
            if len(job.results) == len(job.sentences) and not job.done.done():
                job.done.set_result([job.results[i] for i in range(len(job.sentences))])
