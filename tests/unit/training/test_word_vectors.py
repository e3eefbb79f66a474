from collections import Counter

import pytest

from sockeye_lite import InputError
from sockeye_lite.tokenization import Vocab
from sockeye_lite.tokenization.tokenizer import Subwords
from sockeye_lite.training.fine_tuning import read_word_vectors

LINES = ["dog hotdog bulldog lapdog sundog cat", "dog cat"] * 200 + [f"{letter}dog" for letter in "ijkmqrvwxyz"]


def vectors(tmp_path, subwords, content):
    tokenizer = Subwords(subwords).learn(LINES)
    vocab = Vocab().extended(Counter(token for line in LINES for token in tokenizer.tokenize(line)))
    assert subwords != "bpe:60" or {"dog", "▁dog", "▁cat"} <= set(vocab.entries)
    (tmp_path / "vectors").write_bytes(content)
    found = read_word_vectors(str(tmp_path / "vectors"), tokenizer.with_vocab(vocab), 1, None)
    return {vocab.entries[number]: float(vector[0]) for number, vector in found.items()}


@pytest.mark.parametrize(
    ("subwords", "content", "expected"),
    [
        ("bpe:60", "dog 1\ncat 2\ncatdog 3\n", {"▁dog": 1, "▁cat": 2}),
        ("bpe:60", "dog 1\n▁dog 2\n▁cat 3\n", {"dog": 1, "▁dog": 2, "▁cat": 3}),
        ("char", "d 1\ndog 2\n", {"d": 1}),
        ("none", "dog 1\n<unk> 2\n</s> 3\n", {"dog": 1, "<unk>": 2}),
    ],
)
def test_a_vector_goes_to_the_token_that_its_entry_stands_for(tmp_path, subwords, content, expected):
    assert vectors(tmp_path, subwords, content.encode()) == expected


def test_a_word_with_an_invalid_byte_is_skipped_and_counted(tmp_path, caplog):
    assert vectors(tmp_path, "none", b"4 1\ndog\xc3 9\ndog 1\n\xe6\x97 9\ncat 2\n") == {"dog": 1, "cat": 2}
    assert "skipped 2 word(s) with invalid bytes, the first at line 2" in caplog.text
    with pytest.raises(InputError, match=r"line 2: .*binary"):
        vectors(tmp_path, "none", b"1 1\ndog \xcd\xcc\x8c\xbf\n")
