"""Reads users' text files: decompresses, decodes, splits into lines and normalises them."""

import codecs
import contextlib
import importlib
import io
import itertools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import webencodings

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.files import StrPath, reading
from sockeye_lite.core.options import Options, option
from sockeye_lite.data_io.files.detection import MO_MAGIC, declared_encoding, is_only_preamble
from sockeye_lite.data_io.files.pipes import STDIN, Pipes, display_name
from sockeye_lite.tokenization.sentences import normalize

T = TypeVar("T")
logger = logging.getLogger(__name__)

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 1 << 24
_LINE_BREAK_OR_TAB = re.compile(r"[\t\n\r]")

MAX_LINE_CHARACTERS = 1_000_000
MAX_BINARY_BYTES = 1 << 28
ZIP_MAGIC = b"PK\x03\x04"
_BLOCK_BYTES = 1 << 16
_NO_TEXT = {
    ZIP_MAGIC: "a zip file or a spreadsheet, not plain text. Unpack it, or, if it is an Excel workbook, name its "
    "column or give it as --parallel",
    **dict.fromkeys(MO_MAGIC, "a compiled catalogue (MO), not plain text. --parallel reads its pairs"),
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": "an old Office file (xls or doc). Save it as xlsx, CSV or plain text",
}
_COMPRESSIONS = {  # how the data begins, and the module that reads it
    "gzip": (rb"\x1f\x8b", "gzip"),
    "xz": (rb"\xfd7zXZ", "lzma"),
    "bzip2": (rb"BZh[1-9]1AY&SY", "bz2"),
    "zstd": (rb"\x28\xb5\x2f\xfd", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"),
}
# Bytes that cannot be decoded become this lone surrogate, which no valid text holds. That tells their line.
INVALID, _MARKING = "\udcff", "sockeye-lite"
codecs.register_error(_MARKING, lambda error: (INVALID, getattr(error, "end", 0)))


@dataclass(frozen=True)
class TextChunk:
    origin: str  # the names of its files
    line_numbers: Sequence[int]
    columns: list[list[str]]  # source, target, then the source's factors
    is_line_aligned: bool = False  # its sides come from two files
    languages: tuple[str, str] = ("", "")  # as far as its files name them

    @contextlib.contextmanager
    def naming_origin(self) -> Iterator[None]:
        """Puts the names of the files before the message of an `InputError` that knows only the line."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


def one_line(text: str) -> str:
    """Returns text without surrounding space, and with one space for each line break or tab and the space around it."""
    if text.isprintable():
        return text.strip()
    return " ".join(filter(None, (part.strip(" ") for part in _LINE_BREAK_OR_TAB.split(text)))).strip()


def in_chunks(rows: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Groups rows into lists of the size of a chunk. Very long rows make shorter lists."""
    rest = iter(rows)
    while True:
        chunk: list[T] = []
        size = 0
        while len(chunk) < _CHUNK_ROWS and size < _CHUNK_CHARACTERS and (part := list(itertools.islice(rest, 64))):
            chunk += part
            size += sum(map(characters, part))
        if not chunk:
            return
        yield chunk


class _Encoding(str):
    def __init__(self, name: str) -> None:
        try:
            b"text".decode(name, "ignore")
        except (LookupError, UnicodeError):
            raise ValueError("the name of a text encoding, such as latin-1") from None


@dataclass(frozen=True)
class TextOptions(Options):
    """Data"""

    encoding: _Encoding | None = option(None, "For text that is neither UTF-8 nor marked by a BOM.")


def read_lines(path: StrPath, encoding: str | None = None) -> Iterator[str]:
    return TextFile(path, encoding).lines()


class TextFile:
    """A file or pipe, which is read once from its start. It may be compressed."""

    def __init__(
        self,
        path: StrPath,
        encoding: str | None = None,
        *,
        pipes: Pipes | None = None,
        warnings: set[str] | None = None,
        strict: bool = True,
        verbatim: bool = False,
    ) -> None:
        """`warnings` collects those that were given, so that a second pass over the file does not repeat them.

        Unless `strict`, bytes that cannot be decoded are read as `INVALID`. `verbatim` is that of `normalize`.
        """
        self.name, self.verbatim = display_name(path), verbatim
        self._path, self._encoding, self._pipes, self._strict = path, encoding, pipes, strict
        self._warnings = set() if warnings is None else warnings
        self._lines_read = 0
        self._later_bytes = self._blocks()
        self._rest = self._decode()

    def warn(self, message: str, level: int = logging.WARNING) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.log(level, "%s", message)

    def note(self, message: str) -> None:
        self.warn(message, logging.INFO)

    def is_same_file(self, other: "TextFile") -> bool:
        with contextlib.suppress(OSError):
            return self._path == other._path or os.path.samefile(self._path, other._path)
        return False

    @cached_property
    def first_bytes(self) -> bytes:
        """The beginning of the decompressed data, which is long enough to show its encoding and its format."""
        head = b""
        while not head or is_only_preamble(head):
            if not (block := next(self._later_bytes, b"")):
                break
            head += block
        return head

    def read_bytes(self) -> bytes:
        """Returns all of a binary file, decompressed."""
        content = bytearray(self.first_bytes)
        for block in self._later_bytes:
            content += block
            if len(content) > MAX_BINARY_BYTES:
                raise InputError(f"{self.name} is larger than {MAX_BINARY_BYTES >> 20} MiB, the limit for its format.")
        return bytes(content)

    @cached_property
    def head(self) -> str:
        """The beginning of the text, by which a reader recognises its format. Looking at it consumes nothing."""
        return next(self._rest, "")

    def text(self) -> Iterator[str]:
        """Yields the decoded text, block by block as it arrives."""
        yield self.head
        yield from self._rest

    def valid_text(self) -> Iterator[str]:
        """Yields the blocks of `text`, and refuses bytes that cannot be decoded."""
        for text in self.text():
            self._require_valid(text)
            self._lines_read += text.count("\n")
            yield text

    def whole_text(self) -> str:
        """Returns all text of a document. It keeps the BOM of UTF-8, which some players of subtitles need."""
        return "\ufeff" * self.first_bytes.startswith(codecs.BOM_UTF8) + "".join(self.valid_text())

    def lines(self) -> Iterator[str]:
        return itertools.chain.from_iterable(self.line_groups())

    def line_groups(self) -> Iterator[list[str]]:
        """Yields normalised lines without their ends, as many at a time as have arrived."""
        for text in self._whole_lines():
            self._require_valid(text)
            lines = normalize(text, self.verbatim).split("\n")
            self._lines_read += len(lines)
            yield lines

    def _require_valid(self, text: str) -> None:
        if self._strict and INVALID in text:
            raise self._error(
                f"not valid {self._encoding.upper() if self._encoding else 'UTF-8'}. "
                "If the file has another encoding, name it, as in --encoding latin-1",
                text.count("\n", 0, text.index(INVALID)),
            )

    def _whole_lines(self) -> Iterator[str]:
        """Yields runs of whole lines, joined by LF. A lone CR ends a line only in a file without any LF."""
        pending, line_end = "", ""
        for text in self.text():
            pending = (pending + text).replace("\r\n", "\n")
            if "\n" in text and line_end == "\r":
                raise self._error("lines end in CR at first and in LF later. Use one kind of line end")
            if not line_end and ("\n" in text or len(pending) > MAX_LINE_CHARACTERS):
                line_end = "\n" if "\n" in text else "\r"
            end = line_end or "\n"
            if len(pending.partition(end)[0]) > MAX_LINE_CHARACTERS:
                raise self._error(f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            whole, found, pending = pending.rpartition(end)
            if found:
                yield whole.replace(end, "\n")
        if pending.strip("\ufeff"):
            yield pending if line_end == "\n" else pending.removesuffix("\r").replace("\r", "\n")

    def _decode(self) -> Iterator[str]:
        """A BOM names the encoding, or else the file's own declaration does, or --encoding. The default is UTF-8."""
        self._require_text(self.first_bytes)
        name = declared_encoding(self.first_bytes) or self._encoding or "utf-8"
        blocks = itertools.chain([self.first_bytes], self._later_bytes)
        try:
            text, used = webencodings.iter_decode(blocks, webencodings.Encoding(name, codecs.lookup(name)), _MARKING)
            self._encoding, head = used.name, next(text, "")
            if head.count("\0") > max(1, len(head) / 4):
                raise self._error("it is full of NUL characters. If it is UTF-16, pass --encoding utf-16-le or -be")
            yield from itertools.chain([head], text)
        except UnicodeError as error:
            raise self._error(f"not valid {name.upper()} ({error})") from None

    def _require_text(self, head: bytes) -> None:
        for magic, problem in _NO_TEXT.items():
            if head.startswith(magic):
                raise InputError(f"{self.name} is {problem}.")

    def _blocks(self) -> Iterator[bytes]:
        with reading(self.name), contextlib.ExitStack() as stack:
            from_stdin = self._path == STDIN and not self._pipes
            raw: Any = (
                sys.stdin.buffer if from_stdin else stack.enter_context((self._pipes or Pipes()).open(self._path))
            )
            file = raw if isinstance(raw, io.BufferedReader) else io.BufferedReader(raw)
            kind = next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, file.peek(10))), None)
            stream = importlib.import_module(_COMPRESSIONS[kind][1]).open(file) if kind else file
            try:
                yield from iter(lambda: stream.read1(_BLOCK_BYTES), b"")
            except Exception as error:  # each decompressor has its own kinds
                if not kind or isinstance(error, InputError | RunError):
                    raise
                raise self._error(f"the {kind} data is cut off or damaged ({error})") from None

    def _error(self, problem: str, lines_ahead: int = 0) -> InputError:
        return InputError(f"{self.name}, line {self._lines_read + lines_ahead + 1}: {problem}.")
