"""Word vectors in the text format of word2vec, fastText and GloVe."""

from collections.abc import Iterator

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.text import read_lines
from sockeye_lite.tokenization.vocab import Vocab


def read_word_vectors(path: str, vocab: Vocab, width: int, encoding: str | None) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the id and vector of each word that `vocab` has. The file is streamed, so it may be huge."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        cells = line.replace("\t", " ").strip(" ").split(" ")
        is_header = number == 1 and len(cells) == 2 and all(map(str.isdecimal, cells))
        if is_header or not line.strip():
            continue
        (word,) = vocab.encode(cells[:1])
        if word == vocab.special.unk and cells[0] != vocab.unk_token and number > 2:
            continue
        if len(cells) != width + 1:
            raise InputError(f"{path}, line {number}: {len(cells) - 1} numbers, but the embeddings are {width} wide.")
        try:
            vector = np.array(cells[1:], np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            raise InputError(f"{path}, line {number}: not a word followed by finite numbers.")
        if word != vocab.special.unk or cells[0] == vocab.unk_token:
            yield word, vector
