"""ByT5's tokenizer, which has one token for each byte of UTF-8."""

from sockeye_lite.tokenization.pretrained import PretrainedTokenizer
from sockeye_lite.tokenization.tokenizer import TOKENIZERS


@TOKENIZERS.register("pretrained-bytes")
class ByteTokenizer(PretrainedTokenizer):
    """A byte's token is the Latin-1 character of that number."""

    knows_all_text = True

    def _split(self, text: str) -> list[str]:
        parts = self._split_around_added(text)
        return [token for added, part in parts for token in ([part] if added else part.encode().decode("latin-1"))]

    def prefix_length(self, prefix: str) -> int:
        return len(self.tokenize(prefix + " "))

    def _join(self, pieces: list[str]) -> str:
        runs = [bytes([ord(each)]) if len(each) == 1 and ord(each) < 256 else each.encode() for each in pieces]
        return b"".join(runs).decode(errors="ignore")
