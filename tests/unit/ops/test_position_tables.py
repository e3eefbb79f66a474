import numpy as np
import pytest

from sockeye_lite.ops.rows import relative_buckets, sinusoids


@pytest.mark.parametrize(("endpoint", "frequencies"), [(False, [1, 0.01]), (True, [1, 0.0001])])
def test_sinusoids(endpoint, frequencies):
    angles = 7 * np.array([frequencies])
    expected = np.hstack([np.sin(angles), np.cos(angles)])
    np.testing.assert_allclose(sinusoids(np.array([7]), 4, endpoint=endpoint), expected, rtol=1e-6)


def test_buckets_in_both_directions():
    """The logarithmic buckets begin at 8 x sqrt(2)^k, which is a whole number at 16, 32 and 64."""
    starts = [*range(9), 12, 16, 23, 32, 46, 64, 91]
    distances = np.arange(1, 1000)
    expected = np.searchsorted(starts, distances, side="right") - 1
    np.testing.assert_array_equal(relative_buckets(distances, 32, 128, causal=False), expected)
    np.testing.assert_array_equal(relative_buckets(-distances, 32, 128, causal=False), expected + 16)


def test_causal_buckets_are_all_for_earlier_keys():
    distances = np.array([-5, 0, 15, 16, 18, 19, 112, 113, 1000])
    assert relative_buckets(distances, 32, 128, causal=True).tolist() == [0, 0, 15, 16, 16, 17, 30, 31, 31]
