"""The flags of the server, its API keys, and `Refusal`, the answer to a request that it cannot serve."""

import os
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.data_io.files.text import read_lines

API_KEY_VARIABLE = "SOCKEYE_LITE_API_KEY"
MAX_LINE_CHARACTERS = 10_000  # a line is split into sentences in one step, which cannot be shared or cancelled

ABANDONED = 499  # nginx's status for a client that left, which only the metrics see


@dataclass(frozen=True)
class ServerOptions(Options):
    """Server"""

    host: str = option("127.0.0.1", "The address to listen on. 0.0.0.0 lets in other machines with a key.")
    port: int = option(5000, "0 takes any free one.", minimum=0, maximum=65535)
    api_key_file: str | None = option(
        None, f"A file with an accepted key on each line. Default: the key in ${API_KEY_VARIABLE}, if any.", path=True
    )
    no_api_key: bool = option(False, "Ask for no key, even if other machines can connect.")
    suggestions: str | None = option(
        None, "Accept corrections at /suggest, and keep them in this file of JSON lines. It needs a key.", path=True
    )
    max_request_size: int = option(200_000, "In bytes. A larger request gets the status 413.", minimum=1)
    max_queue: int = option(256, "Requests that may await their translation. Any more get the status 429.", minimum=1)
    client_timeout: float = option(
        30.0, "Seconds that a client may take to send a request, or to read the answer.", above=0, maximum=86_400
    )

    def api_keys(self) -> list[str]:
        """Returns the accepted keys. There are none only if the user asked for none."""
        if self.no_api_key and self.api_key_file is not None:
            raise InputError("Give either --api-key-file or --no-api-key.")
        if self.api_key_file is not None:
            origin, lines = self.api_key_file, list(read_lines(self.api_key_file))
        elif API_KEY_VARIABLE in os.environ and not self.no_api_key:
            origin, lines = f"${API_KEY_VARIABLE}", [os.environ[API_KEY_VARIABLE]]
        else:
            return []
        keys = [line.strip() for line in lines]
        for number, key in enumerate(keys, 1):
            if " " in key or not key.isprintable() or key.startswith("#"):
                raise InputError(f"{origin}, line {number}: a line must hold one key, without spaces or comments.")
        if not any(keys):
            raise InputError(f"{origin} holds no key.")
        return list(filter(None, keys))


class Refusal(Exception):
    """Its message goes to the client, and never to the log, because it may quote the client's text."""

    def __init__(self, status: int, message: str, unread: bool = False) -> None:
        """`unread` says that more of the request's body is to come."""
        super().__init__(message)
        self.status, self.unread = status, unread
