"""Starts programs, listens to them, and measures their time and memory."""

import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "benchmarks" / "programs"
MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]

# Taken before sockeye_lite is imported, whose settings for OpenMP and MXNet must not reach a peer.
_ENVIRONMENT = dict(os.environ)


class Failure(Exception):
    """Ends a benchmark with a message."""


def failure(command, what, output):
    return Failure(f"{shlex.join(map(str, command))} {what}:\n{output[-3000:]}")


def our_python(checkout=ROOT):
    """Returns the command that runs this interpreter with the package of a checkout."""
    if not (checkout / "sockeye_lite").is_dir():  # the installed package would take its place unnoticed
        raise Failure(f"{checkout} is no checkout of sockeye-lite.")
    return ["env", "--chdir", checkout, f"PYTHONPATH={checkout}", sys.executable]


def ours(name, *flags, checkout=ROOT, ranks=1):
    """Returns the command line of sockeye-lite-NAME."""
    command = [*our_python(checkout), "-m", f"sockeye_lite.cli.{name.replace('-', '_')}", *flags]
    return command if ranks == 1 else [*MPIEXEC, "-n", ranks, *command]


class Process:
    """A running program. It is killed with all its children at the end of the `with` block, or of the `timeout`."""

    def __init__(self, command, timeout=4 * 3600):
        self.command, self.output = list(map(str, command)), ""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        try:
            self._popen = subprocess.Popen(self.command, **pipes, encoding="utf-8", errors="replace", env=_ENVIRONMENT)
        except OSError as error:
            raise Failure(f"Cannot start {self.command[0]}: {error.strerror}.") from None
        self._alarm = threading.Timer(timeout, self.kill)
        self._alarm.daemon = True
        self._alarm.start()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._alarm.cancel()
        self.kill()
        self._popen.__exit__(*details)

    def kill(self):
        send_signal(self.family(), signal.SIGKILL)

    def family(self):
        """Returns the ids of the process and all its descendants. Launchers give theirs other process groups."""
        return _family(self._popen.pid) if self._popen.returncode is None else []

    def wait_for(self, pattern):
        """Reads the output up to a line that matches, and returns the match."""
        for line in self._popen.stdout:
            self.output += line
            if match := re.search(pattern, line):
                return match
        raise failure(self.command, "ended early", self.output)

    def ask(self, request):
        """Sends a line of JSON, and returns that of the line which begins with `answer`."""
        with contextlib.suppress(BrokenPipeError):  # its output will say why
            print(json.dumps(request, default=str), file=self._popen.stdin, flush=True)
        return json.loads(self.wait_for(r"^answer (.*)")[1])

    def wait(self):
        """Reads the rest of the output, and returns the exit code."""
        self.output += self._popen.stdout.read()
        return self._popen.wait()


def _family(pid):
    children = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # or one of its threads has
                children += map(int, listing.read_text().split())
    return [pid, *(each for child in children for each in _family(child))]


def send_signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def cpu_seconds(pids):
    """Returns the CPU time that running processes have used so far."""
    fields = [text.rpartition(")")[2].split() for text in _proc_files(pids, "stat")]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pids):
    """Returns the peak resident memory so far of the largest of some running processes."""
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", "".join(_proc_files(pids, "status"))))) // 1024


def _proc_files(pids, name):
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            yield Path(f"/proc/{pid}/{name}").read_text()


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    megabytes: int  # the peak of the largest process
    output: str  # stdout and stderr

    @property
    def cells(self):
        return {"seconds": self.seconds, "CPU seconds": self.cpu_seconds, "peak MB": self.megabytes}


def measure(command, exit_code=0):
    """Runs a command to its end."""
    with Process([sys.executable, "-I", "-S", PROGRAMS / "meter.py", *command]) as process:
        if process.wait() != exit_code:
            raise failure(command, "failed", process.output)
    output, _, usage = process.output.rpartition("usage ")
    seconds, cpu, kilobytes = map(float, usage.split())
    return Measured(seconds, cpu, int(kilobytes / 1024), output)
