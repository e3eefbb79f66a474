"""The text of a corpus's unknown tokens, which a model needs to learn which of them it should copy.

The file has a line for each block with any: the block's number, a CRC-32, and the tokens of both sides as JSON.
"""

import json
import mmap
import re
import zlib
from collections.abc import Sequence
from functools import cached_property

from sockeye_lite.core.errors import InputError

SPELLINGS = "unknown-tokens"
_HEADING = re.compile(rb"^(\d{1,18}) (\d{1,10}) ", re.MULTILINE)


def spellings_line(block: int, source: Sequence[str], target: Sequence[str]) -> bytes:
    """Returns the line for a block with these unknown tokens, or nothing if it has none."""
    content = json.dumps([source, target], separators=(",", ":")).encode()
    return b"%d %d %s\n" % (block, zlib.crc32(content), content) if source or target else b""


class Spellings:
    """Reads such a file. Data that release 0.1 prepared has none, which reads like an empty one."""

    def __init__(self, content: bytes | mmap.mmap = b"", origin: str = "") -> None:
        self._content, self._origin = content, origin

    def __bool__(self) -> bool:
        return bool(self._content)

    @cached_property
    def _lines(self) -> dict[int, tuple[int, int]]:
        """For each block, the checksum of its tokens and where they begin."""
        return {int(each[1]): (int(each[2]), each.end()) for each in _HEADING.finditer(self._content)}

    def of_block(self, block: int, counts: Sequence[int]) -> list[list[str]] | None:
        """Returns the unknown tokens of the source and of the target, of which the block has these `counts`."""
        if not (self and any(counts)):
            return None
        checksum, start = self._lines.get(block, (-1, 0))
        content = self._content[start : self._content.find(b"\n", start)]
        sides: list[list[str]] = json.loads(content) if zlib.crc32(content) == checksum else []
        if list(map(len, sides)) != list(counts):
            raise InputError(f"{self._origin} is damaged. Prepare the data again.")
        return sides
