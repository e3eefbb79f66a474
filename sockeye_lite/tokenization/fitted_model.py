"""Fits a SentencePiece model to a vocabulary, which holds only the pieces that occurred in the training text."""

from typing import Any

from sockeye_lite.tokenization.vocab import Vocab

WORD_START = "\u2581"
NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_LAST_RESORT = -1000.0  # the score of a piece that a unigram model is to use only where no other fits


def fit_model(model: bytes, vocab: Vocab) -> bytes:
    """Returns a model that splits the pieces which `vocab` lacks, and knows the characters that only `vocab` has.

    A text whose pieces are all in `vocab` is split as before.
    """
    from sentencepiece import sentencepiece_model_pb2

    proto: Any = sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]
    kinds, names = proto.SentencePiece, [piece.piece for piece in proto.pieces]
    ids = vocab.encode(names)
    for number in reversed(range(len(names))):
        piece = proto.pieces[number]
        if ids[number] != vocab.special.unk or piece.type not in (kinds.NORMAL, kinds.USER_DEFINED):
            continue
        if len(piece.piece) > 1:
            piece.type = kinds.UNUSED
        elif piece.piece in NO_BREAK_SPACES or (proto.trainer_spec.byte_fallback and piece.piece != WORD_START):
            del proto.pieces[number]  # it is then read as a space, or spelled in bytes
        else:
            piece.score = _LAST_RESORT
    characters = {name for name in names if len(name) == 1}
    for entry in sorted(set(vocab.entries) - set(names) - set(vocab.decode(vocab.special))):
        if entry and characters.isdisjoint(entry):  # release 0.1 made entries of whole runs of unknown characters
            proto.pieces.add(piece=entry, type=kinds.USER_DEFINED)
    content: bytes = proto.SerializeToString()
    return content


def stand_ins(vocab: Vocab) -> dict[str, str]:
    """Returns the entry that is read for each character which the vocabulary has only at the start of a word."""
    starts = [entry for entry in vocab.entries if len(entry) == 2 and entry[0] == WORD_START and entry[1].strip()]
    ids = vocab.encode(entry[1] for entry in starts)
    return {entry[1]: entry for entry, number in zip(starts, ids, strict=True) if number == vocab.special.unk}
