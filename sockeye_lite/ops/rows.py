"""Packed rows: sentences laid end to end as (tokens, width), without padding.

`Rows` stands for a layout while a graph is built. `Packing` gives its arrays, under the same names, when it runs.
Shapes: B sentences, T tokens, L the longest sentence.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from sockeye_lite.core.aliases import alias
from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.seeds import derive_seed

SINUSOID_BASE = 10000


@dataclass(frozen=True)
class Dropout:
    """One place in a model that drops out."""

    rate: float
    noise: Symbol
    site: int
    rows: Symbol | None = None  # if it acts on a selection of the packed rows: their numbers


def sinusoids(positions: np.ndarray, width: int, base: int = SINUSOID_BASE) -> np.ndarray:
    """(N,) to (N, width): all the sines, then all the cosines. Their frequencies fall from 1 to about 1 / `base`."""
    angles = positions[:, None] / base ** (np.arange(width // 2) * 2 / width)
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@lru_cache(maxsize=1024)
def _sinusoids_at(position: int, width: int, base: int) -> np.ndarray:
    return sinusoids(np.array([position]), width, base)


class Rows:
    def __init__(self, name: str, *, training: bool = False, longest: int | None = None) -> None:
        self.name = name
        self.training = training
        self.longest = longest  # L, known only to networks that are unrolled in time
        self._inputs: dict[str, Symbol] = {}
        self._sites: Iterator[int] = itertools.count()

    def input(self, array: str, *arguments: int) -> Symbol:
        """The attribute of `Packing` with this name, or with `arguments` the result of that method."""
        key = ".".join([array, *map(str, arguments)])
        if key not in self._inputs:
            variable = mx.sym.var(f"{self.name}:{key}")
            self._inputs[key] = mx.sym.BlockGrad(variable) if self.training else variable
        return self._inputs[key]

    def dropout(self, rate: float, rows: Symbol | None = None) -> Dropout | None:
        return Dropout(rate, self.input("noise"), next(self._sites), rows) if self.training and rate else None

    def pad(self, rows: Symbol) -> Symbol:
        """(T, D) to (B, L, D). The padding repeats each sentence's last row."""
        return mx.sym.take(rows, self.input("padded"))

    def unpad(self, padded: Symbol) -> Symbol:
        """(B, L, D) to (T, D)."""
        return mx.sym.take(mx.sym.reshape(padded, (-3, 0)), self.input("unpadded"))

    def split_heads(self, rows: Symbol, heads: int, parts: int = 1) -> list[Symbol]:
        """(T, parts x D) to that many of (B x heads, L, D / heads), padded."""
        slices = mx.sym.reshape(mx.sym.reshape(rows, (0, parts * heads, -1)), (-3, 0))
        return [mx.sym.take(slices, self.input("padded_heads", heads, parts, part)) for part in range(parts)]

    def join_heads(self, padded: Symbol, heads: int) -> Symbol:
        """(B x heads, L, D / heads) to (T, D)."""
        return mx.sym.flatten(mx.sym.take(mx.sym.reshape(padded, (-3, 0)), self.input("unpadded_heads", heads)))

    def reverse(self, rows: Symbol) -> Symbol:
        """(T, D), with each sentence read backwards."""
        return mx.sym.take(rows, self.input("reversed"))

    def steps(self, rows: Symbol) -> list[Symbol]:
        """(T, D) to L times (B, D), padded. It needs `longest`."""
        by_step = mx.sym.take(rows, self.input("padded_by_step"))
        return list(mx.sym.split(by_step, self.longest, axis=0, squeeze_axis=True))


