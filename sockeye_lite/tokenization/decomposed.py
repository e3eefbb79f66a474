"""A tokenizer for single words, which splits letters from their accents, and Hangul syllables into their letters."""

import unicodedata
from collections.abc import Sequence

from sockeye_lite.tokenization.fitted_model import WORD_START
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Tokenizer


@TOKENIZERS.register("decomposed")
class DecomposingTokenizer(Tokenizer):
    """Its tokens are the characters of Unicode's decomposed form (NFD), with a mark before each word."""

    def tokenize(self, line: str) -> list[str]:
        return list("".join(WORD_START + word for word in unicodedata.normalize("NFD", line).split()))

    def detokenize(self, tokens: Sequence[str]) -> str:
        return unicodedata.normalize("NFC", " ".join("".join(tokens).replace(WORD_START, " ").split()))
