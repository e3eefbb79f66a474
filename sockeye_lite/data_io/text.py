"""The one reader of users' text: any usual encoding, line end or gzip in, normalised lines out."""

import codecs
import contextlib
import gzip
import io
import itertools
import logging
import os
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, reading
from sockeye_lite.core.options import Options, option

logger = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
STDIN = "-"
_BLOCK_BYTES = 1 << 16
_BOMS = {  # UTF-32's little-endian mark begins like UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_ARCHIVES = {
    b"PK\x03\x04": "zip or spreadsheet",
    b"\xfd7zXZ": "xz",
    b"BZh91AY&SY": "bzip2",
    b"\x28\xb5\x2f\xfd": "zstd",
}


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


def display_name(path: StrPath) -> str:
    return "standard input" if path == STDIN else os.fspath(path)


def normalize(text: str) -> str:
    """Composes accents, and drops the byte order marks that joining files leaves behind."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def read_lines(path: StrPath, encoding: str | None = None) -> Iterator[str]:
    return itertools.chain.from_iterable(read_line_groups(path, encoding))


def read_line_groups(path: StrPath, encoding: str | None = None) -> Iterator[list[str]]:
    """Yields lines as they arrive, without their ends.

    LF and CRLF end a line. A lone CR does so only in a file without any LF, and nothing else ever does.
    """
    name, done, pending, line_end = display_name(path), 0, "", ""
    try:
        for text in _decode(path, encoding):
            pending += text
            if not line_end and "\n" in text:
                line_end = "\n"
            elif not line_end and len(pending) > MAX_LINE_CHARACTERS and "\r" in pending:
                line_end = "\r"
            if line_end == "\r" and "\n" in pending:
                raise _Unreadable("lines end in CR at first and in LF later. Use one kind of line end")
            *lines, pending = pending.replace("\r\n", "\n").split(line_end or "\n")
            if max(len(pending), len(lines[0]) if lines else 0) > MAX_LINE_CHARACTERS:
                overlong = done + 1 + (len(lines) if len(pending) > MAX_LINE_CHARACTERS else 0)
                raise InputError(
                    f"{name}, line {overlong}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
                )
            if lines:
                done += len(lines)
                yield normalize("\n".join(lines)).split("\n")
    except _Unreadable as problem:
        done += 0 if line_end else pending.count("\r")
        raise InputError(f"{name}, line {done + 1}: {problem}.") from None
    if last := normalize(pending):
        yield [last] if line_end == "\n" else last.removesuffix("\r").split("\r")


class _Unreadable(Exception):
    """A fault right after the text that has been yielded."""


def _decode(path: StrPath, encoding: str | None) -> Iterator[str]:
    blocks = _blocks(path)
    head = b""
    for block in blocks:
        head += block
        if not any(mark.startswith(head) for mark in _BOMS):
            break
    codec = _choose_codec(path, head, encoding)
    decoder = codecs.getincrementaldecoder(codec)()
    for block in itertools.chain([head] if head else [], blocks, [b""]):
        before = decoder.getstate()
        try:
            yield decoder.decode(block, final=not block)
        except UnicodeError:
            decoder.setstate(before)
            readable = []
            with contextlib.suppress(UnicodeError):
                for place in range(len(block)):
                    readable.append(decoder.decode(block[place : place + 1]))
            yield "".join(readable)
            raise _Unreadable(
                f"not valid {codec.upper()}. If the file has another encoding, name it, as in --encoding latin-1"
            ) from None


def _choose_codec(path: StrPath, head: bytes, encoding: str | None) -> str:
    for magic, kind in _ARCHIVES.items():
        if head.startswith(magic):
            raise InputError(f"{display_name(path)} is a {kind} file. Give plain or gzipped text.")
    if marked := next((codec for mark, codec in _BOMS.items() if head.startswith(mark)), None):
        return marked
    if encoding is None and len(head) >= 8 and head.count(0) > len(head) / 4:
        order = "le" if head[1::2].count(0) > head[::2].count(0) else "be"
        raise _Unreadable(f"this looks like UTF-16 without a BOM. If so, pass --encoding utf-16-{order}")
    if encoding and codecs.lookup(encoding).name != "utf-8" and _is_evidently_utf8(path):
        logger.info("%s is UTF-8, so --encoding does not apply to it.", path)
        return "utf-8"
    return encoding or "utf-8"


def _is_evidently_utf8(path: StrPath) -> bool:
    """One --encoding serves all of a command's files, and it would garble those that are UTF-8 already."""
    if path == STDIN or not os.path.isfile(path):
        return False
    decoder, beyond_ascii, wide = codecs.getincrementaldecoder("utf-8")(), False, False
    try:
        for block in _blocks(path):
            beyond_ascii |= not decoder.decode(block).isascii()
            wide |= b"\0" in block or b"\x1b" in block
        decoder.decode(b"", final=True)
    except UnicodeError:
        return False
    return beyond_ascii or not wide


def _blocks(path: StrPath) -> Iterator[bytes]:
    with reading(display_name(path)), contextlib.ExitStack() as stack:
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
        stream = file if isinstance(file, io.BufferedReader) else io.BufferedReader(file)  # type: ignore[type-var]
        source = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        try:
            while block := source.read1(_BLOCK_BYTES):
                yield block
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _Unreadable(f"the gzip data is cut off or damaged ({error})") from None
