"""Packed rows: sentences laid end to end as (tokens, width), with the tables that depend on their positions.

While a graph is built, `Rows` declares the index arrays that it needs as inputs. When the graph runs, `Packing`
computes those arrays, under the same names, from the lengths of the sentences.
Shapes: B sentences, T tokens, L the longest sentence. A cell is one place in the padded (B, L) form.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.seeds import derive_seed

SINUSOID_BASE = 10000


def wavelengths(width: int, base: int, endpoint: bool) -> np.ndarray:
    """Returns the positions per radian (width / 2,), from 1 towards `base`. With `endpoint` the last one reaches it."""
    return np.asarray(base ** (np.arange(width // 2) * 2 / (width - 2 if endpoint else width)))


def sinusoids(positions: np.ndarray, width: int, base: int = SINUSOID_BASE, endpoint: bool = False) -> np.ndarray:
    """Returns the sinusoids (N, width) of `positions` (N,) at the `wavelengths`: all sines, then all cosines."""
    angles = positions[:, None] / wavelengths(width, base, endpoint)
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@lru_cache(maxsize=1024)
def sinusoids_at(position: int, width: int, base: int, endpoint: bool) -> np.ndarray:
    """Returns the sinusoids (1, width) of one position. They are cached, since each step of a search needs them."""
    return sinusoids(np.array([position]), width, base, endpoint)


def relative_buckets(distances: np.ndarray, buckets: int, max_distance: int, causal: bool) -> np.ndarray:
    """Returns T5's bucket for each of `distances`, which are query positions minus key positions.

    Unless `causal`, the upper half of the buckets is for keys after the query. In each direction, half of the buckets
    hold one distance each, and the others grow logarithmically up to `max_distance`.
    """
    count = buckets if causal else buckets // 2
    exact = count // 2
    sizes = np.maximum(distances, 0) if causal else np.abs(distances)
    growth = np.log(np.maximum(sizes, exact) / exact) / np.log(max_distance / exact)
    # Rounding must not push a distance that begins a bucket into the one before.
    far = np.minimum(exact + (growth * (count - exact) + 1e-9).astype(np.int32), count - 1)
    first = 0 if causal else count * (distances < 0)
    return (first + np.where(sizes < exact, sizes, far)).astype(np.int32)


@dataclass(frozen=True)
class Dropout:
    """The dropout at one place in a model. `Rows.dropout` makes one."""

    rate: float
    noise: Symbol  # see `Packing.noise`
    site: int  # tells the places in a model apart, so that each has its own mask
    rows: Symbol | None = None  # if it acts on a selection of the packed rows: their numbers


class Rows:
    """The layout of packed rows, as inputs of a graph."""

    def __init__(self, name: str, *, training: bool = False, longest: int | None = None) -> None:
        self.name = name
        self.training = training
        self.longest = longest  # L, known only to networks that are unrolled in time
        # What a graph may output beside its result. Each function builds one such symbol, if it is wanted.
        self.taps: dict[str, Callable[[], Symbol]] = {}
        self._inputs: dict[str, Symbol] = {}
        self._sites: Iterator[int] = itertools.count()

    def input(self, array: str, *arguments: int) -> Symbol:
        """Returns the graph input for the attribute `array` of `Packing`, or for that method with `arguments`."""
        key = ".".join([array, *map(str, arguments)])
        if key not in self._inputs:
            variable = mx.sym.var(f"{self.name}:{key}")
            self._inputs[key] = mx.sym.BlockGrad(variable) if self.training else variable
        return self._inputs[key]

    def with_features_apart(self) -> "Rows":
        """Returns the same rows, with each feature as a sentence of its own, which has no context or order."""
        other = copy.copy(self)
        other.name, other._inputs = f"{self.name}:features_apart", {}
        return other

    def dropout(self, rate: float, rows: Symbol | None = None) -> Dropout | None:
        """Returns the dropout for one more place in the model, or None outside training or at a rate of 0."""
        return Dropout(rate, self.input("noise"), next(self._sites), rows) if self.training and rate else None

    def pad(self, rows: Symbol) -> Symbol:
        """Pads `rows` (T, D) to (B, L, D). The padding repeats each sentence's last row."""
        return mx.sym.take(rows, self.input("padded"))

    def unpad(self, padded: Symbol) -> Symbol:
        """Packs `padded` (B, L, D) into (T, D)."""
        return mx.sym.take(mx.sym.reshape(padded, (-3, 0)), self.input("unpadded"))

    def split_heads(self, rows: Symbol, heads: int, parts: int = 1) -> list[Symbol]:
        """Splits `rows` (T, parts x D) into `parts` padded tensors of (B x heads, L, D / heads)."""
        slices = mx.sym.reshape(mx.sym.reshape(rows, (0, parts * heads, -1)), (-3, 0))
        return [mx.sym.take(slices, self.input("padded_heads", heads, parts, part)) for part in range(parts)]

    def join_heads(self, padded: Symbol, heads: int) -> Symbol:
        """Packs the heads of `padded` (B x heads, L, D / heads) into (T, D)."""
        return mx.sym.flatten(mx.sym.take(mx.sym.reshape(padded, (-3, 0)), self.input("unpadded_heads", heads)))

    def reverse(self, rows: Symbol) -> Symbol:
        """Reverses each sentence of `rows` (T, D)."""
        return mx.sym.take(rows, self.input("reversed"))

    def steps(self, rows: Symbol) -> list[Symbol]:
        """Splits `rows` (T, D) into L padded time steps of (B, D). It needs `longest`."""
        by_step = mx.sym.take(rows, self.input("padded_by_step"))
        return list(mx.sym.split(by_step, self.longest, axis=0, squeeze_axis=True))