class Packing:
    def __init__(
        self, lengths: np.ndarray, starts: np.ndarray | None = None, *, seed: int = 0, first_row: int = 0, step: int = 0
    ) -> None:
        """`starts` lets sentences be left out. `first_row` is the place of these rows in the whole batch.

        In a search, the rows are hypotheses, and `step` is the position of them all.
        """
        self.lengths = lengths.astype(np.int32)
        self.starts = (lengths.cumsum() - lengths if starts is None else starts).astype(np.int32)
        self._seed = seed
        self._first_row = first_row
        self._step = step

    def select(self, sentences: np.ndarray) -> "Packing":
        return Packing(self.lengths[sentences], self.starts[sentences])

    def array(self, key: str) -> np.ndarray:
        """The value of an input that `Rows.input` has declared."""
        name, *arguments = key.split(".")
        found: np.ndarray = getattr(self, name)(*map(int, arguments)) if arguments else getattr(self, name)
        return found

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def ends(self) -> np.ndarray:
        """(B,): each sentence's last row."""
        return self.starts + self.lengths - 1

    @cached_property
    def sentences(self) -> np.ndarray:
        """(T,): each row's sentence."""
        return self.unpadded // np.int32(self.longest)

    @cached_property
    def reversed(self) -> np.ndarray:
        """(T,): the row that lies as far from the sentence's end as this one does from its start."""
        return self.ends[self.sentences] - self.positions

    def windows(self, width: int, behind: int) -> np.ndarray:
        """(T, width): each row's neighbours, from `behind` rows back. Outside its sentence, the number is T."""
        places = self.positions[:, None] + np.arange(-behind, width - behind, dtype=np.int32)
        inside = (places >= 0) & (places < self.lengths[self.sentences, None])
        return np.where(inside, self.starts[self.sentences, None] + places, np.int32(len(places)))

    def live(self, step: int) -> np.ndarray:
        """The sentences that have a token at this position."""
        return np.flatnonzero(self.lengths > step).astype(np.int32)

    def live_rows(self, step: int) -> np.ndarray:
        """The rows of those tokens."""
        return self.starts[self.lengths > step] + np.int32(step)

    def live_parents(self, step: int) -> np.ndarray:
        """The places of those sentences among the live ones of the step before."""
        return np.flatnonzero(self.lengths[self.lengths >= step] > step).astype(np.int32)

    @cached_property
    def from_steps(self) -> np.ndarray:
        """(T,): each row's place when the live rows of all steps are laid end to end."""
        return np.argsort(np.argsort(self.positions, kind="stable")).astype(np.int32)

    @cached_property
    def spans(self) -> np.ndarray:
        """(B, 2): each sentence's first row and length."""
        return np.array([self.starts, self.lengths]).T.copy()

    @cached_property
    def positions(self) -> np.ndarray:
        """(T,): each row's place in its sentence."""
        return self.unpadded % np.int32(self.longest)

    @cached_property
    def ramp(self) -> np.ndarray:
        """(L,): 0, 1, 2 and so on."""
        return np.arange(self.longest, dtype=np.float32)

    def sinusoids(self, width: int, base: int = SINUSOID_BASE) -> np.ndarray:
        """(L, width): those of each position."""
        return sinusoids(self.ramp, width, base)

    def step_sinusoids(self, width: int, base: int = SINUSOID_BASE) -> np.ndarray:
        """(1, width)."""
        return _sinusoids_at(self._step, width, base)

    @cached_property
    def mask(self) -> np.ndarray:
        """(B, L): 1 for a token, 0 for padding."""
        return (self.ramp < self.lengths[:, None]).astype(np.float32)

    @cached_property
    def padded(self) -> np.ndarray:
        """(B, L): the row that belongs in each cell."""
        return self.starts[:, None] + np.minimum(self.ramp.astype(np.int32), self.lengths[:, None] - 1)

    @cached_property
    def padded_by_step(self) -> np.ndarray:
        """(L, B)."""
        return np.ascontiguousarray(self.padded.T)

    @cached_property
    def unpadded(self) -> np.ndarray:
        """(T,): the cell, of B x L, that belongs in each row."""
        return np.flatnonzero(self.mask).astype(np.int32)

    def head_sentences(self, heads: int) -> np.ndarray:
        """(B x heads, L): each cell's sentence."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), heads * self.longest).reshape(-1, self.longest)

    def padded_heads(self, heads: int, parts: int, part: int) -> np.ndarray:
        """(B x heads, L): the slice that belongs in each cell, when each row is cut into parts x heads slices."""
        slices = (self.padded[:, None] * parts + part) * heads + np.arange(heads, dtype=np.int32)[:, None]
        return slices.reshape(-1, self.longest)

    def unpadded_heads(self, heads: int) -> np.ndarray:
        """(T, heads): the cell, of B x heads x L, that belongs in each slice."""
        sequences = self.sentences[:, None] * heads + np.arange(heads, dtype=np.int32)
        return sequences * self.longest + self.positions[:, None]

    def visible(self, heads: int, causal: int) -> np.ndarray:
        """(B x heads, L): how many of its own sentence's rows each cell may attend to."""
        lengths = self.lengths[self.head_sentences(heads)]
        return np.minimum(lengths, np.arange(1, self.longest + 1, dtype=np.int32)) if causal else lengths

    @cached_property
    def noise(self) -> np.ndarray:
        """(2,): what fused dropout masks are a hash of. How a batch is split has no effect on them."""
        return np.array([self._seed, self._first_row], np.int32)

    @property
    def reference_seed(self) -> int:
        """For MXNet's own generator, whose masks do depend on the split."""
        return derive_seed(self._seed, self._first_row)

    stock_seed = alias("reference_seed")
