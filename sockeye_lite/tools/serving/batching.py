"""`Batcher`: gathers the lines of concurrent requests into batches."""

import asyncio
import contextlib
import functools
import logging
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.inference import Translation, Translator
from sockeye_lite.inference.translator import Turns
from sockeye_lite.tools.serving.options import ABANDONED, Refusal

logger = logging.getLogger(__name__)

NBestLists = list[list[Translation]]  # for each line, its translations with the best first

_GATHER_SECONDS = 0.003
_LONG_LINE = 500  # in characters. A longer one can take seconds
_CHARACTERS_PER_PLACE = 200  # a long line takes several places in a batch
_TOKENS_PER_PLACE = 8  # in one turn of the long lines
_LONG_BATCHES = 8  # that take turns


class Task(NamedTuple):
    """What the lines of one batch have in common."""

    translator: Translator
    alternatives: bool = False

    def run(self, lines: Sequence[str], first_line: int, turns: Turns | None) -> NBestLists:
        size = self.translator.options.beam_size if self.alternatives else 1
        return self.translator.translate_nbest(lines, first_line=first_line, turns=turns, nbest_size=size)


@dataclass(eq=False)
class _Job:
    task: Task
    lines: Sequence[str]
    done: "asyncio.Future[NBestLists]"
    taken: int = 0  # how many lines have gone into batches
    results: dict[int, list[Translation]] = field(default_factory=dict)  # by the line's index

    def take(self, places: int) -> range:
        """Returns the indices of the next lines that fill this many places in a batch, and at least one."""
        start = self.taken
        while places > 0 and self.taken < len(self.lines):
            places -= 1 + len(self.lines[self.taken]) // _CHARACTERS_PER_PLACE
            self.taken += 1
        return range(start, self.taken)


_Batch = list[tuple[_Job, range]]


class Batcher:
    """Requests with long lines have a queue of their own and take turns, so that they hold up no others."""

    def __init__(self, batch_size: int, max_queue: int, on_batch: Callable[[int], None] = lambda _: None) -> None:
        """`on_batch` gets the number of lines in each batch."""
        self._max_queue = max_queue
        self._short = _Queue(batch_size, 2, on_batch)  # one batch keeps the cores busy while the other is answered
        self._long = _Queue(batch_size, _LONG_BATCHES, on_batch, _TurnTaking(batch_size * _TOKENS_PER_PLACE))
        self.unanswered = 0

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Holds a place in the queue for one request, or refuses it."""
        if self.unanswered >= self._max_queue:
            raise Refusal(429, f"Slow down: {self.unanswered} requests are waiting already.")
        self.unanswered += 1
        try:
            yield
        finally:
            self.unanswered -= 1

    def submit(self, task: Task, lines: Sequence[str]) -> "asyncio.Future[NBestLists]":
        """Queues at least one line. Cancelling the result drops what is not being decoded yet."""
        return (self._long if max(map(len, lines)) > _LONG_LINE else self._short).submit(task, lines)


class _TurnTaking:
    """Decodes batches in short turns, one at a time and in order. Other work gets the cores in between."""

    def __init__(self, tokens_per_turn: int) -> None:
        self._tokens_per_turn = tokens_per_turn
        self._thread = ThreadPoolExecutor(1, "sockeye-lite turns")

    def decode(self, batch: _Batch, decode: Callable[[np.ndarray], list[Any]], lengths: np.ndarray) -> list[Any]:
        """Decodes the segments of these lengths, and stops once nobody waits for the batch."""

        def take_turn(numbers: np.ndarray) -> list[Any]:
            if all(job.done.done() for job, _ in batch):
                raise Refusal(ABANDONED, "The client has left.")
            return decode(numbers)

        starts = np.flatnonzero(np.diff(np.cumsum(lengths) // self._tokens_per_turn)) + 1
        turns = np.split(np.arange(len(lengths)), starts)
        return [result for numbers in turns for result in self._thread.submit(take_turn, numbers).result()]


class _Queue:
    """The waiting requests share each batch equally, so that one with many lines holds up no others."""

    def __init__(
        self, batch_size: int, batches_at_once: int, on_batch: Callable[[int], None], turns: _TurnTaking | None = None
    ) -> None:
        self._turns = turns
        self._batch_size, self._most_running, self._on_batch = batch_size, batches_at_once, on_batch
        self._running = 0
        self._next_start: asyncio.TimerHandle | None = None
        self._waiting: deque[_Job] = deque()
        self._threads = ThreadPoolExecutor(batches_at_once, "sockeye-lite batches")

    def submit(self, task: Task, lines: Sequence[str]) -> "asyncio.Future[NBestLists]":
        job = _Job(task, lines, asyncio.get_running_loop().create_future())
        job.done.add_done_callback(lambda _: self._forget(job))
        self._waiting.append(job)
        self._plan_start()
        return job.done

    def _forget(self, job: _Job) -> None:
        if job.taken < len(job.lines):
            self._waiting.remove(job)

    def _plan_start(self) -> None:
        """While a batch keeps the cores busy, the next waits a moment for the clients that were just answered."""
        if self._waiting and self._running < self._most_running and not self._next_start:
            delay = _GATHER_SECONDS if self._running else 0
            self._next_start = asyncio.get_running_loop().call_later(delay, self._start_batches)

    def _start_batches(self) -> None:
        self._next_start = None
        while self._waiting and self._running < self._most_running:
            batch = self._next_batch()
            self._running += 1
            self._on_batch(sum(len(indices) for _, indices in batch))
            running = asyncio.get_running_loop().run_in_executor(self._threads, _translate, batch, self._turns)
            running.add_done_callback(self._finish)

    def _next_batch(self) -> _Batch:
        """Takes lines from the first request and those with the same task. One that has more goes to the back."""
        task = self._waiting[0].task
        jobs = [job for job in self._waiting if job.task == task][: self._batch_size]
        batch = []
        for job in jobs:
            self._waiting.remove(job)
            batch.append((job, job.take(self._batch_size // len(jobs))))
            if job.taken < len(job.lines):
                self._waiting.append(job)
        return batch

    def _finish(self, running: "asyncio.Future[list[tuple[_Job, range, NBestLists | Refusal]]]") -> None:
        self._running -= 1
        for job, indices, outcome in running.result():
            if job.done.done():
                continue
            if isinstance(outcome, Refusal):
                job.done.set_exception(outcome)
                continue
            job.results.update(zip(indices, outcome, strict=True))
            if len(job.results) == len(job.lines):
                job.done.set_result([job.results[index] for index in range(len(job.lines))])
        self._plan_start()


def _translate(batch: _Batch, turns: _TurnTaking | None) -> list[tuple[_Job, range, NBestLists | Refusal]]:
    """Returns the outcome for each request of a batch. If it fails, each is tried alone, so that one fails no other."""
    first_job, first_indices = batch[0]
    try:
        lines = [job.lines[index] for job, indices in batch for index in indices]
        results = iter(
            first_job.task.run(
                lines, first_indices.start + 1, functools.partial(turns.decode, batch) if turns else None
            )
        )
        return [(job, indices, [next(results) for _ in indices]) for job, indices in batch]
    except Exception as error:
        if len(batch) > 1:
            return [outcome for part in batch for outcome in _translate([part], turns)]
        return [(first_job, first_indices, as_refusal(error))]


def as_refusal(error: Exception) -> Refusal:
    """Returns the answer for a failure. The log gets a fault's kind and place, but its message may quote the text."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(400, str(error))
    logger.error(
        "A request failed with %s:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
    )
    return Refusal(500, f"Cannot translate the text ({type(error).__name__}). The server's log has the details.")
