"""A pretrained model's SentencePiece tokenizer. Its pieces are looked up by name, since the ids are seldom its own."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from sockeye_lite.tokenization.fitted_model import WORD_START
from sockeye_lite.tokenization.pretrained import PretrainedTokenizer
from sockeye_lite.tokenization.subwords import load_sentencepiece
from sockeye_lite.tokenization.tokenizer import TOKENIZERS
from sockeye_lite.tokenization.vocab import Vocab

_BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")


@TOKENIZERS.register("pretrained-sentencepiece")
class PretrainedSentencePiece(PretrainedTokenizer):
    def __init__(
        self, vocab: Vocab | None = None, model: bytes | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(vocab, model, settings)
        self._processor = load_sentencepiece(model)
        self._replacements = {ord(old[0]): new for old, new in self.conventions.replacements.items() if old}

    def _split(self, text: str) -> list[str]:
        text = text.translate(self._replacements) if self._replacements else text
        if self.conventions.blanks_controls and not text.isprintable():
            text = "".join(" " if unicodedata.category(each)[0] == "C" else each for each in text)
        parts = self._split_around_added(text)
        return [piece for added, part in parts for piece in ([part] if added else self._pieces(part))]

    def _pieces(self, text: str) -> list[str]:
        processor = self._processor
        pieces: list[str] = processor.encode(text, out_type=str)
        if not self.conventions.splits_unknown:
            return pieces
        unk = processor.unk_id()
        return [each for piece in pieces for each in (piece if processor.piece_to_id(piece) == unk else [piece])]

    def _join(self, pieces: list[str]) -> str:
        return join_pieces(pieces).strip()


def join_pieces(pieces: list[str]) -> str:
    """Joins SentencePiece's pieces, with those that stand for single bytes."""
    runs = [bytes([int(each[3:5], 16)]) if is_byte_piece(each) else each.encode() for each in pieces]
    return b"".join(runs).decode(errors="replace").replace(WORD_START, " ")


def is_byte_piece(piece: str) -> bool:
    return bool(_BYTE_PIECE.fullmatch(piece))
