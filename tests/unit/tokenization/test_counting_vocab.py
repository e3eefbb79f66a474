import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.tokenization.vocab import _OTHER_SPACES, CountingVocab

# Stems of 30 bytes put tokens on both sides of the length that the cache can tell apart.
parts = st.sampled_from(
    ["a", "b", "\0", "ÿ", "\u4e2d", "\U0001f600", "x" * 30, " ", "\t", "\r", "\n", "\xa0", "\u3000"]
)
chunks = st.lists(st.lists(st.lists(parts, max_size=8).map("".join), max_size=6), min_size=1, max_size=4)


@pytest.mark.parametrize("cache_bits", [1, 10])
@given(chunks=chunks)
def test_numpy_splits_and_numbers_words_as_str_split_does(monkeypatch, cache_bits, chunks):
    monkeypatch.setattr("sockeye_lite.tokenization.vocab._CACHE_BITS", cache_bits)
    vocab = CountingVocab()
    for lines in chunks * 2:
        encoded = vocab.encode_words(lines)
        assert [encoded.words(number) for number in range(len(lines))] == [vocab.encode(line.split()) for line in lines]


def test_every_kind_of_space_is_known():
    spaces = set(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
    assert spaces == {" ", "\n", *_OTHER_SPACES}
