"""sockeye-lite-serve under broken, oversized, slow and abandoned requests, and when it is stopped."""

import re
import signal
import subprocess
import threading
import time

import pytest

from sockeye_lite.inference import Translator
from sockeye_lite.inference.native_engine import NativeEngine
from tests.serving import Client, answer_on, raw_post, serving, wait_until
from tests.toy import command_line

HEAD = b"POST /translate HTTP/1.1\r\nHost: test\r\n"
REVERSED = (200, {"translatedText": "c b a"})


@pytest.fixture(scope="module")
def server(reverser):
    with serving("-m", reverser, "--batch-size", 8, "--max-queue", 8, "--max-request-size", 100_000) as client:
        yield client


class Gate:
    """Holds back the model until it is opened, and records the batches. The line "fault" makes a batch fail."""

    def __init__(self, monkeypatch):
        self.batches, self._open, translate = [], threading.Event(), Translator.translate_nbest

        def held(translator, lines, **options):
            self.batches.append(list(lines))
            assert self._open.wait(60)
            if "fault" in lines:
                raise KeyError(" ".join(lines))
            return translate(translator, lines, **options)

        monkeypatch.setattr(Translator, "translate_nbest", held)
        self.open = self._open.set

    def queue(self, server, *texts):
        """Occupies the model with two requests, and then queues one for each of the texts. Returns their sockets."""
        sockets = []
        for text in ("a b c", "a b c", *texts):
            sockets.append(server.send(raw_post(text)))
            server.wait_for("queued_requests", len(sockets))
            wait_until(lambda: len(self.batches) == min(2, len(sockets)))
        self._first = sockets[:2]  # they must stay open
        return sockets[2:]


@pytest.fixture
def gate(server, monkeypatch):
    gate = Gate(monkeypatch)
    yield gate
    gate.open()
    server.wait_for("queued_requests", 0)


def test_waiting_requests_share_a_batch_and_a_long_one_holds_up_no_short_one(server, gate):
    long, *short = gate.queue(server, ["d e f"] * 40, "a b c", "a b c", "a b c")
    gate.open()
    assert list(map(answer_on, short)) == [REVERSED] * 3
    assert answer_on(long)[1]["translatedText"] == ["f e d"] * 40
    assert ["d e f"] * 2 + ["a b c"] * 3 in gate.batches and max(map(len, gate.batches)) == 8


class Turns:
    """Holds back each call of the engine for more than three tokens until it is allowed, and records its first."""

    def __init__(self, monkeypatch):
        self.calls, self.allowed, decode = [], threading.Semaphore(0), NativeEngine.decode

        def held(engine, sources, *arguments, **options):
            if sources[0].lengths.sum() > 3:
                self.calls.append(int(sources[0].ids[0, 0]))
                assert self.allowed.acquire(timeout=60)
            return decode(engine, sources, *arguments, **options)

        monkeypatch.setattr(NativeEngine, "decode", held)


def test_a_long_line_takes_turns_with_other_requests(server, reverser, monkeypatch):
    lines = ["a " * 4000, "b " * 300]
    expected = Translator.load(reverser, threads=1).translate(lines)
    turns, sockets = Turns(monkeypatch), []
    for line in lines:
        sockets.append(server.send(raw_post(line)))
        server.wait_for("queued_requests", len(sockets))
        wait_until(lambda: turns.calls)
    assert server.post(q="a b c") == REVERSED
    turns.allowed.release(1000)
    assert [answer_on(each)[1]["translatedText"] for each in sockets] == expected
    assert turns.calls[0] == turns.calls[-1] and len(set(turns.calls)) == 2  # the later request ended first


def test_work_on_a_long_line_stops_when_its_client_leaves(server, monkeypatch):
    turns, before = Turns(monkeypatch), server.metric('requests_total{status="499"}')
    with server.send(raw_post("a " * 4000)):
        wait_until(lambda: turns.calls)
    server.wait_for('requests_total{status="499"}', before + 1)
    turns.allowed.release(1000)
    server.translate("b " * 300)
    assert turns.calls.count(turns.calls[0]) == 1


def test_a_full_queue_says_429_and_recovers(server, gate):
    waiting = gate.queue(server, *["a b c"] * 6)
    status, answer = server.post(q="a b c")
    assert status == 429 and "Slow down" in answer["error"] and server.request("GET", "/health")[0] == 200
    # Weblate stops asking for half an hour after a 401, 403, 429, 456 or 503.
    assert answer_on(server.send(raw_post("a b c", "User-Agent: Weblate/5.11\r\n"))) == (529, answer)
    gate.open()
    assert list(map(answer_on, waiting)) == [REVERSED] * 6 and server.post(q="a b c") == REVERSED


def test_an_abandoned_request_is_not_translated(server, gate):
    before = server.metric('requests_total{status="499"}')
    abandoned, patient = gate.queue(server, ["d e f"] * 40, "a b c")
    abandoned.close()
    server.send(raw_post("d e f")[:-5]).close()
    server.wait_for('requests_total{status="499"}', before + 2)
    gate.open()
    assert answer_on(patient) == REVERSED and not any("d e f" in batch for batch in gate.batches)


