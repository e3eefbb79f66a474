"""The tokenizers of pretrained models: SentencePiece, tokenizer.json and bytes, with the tokens around a text."""

import copy
import dataclasses
import functools
import itertools
import json
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.languages import (
    closest_codes,
    find_language,
    is_known,
    language_tag,
    parse_language,
    usual_script,
)
from sockeye_lite.tokenization.subwords import WORD_START, load_sentencepiece
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Frame, Tokenizer
from sockeye_lite.tokenization.vocab import Vocab

SENTINEL = re.compile(r"<extra_id_\d+>")  # T5 marks a gap in a text with one, and writes it before the filling
_UNUSED_ENTRY = "<unused {}>"  # no piece holds a space
_LEADING_TAG = re.compile(r">>.*?<<")
# The codes of mBART, such as de_DE, and those of NLLB, such as deu_Latn.
REGION_CODE, SCRIPT_CODE = re.compile("[a-z]{2,3}_[A-Z]{2}"), re.compile("[a-z]{2,3}_[A-Z][a-z]{3}")

HIDDEN = " (control)"  # ends the name of a piece that no text may produce, since no word holds a space

# Byte-level BPE writes a printable byte as itself, and the others as the characters from 256 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): bytes([byte]) for byte in _PRINTABLE} | {
    chr(256 + number): bytes([byte]) for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}

_BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")


@dataclass(frozen=True)
class Conventions:
    """How a pretrained model expects one side's text. It is stored as JSON."""

    start_token: str | None = None  # before each text, as BART's <s>
    language_tokens: Mapping[str, str] = field(default_factory=dict)  # by code
    # before: code text </s>. after: text </s> code. tag: the source begins with the code of the target.
    language_place: str = "before"
    added_tokens: Sequence[str] = ()  # found whole in a text, as <extra_id_0> is
    control_tokens: Sequence[str] = ()  # never read from a text, and never written to one
    max_tokens: int | None = None  # of a text, if the model has positions for no more
    replacements: Mapping[str, str] = field(default_factory=dict)  # of single characters, before all else
    blanks_controls: bool = False  # control characters become spaces
    splits_unknown: bool = False  # each unknown character is a token of its own, which a vocabulary can gain


def fill_rows(tokens: Mapping[int, str], rows: int) -> list[str]:
    """Returns an entry for each row of an embedding. Rows without a token get a name that no text can produce."""
    first_ids = {token: number for number, token in sorted(tokens.items(), reverse=True)}
    return [
        tokens[number] if number in tokens and first_ids[tokens[number]] == number else _UNUSED_ENTRY.format(number)
        for number in range(rows)
    ]


def is_unused(entry: str) -> bool:
    """Says whether `fill_rows` made this entry up."""
    return entry.startswith("<unused ")


def language_tags(entries: Iterable[str]) -> dict[str, str]:
    """Returns Marian's tags, such as >>deu<<, by their codes."""
    return {entry[2:-2]: entry for entry in entries if _LEADING_TAG.fullmatch(entry)}


def new_language(wanted: str, tokens: Mapping[str, str], flag: str) -> tuple[str, str]:
    """Returns the code and the token for a language that a model lacks, in the style of its own `tokens` by code.

    A code that no list knows may be a slip of the pen, so it must be written in full.
    """
    language, (example, token) = parse_language(wanted), next(iter(tokens.items()))
    if all(map(SCRIPT_CODE.fullmatch, tokens)):
        code, is_whole = f"{language.base}_{usual_script(wanted)}", SCRIPT_CODE.fullmatch(wanted)
    elif all(map(REGION_CODE.fullmatch, tokens)):
        code, is_whole = f"{language.base}_{language.region.upper() or 'XX'}", REGION_CODE.fullmatch(wanted)
    else:
        code, is_whole = language_tag(wanted).replace("-", "_"), SCRIPT_CODE.fullmatch(wanted)
    if not (is_whole or (is_known(wanted) and closest_codes(wanted, [code]))):
        raise InputError(
            f"{flag} {wanted} is no language of this model. To add a language, write "
            f"its code in full, as in {example if '_' in example else 'deu_Latn'}. The model has "
            f"{', '.join(sorted(tokens))}."
        )
    code = wanted if is_whole else code
    return code, token.replace(example, code)


