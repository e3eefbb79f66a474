"""Text to token ids and back. A kind of tokenizer is one module that registers a `Tokenizer`."""

from sockeye_lite.tokenization import letters, pretrained, subwords  # noqa: F401 (they register themselves)
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab

__all__ = ["TOKENIZERS", "SpecialIds", "Tokenizer", "TokenizerSet", "Vocab"]
