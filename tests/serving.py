"""Starts sockeye-lite-serve on a free port of the loopback address, and talks to it."""

import contextlib
import http.client
import json
import logging
import re
import socket
import threading
import time
from dataclasses import dataclass
from unittest import mock

import uvicorn

from sockeye_lite.tools.serving.server import MUTED_LOGGERS
from tests.toy import call

PAIR = {"source": "en", "target": "de"}
PROVENANCE = ("origin", "match", "confidence")


@dataclass
class Client:
    port: int
    log: str = ""  # what the command wrote before it began to serve

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/"

    def request(self, method, path, body=None, headers=None, whole=False):
        """Returns the status and the body, parsed if it is JSON. Only a `whole` one has the keys in `PROVENANCE`."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body, headers or {})
            return _read(connection.getresponse(), whole)

    def post(self, whole=False, **values):
        headers = {"Content-Type": "application/json"}
        return self.request("POST", "/translate", json.dumps(PAIR | values), headers, whole)

    def translate(self, q, **values):
        status, answer = self.post(q=q, **values)
        assert status == 200, answer
        return answer["translatedText"]

    def send(self, data):
        """Sends raw bytes, and returns the open socket."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection

    def metric(self, name):
        found = re.search(rf"^sockeye_lite_{re.escape(name)} (.+)", self.request("GET", "/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0

    def wait_for(self, name, value):
        wait_until(lambda: self.metric(name) == value)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def raw_post(q, headers=""):
    body = json.dumps(PAIR | {"q": q})
    return f"POST /translate HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def answer_on(connection):
    """Reads one answer from a socket, and closes it."""
    with connection, contextlib.closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return _read(response)


def _read(response, whole=False):
    text = response.read().decode()
    body = json.loads(text) if "json" in response.getheader("content-type", "") else text
    if "translatedText" in body and isinstance(body, dict) and not whole:
        body = {key: value for key, value in body.items() if key not in PROVENANCE}
    return response.status, body


@contextlib.contextmanager
def serving(*flags):
    """Runs the command in this process, with its server in a thread, which saves importing MXNet again."""
    run, started = uvicorn.Server.run, []

    def run_in_thread(server, listeners):
        listener = listeners[0].dup()
        started.extend([server, listener.getsockname()[1], threading.Thread(target=run, args=(server, [listener]))])
        started[-1].start()

    with mock.patch.object(uvicorn.Server, "run", run_in_thread):
        result = call("serve", "--port", 0, "--threads", 1, *flags)
    assert result.returncode == 0, result.stderr
    server, port, thread = started
    try:
        yield Client(port, result.stderr)
    finally:
        server.should_exit = True
        thread.join(60)
        for name in MUTED_LOGGERS:
            logging.getLogger(name).setLevel(logging.NOTSET)