def test_a_fault_fails_only_its_own_request_and_logs_no_text(server, gate, caplog):
    faulty, other = gate.queue(server, ["secret", "fault", *["d e f"] * 40], "a b c")
    gate.open()
    assert answer_on(faulty)[0] == 500 and answer_on(other) == REVERSED
    assert "KeyError" in caplog.text and "secret" not in caplog.text


def with_body(body, kind="application/json"):
    return HEAD + f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


REFUSED = {
    "not HTTP": (400, b"\x16\x03\x01\x02\x00\x01\r\n\r\n"),
    "a negative length": (400, HEAD + b"Content-Length: -1\r\n\r\n"),
    "a broken chunk": (400, HEAD + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n"),
    "half of the JSON": (400, with_body(b'{"q": "a')),
    "a JSON list": (400, with_body(b'["a"]')),
    "deep JSON": (400, with_body(b"[" * 90_000)),
    "a long number": (400, with_body(b'{"alternatives": ' + b"9" * 90_000 + b"}")),
    "Latin-1 in JSON": (400, with_body(b'{"q": "\xe9", "source": "en", "target": "de"}')),
    "Latin-1 in a form": (400, with_body(b"q=%E9&source=en&target=de", "application/x-www-form-urlencoded")),
    "no boundary": (400, with_body(b"q=a", "multipart/form-data")),
    "a broken part": (400, with_body(b"--x\r\n\0\r\n", "multipart/form-data; boundary=x")),
    "a large size, before its body": (413, HEAD + b"Content-Length: 1000000000000\r\n\r\n"),
    "a large body": (413, raw_post("a " * 4_000_000, "Connection: close\r\n")),
    "large chunks": (413, HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + (b"1000\r\n" + b"a" * 4096 + b"\r\n") * 30),
    "a long line": (413, raw_post("a " * 5001)),
    "many texts": (413, raw_post([""] * 10_001)),
    "an endless header": (431, HEAD + b"X: " + b"a" * 65_536),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_broken_or_oversized_request_gets_an_error(server, name):
    status, answer = answer_on(server.send(REFUSED[name][1]))
    assert (status, list(answer)) == (REFUSED[name][0], ["error"])
    assert server.post(q="a b c") == REVERSED


def test_slow_clients_take_no_place_in_the_queue(server):
    request = raw_post("a b c")
    cuts = [0, 10, len(request) - 5] * 20
    slow = [server.send(request[:cut]) for cut in cuts]
    assert server.post(q="a b c") == REVERSED
    for connection, cut in zip(slow, cuts, strict=True):
        connection.sendall(request[cut:])
        assert answer_on(connection) == REVERSED


def test_the_timeout_counts_the_clients_time_and_not_the_models(reverser, monkeypatch):
    with serving("-m", reverser, "--client-timeout", 0.5) as client:
        gate, request = Gate(monkeypatch), raw_post("a b c")
        waiting, slow = client.send(request), [client.send(request[:cut]) for cut in (0, 10, -5)]
        assert [answer_on(each)[0] for each in slow] == [408] * 3
        with client.send(HEAD + b"X: ") as dripping, pytest.raises(OSError):
            for _ in range(1000):
                dripping.sendall(b"a")
                time.sleep(0.05)
        gate.open()
        assert answer_on(waiting) == REVERSED


def test_a_client_that_never_reads_is_dropped(reverser):
    with (
        serving("-m", reverser, "--client-timeout", 0.3) as client,
        client.send(b"GET /languages HTTP/1.1\r\nHost: test\r\n\r\n" * 500) as deaf,
    ):
        assert client.post(q="a b c") == REVERSED
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                deaf.sendall(b"\r\n")
                time.sleep(0.05)


def test_sigterm_finishes_the_requests_in_flight_and_the_log_has_no_text(reverser):
    flags = ("-m", reverser, "--port", 0, "--threads", 1, "--max-request-size", 100_000)
    with subprocess.Popen(command_line("serve", *flags), stderr=subprocess.PIPE, encoding="utf-8") as process:
        (watchdog := threading.Timer(120, process.kill)).start()
        try:
            listening = next(line for line in process.stderr if line.startswith("Listening"))
            client = Client(int(re.fullmatch(r"Listening on http://127\.0\.0\.1:(\d+)/\n", listening)[1]))
            client.translate(["secret Ж", "a " * 200])
            client.request("GET", "/translate?q=secret")
            for _, request in REFUSED.values():
                answer_on(client.send(request))
            request = raw_post(["a b c"] * 100)
            in_flight, idle = client.send(request[:-5]), client.send(b"")
            client.request("GET", "/health")
            process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""  # the server has begun to stop
            in_flight.sendall(request[-5:])
            assert answer_on(in_flight) == (200, {"translatedText": ["c b a"] * 100})
            assert (process.stderr.read(), process.wait()) == ("", 143)
        finally:
            watchdog.cancel()
            process.kill()