class Packing:
    """The layout of one batch's packed rows, as the arrays that a graph's `Rows` asks for.

    `starts` lets sentences be left out. `features` counts the tokens such as <PST> with which each begins.
    `first_row` is the place of these rows in the whole batch.
    In a search, the rows are hypotheses, and `step` is the position of them all.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        starts: np.ndarray | None = None,
        *,
        features: np.ndarray | None = None,
        seed: int = 0,
        first_row: int = 0,
        step: int = 0,
    ) -> None:
        self.lengths = lengths.astype(np.int32)
        self.starts = (lengths.cumsum() - lengths if starts is None else starts).astype(np.int32)
        self.features = np.zeros_like(self.lengths) if features is None else features
        self._seed = seed
        self._first_row = first_row
        self._step = step

    def select(self, sentences: np.ndarray) -> "Packing":
        """Returns the layout of some of the sentences, whose rows stay where they are."""
        return Packing(self.lengths[sentences], self.starts[sentences], features=self.features[sentences])

    def array(self, key: str) -> np.ndarray:
        """Returns the value of an input that `Rows.input` has declared."""
        if key.startswith("features_apart:"):
            return self._features_apart.array(key.partition(":")[2])
        name, *arguments = key.split(".")
        found: np.ndarray = getattr(self, name)(*map(int, arguments)) if arguments else getattr(self, name)
        return found

    @cached_property
    def _features_apart(self) -> "Packing":
        lengths = np.ones(len(self.lengths) + self.features.sum(), np.int32)
        lengths[(self.features + 1).cumsum() - 1] = self.lengths - self.features
        apart = Packing(lengths, seed=self._seed, first_row=self._first_row)
        apart.longest = self.longest  # for which a graph may be unrolled
        return apart

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def ends(self) -> np.ndarray:
        """The last row of each sentence, (B,)."""
        return self.starts + self.lengths - 1

    @cached_property
    def sentences(self) -> np.ndarray:
        """The sentence of each row, (T,)."""
        return self.unpadded // np.int32(self.longest)

    @cached_property
    def reversed(self) -> np.ndarray:
        """The order of rows that reverses each sentence, (T,)."""
        return self.ends[self.sentences] - self.positions

    def windows(self, width: int, behind: int) -> np.ndarray:
        """Returns each row's neighbours (T, width), from `behind` rows back. Outside its sentence, the number is T."""
        places = self.positions[:, None] + np.arange(-behind, width - behind, dtype=np.int32)
        inside = (places >= 0) & (places < self.lengths[self.sentences, None])
        return np.where(inside, self.starts[self.sentences, None] + places, np.int32(len(places)))

    def live(self, step: int) -> np.ndarray:
        """Returns the sentences that have a token at the position `step`."""
        return np.flatnonzero(self.lengths > step).astype(np.int32)

    def live_rows(self, step: int) -> np.ndarray:
        """Returns the rows of the tokens at the position `step`."""
        return self.starts[self.lengths > step] + np.int32(step)

    def live_parents(self, step: int) -> np.ndarray:
        """Returns the place of each sentence of `live(step)` within `live(step - 1)`."""
        return np.flatnonzero(self.lengths[self.lengths >= step] > step).astype(np.int32)

    @cached_property
    def from_steps(self) -> np.ndarray:
        """The place of each row when the `live_rows` of all steps are laid end to end, (T,)."""
        return np.argsort(np.argsort(self.positions, kind="stable")).astype(np.int32)

    @cached_property
    def spans(self) -> np.ndarray:
        """The first row and the length of each sentence, (B, 2)."""
        return np.array([self.starts, self.lengths]).T.copy()

    @cached_property
    def positions(self) -> np.ndarray:
        """The position of each row in its sentence, (T,)."""
        return self.unpadded % np.int32(self.longest)

    @cached_property
    def ramp(self) -> np.ndarray:
        """The positions 0, 1, 2 and so on, (L,)."""
        return np.arange(self.longest, dtype=np.float32)

    def sinusoids(self, width: int, base: int = SINUSOID_BASE, offset: int = 0, endpoint: int = 0) -> np.ndarray:
        """Returns the sinusoids of every position plus `offset`, (L, width)."""
        return sinusoids(self.ramp + offset, width, base, bool(endpoint))

    def step_sinusoids(self, width: int, base: int = SINUSOID_BASE, offset: int = 0, endpoint: int = 0) -> np.ndarray:
        """Returns the sinusoids of the search's current position plus `offset`, (1, width)."""
        return sinusoids_at(self._step + offset, width, base, bool(endpoint))

    def relative_buckets(self, buckets: int, max_distance: int, causal: int) -> np.ndarray:
        """Returns the bucket of each distance, query minus key, from 1 - L to L - 1: (2L - 1,)."""
        return relative_buckets(np.arange(1 - self.longest, self.longest), buckets, max_distance, bool(causal))

    def step_relative_buckets(self, buckets: int, max_distance: int) -> np.ndarray:
        """Returns the bucket of each key up to the search's current position, (step + 1,)."""
        return relative_buckets(np.arange(self._step, -1, -1), buckets, max_distance, causal=True)

    @cached_property
    def distances(self) -> np.ndarray:
        """The index into `relative_buckets` of each query and key, (L, L)."""
        positions = np.arange(self.longest, dtype=np.int32)
        return positions[:, None] - positions + np.int32(self.longest - 1)

    @cached_property
    def mask(self) -> np.ndarray:
        """The padding mask, (B, L): 1 for a token, 0 for padding."""
        return (self.ramp < self.lengths[:, None]).astype(np.float32)

    @cached_property
    def padded(self) -> np.ndarray:
        """The row that belongs in each cell, (B, L)."""
        return self.starts[:, None] + np.minimum(self.ramp.astype(np.int32), self.lengths[:, None] - 1)

    @cached_property
    def padded_by_step(self) -> np.ndarray:
        """The transpose of `padded`, (L, B)."""
        return np.ascontiguousarray(self.padded.T)

    @cached_property
    def unpadded(self) -> np.ndarray:
        """The cell, of B x L, that belongs in each row, (T,)."""
        return np.flatnonzero(self.mask).astype(np.int32)

    def head_numbers(self, heads: int) -> np.ndarray:
        """Returns the number of each head of each sentence, (B x heads,)."""
        return np.tile(np.arange(heads, dtype=np.int32), len(self.lengths))

    def head_sentences(self, heads: int) -> np.ndarray:
        """Returns the sentence of each cell of each head, (B x heads, L)."""
        return np.repeat(np.arange(len(self.lengths), dtype=np.int32), heads * self.longest).reshape(-1, self.longest)

    def padded_heads(self, heads: int, parts: int, part: int) -> np.ndarray:
        """Returns the slice that belongs in each cell, (B x heads, L), with rows cut into parts x heads slices."""
        slices = (self.padded[:, None] * parts + part) * heads + np.arange(heads, dtype=np.int32)[:, None]
        return slices.reshape(-1, self.longest)

    def unpadded_heads(self, heads: int) -> np.ndarray:
        """Returns the cell, of B x heads x L, that belongs in each head of each row, (T, heads)."""
        sequences = self.sentences[:, None] * heads + np.arange(heads, dtype=np.int32)
        return sequences * self.longest + self.positions[:, None]

    def visible(self, heads: int, causal: int) -> np.ndarray:
        """Returns how many rows of its own sentence each cell may attend to, (B x heads, L)."""
        lengths = self.lengths[self.head_sentences(heads)]
        return np.minimum(lengths, np.arange(1, self.longest + 1, dtype=np.int32)) if causal else lengths

    @cached_property
    def noise(self) -> np.ndarray:
        """The seed and the first row, (2,). Native dropout hashes them, so its masks ignore how a batch is split."""
        return np.array([self._seed, self._first_row], np.int32)

    @property
    def reference_seed(self) -> int:
        """The seed for MXNet's own generator, whose masks do depend on how a batch is split."""
        return derive_seed(self._seed, self._first_row)
