"""The default tokenizer, which splits at whitespace."""

from collections.abc import Sequence

from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Tokenizer


@TOKENIZERS.register("words")
class WordTokenizer(Tokenizer):
    subwords_values = ("none",)

    def tokenize(self, line: str) -> list[str]:
        return line.split()

    def detokenize(self, tokens: Sequence[str]) -> str:
        return " ".join(tokens)

    def encode(self, lines: Sequence[str]) -> Sentences:
        return self.vocab.encode_words(lines)
