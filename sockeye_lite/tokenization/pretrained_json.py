"""Tokenizers that the library `tokenizers` runs from a tokenizer.json: byte-level BPE, and converted SentencePiece."""

import functools
import itertools
import json
from collections.abc import Mapping
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.pretrained import PretrainedTokenizer
from sockeye_lite.tokenization.pretrained_pieces import is_byte_piece, join_pieces
from sockeye_lite.tokenization.tokenizer import TOKENIZERS
from sockeye_lite.tokenization.vocab import Vocab

HIDDEN = " (control)"  # ends the name of a piece that no text may produce, since no word holds a space

# Byte-level BPE writes a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): bytes([byte]) for byte in _PRINTABLE} | {
    chr(256 + number): bytes([byte]) for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


@TOKENIZERS.register("pretrained-json")
class JsonTokenizer(PretrainedTokenizer):
    """Its `model` is a tokenizer.json without control tokens, whose pieces mark the start of a word with U+2581."""

    def __init__(
        self, vocab: Vocab | None = None, model: bytes | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(vocab, model, settings)
        _compile(model or b"", False)

    def _split(self, text: str) -> list[str]:
        compiled, tokens, spells_unknown = _compile(self.model, self.conventions.splits_unknown)
        pieces = [tokens[number] for number in compiled.encode(text, add_special_tokens=False).ids]
        if not spells_unknown:
            return pieces
        groups = itertools.groupby(pieces, is_byte_piece)
        return [each for are_bytes, group in groups for each in (join_pieces(list(group)) if are_bytes else group)]

    def _join(self, pieces: list[str]) -> str:
        return join_pieces(pieces).removeprefix(" ")


@TOKENIZERS.register("pretrained-byte-bpe")
class ByteLevelBPE(JsonTokenizer):
    knows_all_text = True

    def _join(self, pieces: list[str]) -> str:
        added = set(self.conventions.added_tokens)
        runs = [
            piece.encode() if piece in added else b"".join(_BYTES.get(each) or each.encode() for each in piece)
            for piece in pieces
        ]
        return b"".join(runs).decode(errors="replace")


@functools.lru_cache(maxsize=4)  # source and target share one, and a large one takes seconds
def _compile(model: bytes, splits_unknown: bool) -> tuple[Any, dict[int, str], bool]:
    """Returns the library's tokenizer, its token for each id, and whether it spells unknown characters as bytes."""
    import tokenizers

    try:
        description = json.loads(model)
        spells_unknown = splits_unknown and not description["model"].get("byte_fallback")
        if spells_unknown:
            _add_byte_pieces(description["model"])
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
        compiled: Any = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1.0 on
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the library's panics are no `Exception`
        raise InputError(f"not a tokenizer that the library tokenizers can run ({error}).") from None
    return (
        compiled,
        {number: token.removesuffix(HIDDEN) for token, number in compiled.get_vocab().items()},
        spells_unknown,
    )


def _add_byte_pieces(model: dict[str, Any]) -> None:
    """Makes a model give the bytes of what it does not know. As <unk>, the library would not say what that was."""
    pieces, vocab = [f"<0x{byte:02X}>" for byte in range(256)], model["vocab"]
    model["byte_fallback"] = True
    if isinstance(vocab, dict):
        vocab.update(zip(pieces, itertools.count(max(vocab.values()) + 1)))
    else:
        vocab.extend([piece, -1e6] for piece in pieces)  # so low that a text which spells one out never gets it
