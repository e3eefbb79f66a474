"""The server's throughput beside the command's, its latency, and its memory over many requests.

Usage: python benchmarks/serving.py MODEL [--requests N] [flags of both commands, such as --dtype int8]
Each client sends one sentence of Multi30k at a time. The clients run on the same cores as the server.
"""

import argparse
import asyncio
import itertools
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import uvloop
from harness import lines_of, measure, write_lines


def command(name, *flags):
    return [sys.executable, "-m", f"sockeye_lite.cli.{name}", *map(str, flags)]


class Client(asyncio.Protocol):
    """Sends its next request when the last is answered. An HTTP library would cost more than the server's HTTP."""

    def __init__(self, requests, answers):
        self.requests, self.answers, self.done = requests, answers, asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        self.line, request = next(self.requests, (None, None))
        self.received, self.started = b"", time.perf_counter()
        self.transport.write(request) if request else self.transport.close()

    def data_received(self, data):
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
            self.answers.append((self.line, body, time.perf_counter() - self.started))
            self.send()

    def connection_lost(self, _):
        self.done.set_result(None)


async def load(port, lines, count, clients):
    """Returns the line, the answer and the seconds of each of `count` requests."""
    bodies = (json.dumps({"q": line, "source": "en", "target": "de"}).encode() for line in lines)
    head = (
        b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    )
    requests = itertools.islice(
        itertools.cycle(zip(lines, [head % len(each) + each for each in bodies], strict=True)), count
    )
    answers, connect = [], asyncio.get_running_loop().create_connection
    connections = [await connect(lambda: Client(requests, answers), "127.0.0.1", port) for _ in range(clients)]
    await asyncio.wait_for(asyncio.gather(*(client.done for _, client in connections)), 3600)
    assert len(answers) == count, "The server closed a connection."
    return answers


def metrics(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=60) as response:
        return {name: float(value) for name, value in re.findall(r"(?m)^(\w+) (.+)", response.read().decode())}


def latencies(answers):
    percentiles = statistics.quantiles((1000 * seconds for *_, seconds in answers), n=100)
    return f"median {percentiles[49]:.1f} ms, 99th percentile {percentiles[98]:.1f} ms"


def run_command(flags, lines):
    """Returns the command's translations, and its lines per second without its start-up."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = write_lines(Path(folder, "input"), lines), Path(folder, "output")
        log = measure(command("translate", *flags, "-i", source, "-o", output)).output
        translations = output.read_text(encoding="utf-8").split("\n")[:-1]
    return dict(zip(lines, translations, strict=True)), float(re.search(r"\(([\d.]+) per second", log)[1])


def run_server(port, lines, options):
    """Prints the server's figures. Returns its answers, and its requests per second."""
    print(f"1 client: {latencies(uvloop.run(load(port, lines, min(300, options.requests), 1)))}")
    answers, megabytes, seconds, first, own = [], [], 0, metrics(port), time.process_time()
    for _ in range(10):
        started = time.perf_counter()
        answers += uvloop.run(load(port, lines, options.requests // 10, options.clients))
        seconds += time.perf_counter() - started
        megabytes.append(metrics(port)["process_resident_memory_bytes"] / 2**20)
    own, used = time.process_time() - own, {name: value - first[name] for name, value in metrics(port).items()}
    print(f"{options.clients} clients: {len(answers) / seconds:.0f} requests per second, {latencies(answers)}")
    print(f"Lines in a batch: {len(answers) / used['sockeye_lite_batch_lines_count']:.1f}")
    server, client = (1000 * each / len(answers) for each in (used["process_cpu_seconds_total"], own))
    print(f"CPU time per request: {server:.2f} ms in the server, {client:.2f} ms in the client")
    print(f"Resident MB after each {options.requests // 10} requests:", *(f"{each:.1f}" for each in megabytes))
    return answers, len(answers) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--clients", type=int, default=32)
    options, more = parser.parse_known_args()
    flags, lines = ["-m", options.model, *more], lines_of("train", "raw", "en")[: options.requests // 10]
    expected, batch_speed = run_command(flags, lines)
    print(f"Command: {batch_speed:.0f} lines per second")
    with subprocess.Popen(command("serve", *flags, "--port", 0), stderr=subprocess.PIPE, text=True) as server:
        try:
            listening = next(line for line in server.stderr if line.startswith("Listening"))
            answers, speed = run_server(int(re.search(r":(\d+)/", listening)[1]), lines, options)
        finally:
            server.terminate()
    different = sum(json.loads(body).get("translatedText") != expected[line] for line, body, _ in answers)
    print(f"The server reaches {speed / batch_speed:.0%} of the command. Answers that differ from it: {different}")


if __name__ == "__main__":
    main()