class PretrainedTokenizer(Tokenizer):
    """A subclass says how plain text splits into pieces, and how pieces join."""

    subwords_values = ()
    pretrained = True
    knows_all_text = False

    def __init__(
        self, vocab: Vocab | None = None, model: bytes | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        """`settings` are the fields of `Conventions`."""
        super().__init__(vocab, model)
        try:
            self.conventions = conventions = Conventions(**(settings or {}))
            self._added = re.compile(
                "("
                + ("|".join(map(re.escape, sorted(conventions.added_tokens, key=len, reverse=True))) or "(?!)")
                + ")"
            )
            self._controls = frozenset(conventions.control_tokens)
            self.max_tokens = conventions.max_tokens and int(conventions.max_tokens)
            named = filter(None, [conventions.start_token, *conventions.language_tokens.values()])
            self._frame_ids = dict(zip(tokens := list(named), self.vocab.encode(tokens), strict=True))
        except (TypeError, ValueError, AttributeError):
            raise InputError("the tokenizer's settings are damaged.") from None

    @abstractmethod
    def _split(self, text: str) -> list[str]:
        """Splits a text into pieces."""

    @abstractmethod
    def _join(self, pieces: list[str]) -> str:
        """Joins pieces into a text."""

    @property
    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self.conventions)

    def tokenize(self, line: str) -> list[str]:
        tag, text = self.split_tag(line)
        return [tag] * bool(tag) + self._split(text) if line.strip() else []

    def _split_around_added(self, text: str) -> Iterable[tuple[bool, str]]:
        """Yields the parts of a text, and for each whether it is an added token."""
        return ((number % 2 == 1, part) for number, part in enumerate(self._added.split(text)))

    def is_control(self, token: str) -> bool:
        return token in self._controls or is_unused(token)

    def detokenize(self, tokens: Sequence[str]) -> str:
        text = self._join([token for token in tokens if not self.is_control(token)])
        return re.sub("\r\n|[\r\n]", " ", text)  # a translation is one line

    def split_tag(self, line: str) -> tuple[str, str]:
        tag = _LEADING_TAG.match(line) if self.conventions.language_place == "tag" else None
        return (tag[0], line[tag.end() :]) if tag else ("", line)

    @property
    def language_tokens(self) -> Mapping[str, str]:
        return self.conventions.language_tokens

    def with_language(self, code: str, token: str) -> "PretrainedTokenizer":
        """Returns a copy whose vocabulary has the token of one more language."""
        settings = self.settings
        if self.language_tokens:  # Marian's target only shares the vocabulary
            settings["language_tokens"] = {**self.language_tokens, code: token}
        settings["control_tokens"] = [*self.conventions.control_tokens, token]
        return type(self)(self.vocab.extended({token: 1}), self.model, settings)

    @property
    def tags(self) -> Mapping[str, str]:
        return self.language_tokens if self.conventions.language_place == "tag" else {}

    def frame(self, language: str | None, flag: str) -> Frame:
        conventions = self.conventions
        start = (self._frame_ids[conventions.start_token],) if conventions.start_token else ()
        if not conventions.language_tokens or self.tags:
            return Frame(start)
        code = self._frame_ids[conventions.language_tokens[find_language(language, conventions.language_tokens, flag)]]
        if conventions.language_place == "after":
            return Frame(start, (code,), code)
        return Frame((*start, code), (), code)

    def extensible(self) -> Tokenizer:
        if self.knows_all_text:
            return self
        other = copy.copy(self)
        other.conventions = dataclasses.replace(self.conventions, splits_unknown=True)
        return other


@TOKENIZERS.register("pretrained-bytes")
class ByteTokenizer(PretrainedTokenizer):
    """A byte's token is the Latin-1 character of that number."""

    knows_all_text = True

    def _split(self, text: str) -> list[str]:
        parts = self._split_around_added(text)
        return [token for added, part in parts for token in ([part] if added else part.encode().decode("latin-1"))]

    def prefix_length(self, prefix: str) -> int:
        return len(self.tokenize(prefix + " "))

    def bytes_of(self, piece: str) -> bytes:
        return bytes([ord(piece)]) if len(piece) == 1 and ord(piece) < 256 else piece.encode()

    def _join(self, pieces: list[str]) -> str:
        return b"".join(map(self.bytes_of, pieces)).decode(errors="ignore")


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

    def bytes_of(self, piece: str) -> bytes:
        if piece in self.conventions.added_tokens:
            return piece.encode()
        return b"".join(_BYTES.get(each) or each.encode() for each in piece)

    def _join(self, pieces: list[str]) -> str:
        return b"".join(map(self.bytes_of, pieces)).decode(errors="replace")


def runnable_description(model: bytes, splits_unknown: bool) -> tuple[str, bool]:
    """Returns the JSON for the library, and whether it was changed to spell unknown characters as bytes."""
    description = json.loads(model)
    spells_unknown = splits_unknown and not description["model"].get("byte_fallback")
    if spells_unknown:
        _add_byte_pieces(description["model"])
    return json.dumps(description), spells_unknown


@functools.lru_cache(maxsize=4)  # source and target share one, and a large one takes seconds
def _compile(model: bytes, splits_unknown: bool) -> tuple[Any, dict[int, str], bool]:
    """Returns the library's tokenizer, its token for each id, and whether it spells unknown characters as bytes."""
    import tokenizers

    try:
        description, spells_unknown = runnable_description(model, splits_unknown)
        tokenizer = tokenizers.Tokenizer.from_str(description)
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
