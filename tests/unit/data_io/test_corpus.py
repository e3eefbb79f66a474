import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io import Pairs, read_corpus
from tests.toy import write_lines


def test_a_second_hold_out_adds_to_the_first(tmp_path):
    corpus = read_corpus(*(write_lines(tmp_path / side, map(str, range(600))) for side in "st"))

    def numbers(pairs):
        return list(map(int, corpus.tokenizers.source_vocab.decode(pairs.source.ids[:, 0])))

    once, first = corpus.hold_out(300)
    twice, second = once.hold_out(280)
    rest = Pairs.join([twice.block(number) for number in range(twice.blocks)])
    assert numbers(first) == np.sort(generator(0, "validation").choice(600, 300, replace=False)).tolist()
    assert (len(once), len(twice), len(second)) == (300, 20, 280)
    assert sorted(numbers(first) + numbers(second) + numbers(rest)) == list(range(600))
    with pytest.raises(InputError, match="21 of the 20 pairs"):
        twice.hold_out(21)
