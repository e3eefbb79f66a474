"""The files with which another program splits text as a SentencePiece tokenizer of ours does."""

import logging
import struct
from collections.abc import Iterable

from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.pretrained_pieces import PretrainedSentencePiece
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer, load_sentencepiece
from sockeye_lite.tokenization.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

UNKNOWN_PENALTY = 10  # SentencePiece scores an unknown character by this much below its worst piece


def subword_model(tokenizer: Tokenizer) -> bytes:
    """Returns a tokenizer's SentencePiece model, with a piece for each character that only its vocabulary has."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.fitted_model
    model = tokenizer.model or b""
    if not (isinstance(tokenizer, PretrainedSentencePiece) and tokenizer.conventions.splits_unknown):
        return model
    return with_pieces(model, (entry for entry in tokenizer.vocab.entries if len(entry) == 1))


def preprocessing_script(model: ModelBundle) -> dict[str, bytes]:
    """Returns OPUS-MT's script by its name, if the model has one, and warns that no other program applies it."""
    if "preprocess.sh" not in model.originals:
        return {}
    logger.warning("This model expects the punctuation that preprocess.sh gives. Apply its rules to each source.")
    return {"preprocess.sh": model.originals["preprocess.sh"]}


def with_pieces(model: bytes, pieces: Iterable[str]) -> bytes:
    """Returns the model with those of the pieces appended that it lacks."""
    processor = load_sentencepiece(model)
    score = struct.pack("<f", min(processor.get_score(list(range(len(processor))))) - UNKNOWN_PENALTY)
    new = (piece.encode() for piece in pieces if processor.piece_to_id(piece) == processor.unk_id())
    # The file is a protocol buffer, in which a repeated field may go on at the end. 0x15 begins a piece's score.
    return model + b"".join(_first_field(_first_field(piece) + b"\x15" + score) for piece in new)


def _first_field(content: bytes) -> bytes:
    """Encodes a message's field 1. One byte holds the length, since a new piece is one character."""
    return bytes([0x0A, len(content)]) + content
