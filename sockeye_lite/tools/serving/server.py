"""Runs the application on uvicorn, with limits on how much and how slowly a client may send."""

import asyncio
import contextlib
import ipaddress
import json
import logging
import re
import resource
import socket
from http import HTTPStatus
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sockeye_lite.core.errors import InputError
from sockeye_lite.tools.serving.options import API_KEY_VARIABLE, ServerOptions

logger = logging.getLogger(__name__)

MAX_HEADER_BYTES = 65_536
# Java's client sends this header by default, and httptools would then drop the request's body.
_OFFER_OF_HTTP_2 = re.compile(rb"\r\nupgrade: h2c(?=\r\n|$)", re.IGNORECASE)
# What these would log once the server runs is about single requests, and may quote their text.
MUTED_LOGGERS = ("sockeye_lite.inference", "sockeye_lite.tokenization", "python_multipart", "uvicorn")


def bind(options: ServerOptions, has_keys: bool) -> socket.socket:
    """Returns the listening socket. It is made before the models are loaded, so that a taken port shows at once."""
    try:
        family, *_, address = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)[0]
        if not (has_keys or options.no_api_key or ipaddress.ip_address(address[0]).is_loopback):
            raise InputError(
                f"With --host {options.host}, anyone who reaches this machine could translate. Give --api-key-file or "
                f"set {API_KEY_VARIABLE}. If something else keeps strangers out, give --no-api-key."
            )
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "that is no host name"
        raise InputError(f"Cannot listen on --host {options.host} --port {options.port}: {reason}.") from None


def run(app: ASGIApp, listener: socket.socket, client_timeout: float) -> None:
    """Serves until SIGINT or SIGTERM. It then finishes the requests in flight, and raises that signal again."""
    host, port = listener.getsockname()[:2]
    with contextlib.suppress(ValueError):  # idle connections must not use up the usual 1024 files
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in MUTED_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"client_timeout": client_timeout}),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    logger.info("Listening on http://%s:%d/", f"[{host}]" if ":" in host else host, port)
    uvicorn.Server(config).run([listener])


class _Connection(HttpToolsProtocol):
    """uvicorn alone would wait for a request for ever, and collect headers of any size."""

    client_timeout: float
    _timer: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._stop_timer()

    def data_received(self, data: bytes) -> None:
        if b"h2c" in data and not (self.cycle and self.cycle.more_body):
            head, blank_line, rest = data.partition(b"\r\n\r\n")
            data = _OFFER_OF_HTTP_2.sub(b"", head) + blank_line + rest
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse(431, f"The URL and the headers are larger than {MAX_HEADER_BYTES} bytes.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, msg)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _restart_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(self.client_timeout, self._on_timeout)

    def _on_timeout(self) -> None:
        cycle = self.cycle
        if cycle and not (cycle.more_body or cycle.response_started or self.transport.get_write_buffer_size()):
            self._restart_timer()  # the client is waiting for us
        else:
            self._refuse(408, f"The request took more than {self.client_timeout:g} seconds to arrive.")

    def _refuse(self, status: int, message: str) -> None:
        """Ends the connection, with an answer unless another one is under way."""
        is_answering = self.cycle and self.cycle.response_started and not self.cycle.response_complete
        if is_answering or self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()
            return
        body = json.dumps({"error": message})
        head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
        self.transport.write(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n{head}\r\n\r\n{body}".encode())
        self.transport.close()
