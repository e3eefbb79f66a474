"""Times training programs that take short turns, so that a machine's drift slows them all alike.

Each program trains without end, and prints the target tokens of each update. All but one are paused at any time. The
clock runs here, so every toolkit is timed in the same way, and without its start-up, first updates or validation.
"""

import contextlib
import signal
import statistics
import time
from dataclasses import dataclass

from benchmarks.harness.processes import Process, cpu_seconds, peak_megabytes, send_signal


@dataclass(frozen=True)
class Program:
    command: list
    update: str = r"^update (\d+)"  # the line that ends an update, with its real target tokens
    more_warm_up: int = 0


@dataclass(frozen=True)
class Result:
    speeds: list  # in tokens per second, one for each round
    tokens_per_update: float
    cpu_seconds_per_token: float
    megabytes: int  # the peak of the largest process
    output: str

    @property
    def speed(self):
        return statistics.median(self.speeds)

    @property
    def cells(self):
        return {"tokens/s": self.speed, "CPU us/token": 1e6 * self.cpu_seconds_per_token, "peak MB": self.megabytes}

    def against(self, other, title):
        """Returns the cells for the ratio of two speeds, which is taken round by round."""
        ratios = [own / theirs for own, theirs in zip(self.speeds, other.speeds, strict=True)]
        spread = {"lowest": min(ratios), "highest": max(ratios)} if len(ratios) > 1 else {}
        return {title: statistics.median(ratios), **spread}


class _Contestant:
    """A program that has warmed up, and waits for its turn."""

    def __init__(self, process, program, warm_up, rounds):
        self._process, self._update = process, program.update
        for _ in range(warm_up + program.more_warm_up):
            process.wait_for(program.update)
        self._pids = process.family()
        send_signal(self._pids, signal.SIGSTOP)
        self._cpu_at_start, self._tokens, self._seconds = cpu_seconds(self._pids), [0] * rounds, [0.0] * rounds

    def take_turn(self, round_number, updates):
        started = time.perf_counter()
        send_signal(self._pids, signal.SIGCONT)
        for _ in range(updates):
            self._tokens[round_number] += int(self._process.wait_for(self._update)[1].replace(",", ""))
        send_signal(self._pids, signal.SIGSTOP)
        self._seconds[round_number] += time.perf_counter() - started

    def result(self, updates):
        speeds = [tokens / seconds for tokens, seconds in zip(self._tokens, self._seconds, strict=True)]
        tokens, cpu = sum(self._tokens), cpu_seconds(self._pids) - self._cpu_at_start
        return Result(speeds, tokens / updates, cpu / tokens, peak_megabytes(self._pids), self._process.output)


def take_turns(programs, warm_up, updates, rounds, turn=1):
    """Returns the `Result` of each program, by its name. They start only once, however many rounds there are.

    A turn has `turn` updates. It should last a few tenths of a second, since it begins with cold caches.
    """
    with contextlib.ExitStack() as stack:
        contestants = {
            name: _Contestant(stack.enter_context(Process(program.command)), program, warm_up, rounds)
            for name, program in programs.items()
        }
        for round_number in range(rounds):
            for done in range(0, updates, turn):
                for contestant in contestants.values():
                    contestant.take_turn(round_number, min(turn, updates - done))
        return {name: contestant.result(rounds * updates) for name, contestant in contestants.items()}
