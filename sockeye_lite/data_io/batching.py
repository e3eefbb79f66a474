"""Decides from their lengths which pairs go into which batch."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.options import Options, option
from sockeye_lite.tokenization.sentences import Sentences


@dataclass(frozen=True, eq=False)
class Pairs:
    source: Sentences
    target: Sentences

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(Sentences.join([part.source for part in parts]), Sentences.join([part.target for part in parts]))

    def take(self, numbers: np.ndarray) -> "Pairs":
        return Pairs(self.source.take(numbers), self.target.take(numbers))

    @property
    def target_tokens(self) -> int:
        """The number of target tokens, with each sentence's </s>."""
        return len(self.target.ids) + len(self)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def fingerprint(self) -> str:
        arrays = (self.source.ids, self.source.lengths, self.target.ids, self.target.lengths)
        digest = hashlib.sha256(b"".join(array.astype("<i4").tobytes() for array in arrays)).hexdigest()
        return f"{len(self)} pairs, checksum {digest[:16]}"


@dataclass(frozen=True)
class BatchOptions(Options):
    """Batches"""

    batch_size: int = option(
        4096,
        "Target tokens or sentences in a batch, over all contexts and ranks.",
        aliases=("-b",),
        minimum=1,
    )
    batch_type: str = option("word", "What --batch-size counts.", choices=("word", "sentence"))
    bucket_width: int = option(
        10, "Pairs share a batch only if their lengths lie in one range this wide.", minimum=1, unless="no_bucketing"
    )
    no_bucketing: bool = option(False, "Mix all lengths. The native Transformer never pads, and learns faster so.")


def plan_batches(
    pairs: Pairs, order: np.ndarray, options: BatchOptions, random: np.random.Generator
) -> list[np.ndarray]:
    """Puts each of the pair numbers in `order` into exactly one batch, and shuffles the batches."""
    if not len(order):
        return []
    buckets = bucket_numbers(pairs, options)[order]
    batches = [batch for bucket in np.unique(buckets) for batch in cut(pairs, order[buckets == bucket], options)]
    return [batches[number] for number in random.permutation(len(batches))]


def by_length(pairs: Pairs, options: BatchOptions) -> list[np.ndarray]:
    """Returns batches of pairs with similar lengths, for scoring."""
    return cut(pairs, np.lexsort((pairs.source.lengths, pairs.target.lengths)), options)


@dataclass(frozen=True)
class Bucket:
    source_length: int  # the longest
    target_length: int
    pairs: int
    batches: int
    fill: float  # real target tokens over padded ones, for the operators that pad


def describe_buckets(pairs: Pairs, plan: list[np.ndarray], options: BatchOptions, repeats: int) -> list[Bucket]:
    """Returns the statistics of each bucket in a plan of batches. Counts are multiplied by `repeats`."""
    numbers, buckets = bucket_numbers(pairs, options), []
    for number in np.unique(numbers):
        batches = [pairs.target.lengths[batch] + 1 for batch in plan if numbers[batch[0]] == number]
        fill = sum(each.sum() for each in batches) / sum(each.max() * len(each) for each in batches)
        source, target = (int(side.lengths[numbers == number].max()) for side in (pairs.source, pairs.target))
        counts = (repeats * sum(map(len, batches)), repeats * len(batches))
        buckets.append(Bucket(source, target, *counts, round(float(fill), 3)))
    return buckets


def bucket_numbers(pairs: Pairs, options: BatchOptions) -> np.ndarray:
    """Returns each pair's bucket.

    As in Sockeye, the longer side steps by the bucket width, and the shorter by that width times the length ratio.
    """
    if options.no_bucketing:
        return np.zeros(len(pairs), int)
    source, target = pairs.source.lengths, pairs.target.lengths
    ratio = float(np.mean((target + 1) / (source + 1)))
    source_step, target_step = (max(1, round(options.bucket_width * min(1, share))) for share in (1 / ratio, ratio))
    return np.maximum(source // source_step, target // target_step)


def cut(pairs: Pairs, order: np.ndarray, options: BatchOptions) -> list[np.ndarray]:
    """Cuts `order` into batches within the size. Only a single sentence may exceed it."""
    if options.batch_type == "sentence":
        return np.split(order, range(options.batch_size, len(order), options.batch_size))
    tokens = np.concatenate([[0], np.cumsum(pairs.target.lengths[order] + 1)])

    def ends_within(limit: int) -> list[int]:
        ends = [0]
        while ends[-1] < len(order):
            ends.append(max(ends[-1] + 1, int(tokens.searchsorted(tokens[ends[-1]] + limit, "right")) - 1))
        return ends[1:]

    # The lowest limit that needs no further batch evens them out: a tiny last batch would be a noisy update.
    count = len(ends_within(options.batch_size))
    low, high = min(options.batch_size, int(tokens[-1]) // count), options.batch_size
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if len(ends_within(middle)) <= count else (middle + 1, high)
    return np.split(order, ends_within(high)[:-1])


def split_evenly(pairs: Pairs, numbers: np.ndarray, parts: int) -> list[np.ndarray]:
    """Cuts `numbers` into consecutive runs of about equal work. Some are empty if there are too few pairs."""
    if parts == 1:
        return [numbers]
    work = pairs.source.lengths[numbers] + 2 * pairs.target.lengths[numbers] + 3  # targets pay for the output layer too
    middles = np.cumsum(work) - work / 2
    bounds = middles.searchsorted(np.linspace(0, work.sum(), parts + 1))
    return [numbers[first:end] for first, end in itertools.pairwise(bounds)]
