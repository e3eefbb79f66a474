import math
import sys

import numpy as np
import pytest

from sockeye_lite.core.errors import InputError
from sockeye_lite.mining import margins
from sockeye_lite.mining.margins import NEIGHBOURS, Matcher
from sockeye_lite.mining.miner import infer_threshold, unit


def noisy_copies(count, noise, width=16):
    random = np.random.default_rng(0)
    sources = random.standard_normal((count, width), np.float32)
    return unit(sources), unit(sources + noise * random.standard_normal((count, width), np.float32))


def test_exact_neighbours_equal_a_full_sort_in_any_blocks(monkeypatch):
    queries, keys = noisy_copies(50, 1)
    monkeypatch.setattr(margins, "_BLOCK_VALUES", 350)
    cosines, numbers = margins.nearest(queries, keys, 5)
    np.testing.assert_array_equal(numbers, np.argsort(-queries @ keys.T)[:, :5])
    np.testing.assert_allclose(cosines, -np.sort(-queries @ keys.T)[:, :5], atol=1e-6)
    assert margins.nearest(queries, keys[:2], 5)[1].shape == (50, 2)


def test_faiss_finds_nearly_the_same_neighbours(monkeypatch):
    pytest.importorskip("faiss")
    queries, keys = noisy_copies(1000, 0.5)
    exact = margins.nearest(queries, keys, 5)
    monkeypatch.setattr(margins, "MAX_EXACT_COMPARISONS", 0)
    monkeypatch.setattr(margins, "_QUERIES_AT_ONCE", 300)
    cosines, numbers = margins.nearest(queries, keys, 5)
    assert np.mean(numbers == exact[1]) > 0.98 and np.abs(cosines - exact[0]).mean() < 1e-3


def test_only_a_large_search_needs_faiss(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert margins.library_for(30_000, 30_000) is None
    with pytest.raises(InputError, match="extra 'mine'"):
        margins.library_for(100_000, 100_000)


def test_matches_equal_those_of_the_whole_matrix_of_margins():
    sources, targets = noisy_copies(60, 0.4)
    cosines = sources @ targets.T
    means = [np.sort(each)[:, -NEIGHBOURS:].mean(axis=1) for each in (cosines, cosines.T)]
    margins = cosines - (means[0][:, None] + means[1]) / 2
    best = margins.argmax(axis=1)
    mutual = np.flatnonzero(margins.argmax(axis=0)[best] == np.arange(60))
    matcher = Matcher(sources, targets)
    found = matcher.match()
    assert found.sources.tolist() == mutual.tolist() and found.targets.tolist() == best[mutual].tolist()
    np.testing.assert_allclose(found.values, margins[mutual, best[mutual]], atol=1e-6)
    second = matcher.match(without=found)
    assert len(second.values) and not set(zip(*second[:2], strict=True)) & set(zip(*found[:2], strict=True))
    outside = Matcher(sources[1:], targets[1:]).margins_of(sources[:1], targets[:1])
    assert outside == pytest.approx(margins[0, 0], abs=1e-6)


@pytest.mark.parametrize(("true", "false"), [(30, 1000), (300, 700), (1000, 0)])
@pytest.mark.parametrize("with_known", [False, True])
def test_the_inferred_threshold_is_nearly_the_best_at_any_share_of_true_pairs(true, false, with_known):
    random = np.random.default_rng(1)
    scores = np.concatenate([random.normal(6, 1.5, true), random.normal(0, 1, false)])

    def f1(threshold):
        return 2 * np.sum(scores[:true] >= threshold) / (true + np.sum(scores >= threshold))

    known = random.normal(6, 1.5, 500) if with_known else None
    assert f1(infer_threshold(scores, random.normal(0, 1, 1000), known)) > max(map(f1, scores)) - 0.02 - 1 / true


def test_nothing_is_accepted_from_scores_like_the_decoys():
    assert infer_threshold(*np.random.default_rng(0).normal(0, 1, (2, 1000))) == math.inf
