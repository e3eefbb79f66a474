"""The server's throughput beside that of translate, its latency, and its memory over many requests.

Each client sends one sentence of Multi30k at a time, from the server's own cores. --flags go to both commands.
"""

import asyncio
import itertools
import json
import re
import statistics
import time
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness.data import percent_equal, read_lines
from benchmarks.harness.processes import Failure, Process, measure, ours

CLIENTS = 32
BATCHES = "sockeye_lite_batch_lines_count"
HEAD = b"POST /translate HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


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
        if request:
            self.transport.write(request)
        else:
            self.transport.close()

    def data_received(self, data):
        self.received += data
        head, _, body = self.received.partition(b"\r\n\r\n")
        if body and len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
            self.answers.append((self.line, body, time.perf_counter() - self.started))
            self.send()

    def connection_lost(self, _):
        self.done.set_result(None)


async def send_requests(port, lines, count, clients):
    """Returns the line, the answer and the seconds of each of `count` requests."""
    bodies = {line: json.dumps({"q": line, "source": "en", "target": "de"}).encode() for line in lines}
    requests = itertools.cycle([(line, HEAD % len(body) + body) for line, body in bodies.items()])
    requests, answers, connect = itertools.islice(requests, count), [], asyncio.get_running_loop().create_connection
    connections = [await connect(lambda: Client(requests, answers), "127.0.0.1", port) for _ in range(clients)]
    await asyncio.wait_for(asyncio.gather(*(client.done for _, client in connections)), 3600)
    if len(answers) < count:
        raise Failure("The server closed a connection.")
    return answers


def read_metrics(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=60) as response:
        return {name: float(value) for name, value in re.findall(r"(?m)^(\w+) (.+)", response.read().decode())}


def run_command(bench, flags, lines):
    """Returns the translation of each line, and the lines per second without the start-up."""
    output = bench.new_path("output")
    log = measure(ours("translate", *flags, "-i", bench.write("input", lines), "-o", output)).output
    return dict(zip(lines, read_lines(output), strict=True)), float(re.search(r"\(([\d.]+) per second", log)[1])


def requests(bench):
    import uvloop  # of the extra `serve`

    total, flags = bench.options.requests, ["-m", bench.model, *bench.options.flags]
    first = max(2, total // 10)
    expected, command_speed = run_command(bench, flags, bench.data.sides("train", "raw")[0][:first])
    with Process(ours("serve", *flags, "--port", 0)) as server:
        port = int(server.wait_for(r"^Listening on .*:(\d+)/")[1])
        # The last two rows show whether the memory grows.
        for clients, count in ((1, min(300, first)), (CLIENTS, first), (CLIENTS, max(2, total - first))):
            before, started = read_metrics(port), time.perf_counter()
            answers = uvloop.run(send_requests(port, expected, count, clients))
            speed, after = count / (time.perf_counter() - started), read_metrics(port)
            lines, bodies, seconds = zip(*answers, strict=True)
            percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
            outputs = [json.loads(body).get("translatedText") for body in bodies]
            yield {
                **{"clients": clients, "requests": count, "requests/s": speed},
                "% of translate": 100 * speed / command_speed,
                **{"median ms": 1000 * percentiles[49], "99th percentile ms": 1000 * percentiles[98]},
                "lines/batch": count / (after[BATCHES] - before[BATCHES]),
                "MB": int(after["process_resident_memory_bytes"] / 2**20),
                "% as translate's": percent_equal(outputs, [expected[line] for line in lines]),
            }


PARTS = {"requests": requests}
OPTIONS = {"only": list(PARTS), "model": None, "requests": 100_000, "flags": []}
SMOKE = {"requests": 100}
