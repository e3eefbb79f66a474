"""A corpus of ids, in memory or mapped from disk, read in checksummed blocks.

The file has a line for each block with any: the block's number, a CRC-32, and the tokens of both sides as JSON.
"""

import dataclasses
import hashlib
import json
import mmap
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

SPELLINGS = "unknown-tokens"
_HEADING = re.compile(rb"^(\d{1,18}) (\d{1,10}) ", re.MULTILINE)

BLOCK_PAIRS = 256
# Little-endian int32: (tokens, 1 + factors), (tokens, 1) and (pairs, 2).
SOURCE_IDS, TARGET_IDS, LENGTHS = ARRAY_NAMES = ("source.ids", "target.ids", "lengths")
LINKS = "target.links"  # little-endian int64, (tokens,), only with word alignments

Buffer = bytes | mmap.mmap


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


@dataclass(frozen=True, eq=False)
class Corpus:
    """Training pairs as ids, with the tokenizers that encoded them. `read_corpus` makes one."""

    name: str
    tokenizers: TokenizerSet
    buffers: Mapping[str, Buffer]
    index: np.ndarray  # (blocks + 1, 4) int64: where each block starts in the three buffers, and its CRC-32
    max_lengths: tuple[int, int]
    length_ratio: tuple[float, float]
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    spellings: Spellings = field(default_factory=Spellings)

    @property
    def has_links(self) -> bool:
        return bool(self.buffers.get(LINKS))

    @property
    def blocks(self) -> int:
        return len(self.index) - 1

    @property
    def _stored_pairs(self) -> int:
        return int(self.index[-1, 2]) // 8

    def __len__(self) -> int:
        return self._stored_pairs - len(self.held_out)

    @property
    def target_tokens(self) -> int:
        return int(self.index[-1, 1]) // 4 + self._stored_pairs

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.index.tobytes() + self.held_out.tobytes()).hexdigest()
        return f"{len(self)} pairs, checksum {digest[:16]}"

    def block(self, number: int) -> Pairs:
        """Returns the pairs of one block, without those that are held out."""
        pairs = self._stored_block(number)
        held = self._held_out_in(number)
        return pairs.take(np.delete(np.arange(len(pairs)), held)) if len(held) else pairs

    def verify(self) -> None:
        """Refuses a corpus in which any block's checksum is wrong."""
        for number in range(self.blocks):
            self._stored_block(number)

    def hold_out(self, count: int) -> tuple["Corpus", Pairs]:
        """Returns the corpus without `count` pairs, and those pairs. No seed changes which, so runs stay comparable."""
        chosen = self.draw(count)
        return self.without(chosen), self.take(chosen)

    def draw(self, count: int) -> np.ndarray:
        """Returns the sorted numbers of `count` pairs, which are always the same."""
        if not 0 < count <= len(self):
            raise InputError(f"Cannot hold out {count} of the {len(self)} pairs of {self.name}.")
        ranks = np.sort(generator(0, "validation").choice(len(self), count, replace=False))
        # Each rank among the remaining pairs moves past the pairs that are held out already.
        return ranks + np.searchsorted(self.held_out - np.arange(len(self.held_out)), ranks, side="right")

    def take(self, numbers: np.ndarray) -> Pairs:
        """Returns the stored pairs with these sorted numbers."""
        blocks, places = np.divmod(numbers, BLOCK_PAIRS)
        return Pairs.join([self._stored_block(each).take(places[blocks == each]) for each in np.unique(blocks)])

    def texts(self, pairs: Pairs) -> tuple[list[str], list[str]]:
        """Returns the sources of some of its pairs as a user would give them, without the prefix, and their targets."""
        source, target = self.tokenizers.source, self.tokenizers.target
        sources = []
        for number, prefix in enumerate(self.tokenizers.prefix_lengths(pairs.source).tolist()):
            tokens = pairs.source.tokens(number, source.vocab.decode)
            tag = source.split_tag(tokens[0] if source.pretrained else source.detokenize(tokens[:prefix]))[0]
            sources.append(f"{tag} {source.detokenize(tokens[prefix:]).strip()}".strip())
        return sources, [
            target.detokenize(pairs.target.tokens(each, target.vocab.decode)) for each in range(len(pairs))
        ]

    def without(self, numbers: np.ndarray) -> "Corpus":
        """Returns the corpus with these stored pairs held out."""
        return dataclasses.replace(self, held_out=np.union1d(self.held_out, numbers))

    def only_held_out(self) -> "Corpus":
        """Returns the corpus of the pairs that this one lacks."""
        return dataclasses.replace(self, held_out=np.setdiff1d(np.arange(self._stored_pairs), self.held_out))

    def stored_blocks(self, first: int, end: int) -> Pairs:
        """Returns all pairs of a range of blocks, held out or not, without checking them."""
        return self._as_pairs(self._read_blocks(first, end))

    def _held_out_in(self, block: int) -> np.ndarray:
        first, end = np.searchsorted(self.held_out, [block * BLOCK_PAIRS, (block + 1) * BLOCK_PAIRS])
        return self.held_out[first:end] - block * BLOCK_PAIRS

    def _stored_block(self, number: int) -> Pairs:
        parts = self._read_blocks(number, number + 1)
        if zlib.crc32(b"".join(parts)) != self.index[number, 3]:
            raise InputError(f"{self.name} is damaged near pair {number * BLOCK_PAIRS + 1}. Prepare the data again.")
        return self._with_spellings(self._as_pairs(parts), number)

    def _with_spellings(self, pairs: Pairs, block: int) -> Pairs:
        source = np.flatnonzero(pairs.source.ids[:, 0] == self.tokenizers.source.special.unk)
        target = np.flatnonzero(pairs.target.ids[:, 0] == self.tokenizers.target.special.unk)
        if texts := self.spellings.of_block(block, (len(source), len(target))):
            return Pairs(pairs.source.spelled(source, texts[0]), pairs.target.spelled(target, texts[1]))
        return pairs

    def _read_blocks(self, first: int, end: int) -> list[bytes]:
        parts = [_read(self.buffers[name], *self.index[[first, end], i]) for i, name in enumerate(ARRAY_NAMES)]
        return [*parts, _read(self.buffers.get(LINKS, b""), *2 * self.index[[first, end], 1])]

    def _as_pairs(self, parts: list[bytes]) -> Pairs:
        source, target, lengths = (np.frombuffer(part, "<i4") for part in parts[:3])
        links = np.frombuffer(parts[3], "<i8") if self.has_links else None
        return Pairs(
            Sentences(source.reshape(-1, 1 + len(self.tokenizers.factor_vocabs)), lengths[0::2]),
            Sentences(target.reshape(-1, 1), lengths[1::2], links=links),
        )


def _read(buffer: Buffer, start: int, end: int) -> bytes:
    content = buffer[start:end]
    if isinstance(buffer, mmap.mmap):
        buffer.madvise(mmap.MADV_DONTNEED)  # or the process would grow with every page that it has read
    return content
