"""Reads a request: its parameters, from JSON, a form or the URL, and the lines of its texts."""

import hmac
import json
import re
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from sockeye_lite.data_io.files.document import accepted
from sockeye_lite.data_io.files.html import Page
from sockeye_lite.tools.serving.models import LANGUAGE_CODE
from sockeye_lite.tools.serving.options import MAX_LINE_CHARACTERS, Refusal

_LINE_END = re.compile(r"(\r\n|\r|\n)")

MAX_TEXTS = 10_000
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half of a character


class PlainText:
    """Each line is translated as the command translates it. Line ends and blank lines are copied."""

    def __init__(self, text: str, is_whole: bool = False) -> None:
        self._pieces = [text] if is_whole else _LINE_END.split(text)
        self.lines = [piece for piece in self._pieces if piece.strip()]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the text with the translation of each of `lines` in its place."""
        remaining = iter(translations)
        return "".join(next(remaining) if piece.strip() else piece for piece in self._pieces)


class HtmlText:
    """Each paragraph is one line, with its inline tags, as in an HTML file."""

    def __init__(self, text: str) -> None:
        self._page = Page("The HTML", text)
        self.lines = [source for passage in self._page.passages for source in passage.sources]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the HTML with the translations of `lines`. A paragraph stays as it is if the model broke its tags."""
        return self._page.render(accepted(self._page.passages, dict(zip(self.lines, translations, strict=True))))


FORMATS = ("text", "html")


@dataclass(frozen=True)
class Query:
    texts: list[str]
    is_list: bool  # `q` was a list, so the answer has lists too
    source: str
    target: str
    format: str
    alternatives: int

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Query":
        for name in ("q", "source", "target"):
            if not values.get(name):
                raise _invalid(f"missing {name} parameter")
        is_list = isinstance(values["q"], list)
        texts = values["q"] if is_list else [values["q"]]
        if len(texts) > MAX_TEXTS:
            raise Refusal(413, f"q has more than {MAX_TEXTS} texts. Send them in several requests.")
        if not all(isinstance(text, str) for text in texts):
            raise _invalid("q must be a string or a list of strings")
        if any(map(_SURROGATE.search, texts)):
            raise _invalid("q is not valid Unicode")
        for name in ("source", "target"):
            if not (isinstance(values[name], str) and LANGUAGE_CODE.fullmatch(values[name])):
                raise _invalid(f"{name} must be a language code, such as en")
        text_format, alternatives = values.get("format") or "text", str(values.get("alternatives") or 0)
        if text_format not in FORMATS:
            raise _invalid(f"format must be {' or '.join(FORMATS)}")
        if not re.fullmatch("-?[0-9]{1,9}", alternatives):
            raise _invalid("alternatives must be a whole number")
        return cls(texts, is_list, values["source"], values["target"], text_format, max(0, int(alternatives)))

    @property
    def is_weblates_test(self) -> bool:
        """Whether this is what Weblate asks before it saves a service, whichever languages that has."""
        return (self.texts, self.source, self.target) == (["test"], "en", "de")


def parse_suggestion(values: Mapping[str, Any]) -> tuple[Query, str]:
    """Returns a request to /suggest as the query for its one text, and the right translation."""
    query, correction = Query.parse(values), values.get("s")
    if query.is_list or not (isinstance(correction, str) and correction.strip() and query.texts[0].strip()):
        raise _invalid("q must be one text, and s its translation")
    if _SURROGATE.search(correction):
        raise _invalid("s is not valid Unicode")
    if max(len(correction), len(query.texts[0])) > MAX_LINE_CHARACTERS:
        raise Refusal(413, f"A suggestion may have {MAX_LINE_CHARACTERS} characters. Split it.")
    return query, correction


def require_key(values: Mapping[str, Any], keys: Sequence[str]) -> None:
    """Refuses a request without one of the `keys`, if there are any."""
    given = str(values.get("api_key") or "").strip().encode(errors="surrogatepass")  # a key is pasted, with any space
    if keys and not any(hmac.compare_digest(given, key.encode()) for key in keys):
        raise Refusal(403, "Invalid API key." if given else "This server needs an api_key. Ask its operator for one.")


async def read_parameters(request: Request, max_size: int) -> dict[str, Any]:
    """Returns the parameters of the body, and those of the URL that the body lacks."""
    body = await _read_body(request, max_size)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        values = _url_encoded(request.scope["query_string"])
        if kind.endswith(("/json", "+json")) or body.startswith(b"{"):  # curl -d calls all that it sends a form
            return values | _json_object(body)
        if kind == "multipart/form-data":
            body.decode()  # the parser would take other bytes for Latin-1
            parser = MultiPartParser(request.headers, _once(body), max_files=0, max_part_size=max_size)
            return values | _fields((await parser.parse()).multi_items())
        return values | _url_encoded(body)
    except UnicodeError:
        raise _invalid("the text is not UTF-8") from None
    except (MultiPartException, ValueError, RecursionError):
        raise _invalid("the body is neither valid JSON nor a valid form of text fields") from None


async def _read_body(request: Request, max_size: int) -> bytes:
    body, more = bytearray(), True
    stated = int(request.headers.get("content-length", 0))  # a chunked body states no size
    while len(request.scope["query_string"]) + max(stated, len(body)) <= max_size:
        if not more:
            return bytes(body)
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message["body"]
        more = message["more_body"]
    raise Refusal(413, f"The request is larger than {max_size} bytes. Send the text in several requests.", unread=more)


def _json_object(body: bytes) -> dict[str, Any]:
    values = json.loads(body)
    if not isinstance(values, dict):
        raise _invalid("the JSON must be an object")
    return values


def _url_encoded(data: bytes) -> dict[str, Any]:
    pairs = parse_qsl(data.decode(), keep_blank_values=True, errors="strict", max_num_fields=2 * MAX_TEXTS)
    return _fields(pairs)


def _fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns the fields of a form. One that is repeated becomes a list."""
    lists: dict[str, list[Any]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


async def _once(body: bytes) -> AsyncGenerator[bytes, None]:
    yield body


def _invalid(problem: str) -> Refusal:
    return Refusal(400, f"Invalid request: {problem}.")
