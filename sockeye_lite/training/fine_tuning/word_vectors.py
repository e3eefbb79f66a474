"""Word vectors in the text format of word2vec, fastText and GloVe."""

import logging
from collections.abc import Container, Iterator

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.text import INVALID, TextFile
from sockeye_lite.tokenization.normalization import normalize
from sockeye_lite.tokenization.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


def read_word_vectors(path: str, tokenizer: Tokenizer, width: int, encoding: str | None) -> dict[int, np.ndarray]:
    """Returns vectors by token id. A word's vector goes to the token that is the whole word, such as `▁dog`.

    A file that lists the tokens themselves, with their marks, is matched token by token.
    """
    vocab = tokenizer.vocab
    tokens = [normalize(token) for token in vocab.decode(range(len(vocab)))]
    by_token = {token: n for token, n in zip(tokens, vocab.encode(tokens), strict=True) if n != vocab.special.unk}
    words = {token: tokenizer.detokenize([token]) for token in by_token}
    marked = {token for token, word in words.items() if word and word != token}
    by_word = {word: by_token[token] for token, word in words.items() if tokenizer.tokenize(word) == [token]}
    by_token[vocab.unk_token] = by_word[vocab.unk_token] = vocab.special.unk

    vectors = dict(_read_vectors(path, by_token.keys() | by_word.keys(), width, encoding))
    ids = by_token if len(marked & vectors.keys()) >= len(by_word.keys() & vectors.keys()) or not marked else by_word
    return {ids[word]: vector for word, vector in vectors.items() if word in ids}


def _read_vectors(
    path: str, wanted: Container[str], width: int, encoding: str | None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each wanted word with its vector. The file is streamed, so it may be huge."""
    invalid = []
    for number, line in enumerate(TextFile(path, encoding, strict=False).lines(), 1):
        word, *cells = line.replace("\t", " ").strip(" ").split(" ")
        is_header = number == 1 and len(cells) == 1 and (word + cells[0]).isdecimal()
        if is_header or not line.strip():
            continue
        if INVALID in line[line.index(word) + len(word) :]:
            raise InputError(f"{path}, line {number}: the numbers are not text. Save binary vectors as text first.")
        if INVALID in word:  # word2vec cuts long words, even within a character
            invalid.append(number)
        if word not in wanted and number > 2:
            continue
        if len(cells) != width:
            raise InputError(f"{path}, line {number}: {len(cells)} numbers, but the embeddings are {width} wide.")
        try:
            vector = np.array(cells, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            raise InputError(f"{path}, line {number}: not a word followed by finite numbers.")
        if word in wanted:
            yield word, vector
    if invalid:
        logger.warning(
            "%s: skipped %d word(s) with invalid bytes, the first at line %d. "
            "If the file has another encoding, name it with --encoding.",
            *(path, len(invalid), invalid[0]),
        )
