"""Subword tokenization with SentencePiece: BPE, unigram or single characters."""

import io
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import generator
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Subwords, Tokenizer
from sockeye_lite.tokenization.vocab import Vocab

logger = logging.getLogger(__name__)

SAMPLE_LINES = 400_000
WORD_START = "\u2581"
# A merge is worth an embedding only if training will see it often enough.
_WORDS_PER_PIECE = 20


@TOKENIZERS.register("sentencepiece")
class SentencePieceTokenizer(Tokenizer):
    subwords_values = ("bpe:N", "unigram:N", "char")

    def __init__(self, vocab: Vocab | None = None, model: bytes | None = None) -> None:
        super().__init__(vocab, model)
        self.processor = load_sentencepiece(model)

    @classmethod
    def learn(cls, subwords: Subwords, lines: Iterable[str]) -> Tokenizer:
        tokenizer = cls(model=_train(subwords, _sample(lines)))
        pieces = len(tokenizer.processor)
        note = f", which suits this text better than {subwords.size}" if subwords.size not in (0, pieces) else ""
        logger.info("Subwords: %d pieces%s.", pieces, note)
        return tokenizer

    def tokenize(self, line: str) -> list[str]:
        pieces: list[str] = self.processor.encode(" ".join(line.split()), out_type=str)
        return pieces

    def encode(self, lines: Sequence[str]) -> Sentences:
        """No piece holds whitespace, so pieces can take the path of words, which is faster for a corpus."""
        return self.vocab.encode_words([" ".join(self.tokenize(line)) for line in lines])

    def detokenize(self, tokens: Sequence[str]) -> str:
        return " ".join("".join(tokens).replace(WORD_START, " ").split())


def load_sentencepiece(model: bytes | None) -> Any:
    """Returns the library's processor for the content of a model file."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model or b"")
    except (RuntimeError, ValueError, OSError):
        raise InputError("not a SentencePiece model.") from None
    return processor


def _train(subwords: Subwords, sample: list[str]) -> bytes:
    """Returns a SentencePiece model. A small text gets fewer pieces than were asked for."""
    import sentencepiece

    alphabet = len(set().union(*sample)) + 2  # with the unknown symbol and the word boundary
    words = sum(max(line.count(" ") + 1, len(line) // 8) for line in sample)  # some scripts have no spaces
    size = max(alphabet, min(subwords.size, alphabet + words // _WORDS_PER_PIECE))
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=subwords.name if size > alphabet else "char",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # the reader has normalised all that should be
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the result must not depend on the machine
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"--subwords {subwords} cannot be learned from this text: {error}") from None
    return model.getvalue()


def _sample(lines: Iterable[str]) -> list[str]:
    """Returns a fixed, uniform sample of the lines, so that memory does not follow the size of the corpus."""
    random = generator(0, "subwords")
    sample: list[str] = []
    for seen, line in enumerate(lines):
        place = seen if seen < SAMPLE_LINES else int(random.random() * (seen + 1))
        if place < SAMPLE_LINES:
            sample[place : place + 1] = [" ".join(line[:1000].split())]
    return sample
