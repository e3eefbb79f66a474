"""Subword tokenization with SentencePiece: BPE, unigram, or single characters, whole or decomposed."""

import copy
import io
import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import fixed_sample
from sockeye_lite.core.workers import usable_cores
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Subwords, Tokenizer
from sockeye_lite.tokenization.vocab import CountingVocab, Vocab

logger = logging.getLogger(__name__)

WORD_START = "\u2581"
NO_BREAK_SPACES = "\u00a0\u2007\u202f"
_LAST_RESORT = -1000.0  # the score of a piece that a unigram model is to use only where no other fits

SAMPLE_LINES = 400_000
_FEWEST_LINES, _LINES_PER_PIECE = 100_000, 8
# A merge is worth an embedding only if training will see it often enough.
_WORDS_PER_PIECE = 20
# A no-break space in fewer of the lines is an accident of typing, and would only split its words' statistics.
_NO_BREAK_SHARE = 0.01
_BYTE_PIECES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_BYTES = {piece: bytes([byte]) for byte, piece in enumerate(_BYTE_PIECES)}
_TAG = re.compile(r"(?<!\S)(?:<[^\s<>]{1,21}>|>>[\w-]{1,20}<<)(?!\S)")  # a word such as <2de> or <PST>
_MAX_TAGS = 1000
_LINES_OF_A_CORPUS, _MOST_THREADS = 2500, 4
_FEW_LINES = 16  # are encoded faster one by one


def parse_model(model: bytes) -> Any:
    """Returns SentencePiece's protocol buffer."""
    from sentencepiece import sentencepiece_model_pb2

    return sentencepiece_model_pb2.ModelProto.FromString(model)  # type: ignore[attr-defined]


def fit_model(model: bytes, vocab: Vocab) -> bytes:
    """Returns a model that splits the pieces which `vocab` lacks, and knows the characters that only `vocab` has.

    A text whose pieces are all in `vocab` is split as before.
    """
    proto = parse_model(model)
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


class _Splitter:
    """Splits lines with one SentencePiece model, and keeps the no-break spaces that this model has pieces for."""

    def __init__(self, processor: Any, replacements: Mapping[str, str] | None = None, *, spells: bool = False) -> None:
        """If it `spells`, each character that the model does not know is a token of its own."""
        self._processor, self._replacements, self._spells = processor, replacements, spells
        self._unk = processor.unk_id()
        self.kept_spaces = "".join(each for each in NO_BREAK_SPACES if processor.piece_to_id(each) != self._unk)
        self._has_bytes = processor.piece_to_id(_BYTE_PIECES[0]) != self._unk
        self._pieces = frozenset(processor.id_to_piece(list(range(len(processor))))).difference(_BYTES)

    def __call__(self, line: str) -> list[str]:
        pieces: list[str] = self._processor.encode(_single_spaced(line, self.kept_spaces), out_type=str)
        if self._spells and not self._pieces.issuperset(pieces):
            groups = itertools.groupby(pieces, self._pieces.__contains__)
            return [each for known, group in groups for each in (group if known else self._join(list(group)))]
        return list(map(self._replacements.get, pieces, pieces)) if self._replacements else pieces

    def encode(self, lines: Sequence[str], vocab: Vocab) -> Sentences:
        """Returns the ids of what a call gives for each line, without making a Python string of each piece."""
        texts = [_single_spaced(line, self.kept_spaces) for line in lines]
        threads = min(_MOST_THREADS, usable_cores()) if len(lines) >= _LINES_OF_A_CORPUS else 1
        pieces = Sentences.from_lists(self._processor.encode(texts, num_threads=threads))
        used, places = np.unique(pieces.ids[:, 0], return_inverse=True)
        names = self._processor.id_to_piece(used.tolist())
        is_plain = np.array([name not in _BYTES for name in names], bool) & (used != self._unk)
        table = np.zeros(len(used), np.int32)
        plain = list(itertools.compress(names, is_plain))
        table[is_plain] = vocab.encode(map(self._replacements.get, plain, plain) if self._replacements else plain)
        encoded = Sentences(table[places][:, None], pieces.lengths)
        if not len(odd := np.unique(pieces.row_sentences[~is_plain[places]])):
            return encoded
        order = np.arange(len(lines))
        order[odd] = len(lines) + np.arange(len(odd))
        return Sentences.join([encoded, Sentences.from_lists([vocab.encode(self(lines[n])) for n in odd])]).take(order)

    def _join(self, pieces: list[str]) -> str:
        return _decode_bytes(pieces) if self._has_bytes else "".join(pieces)


@TOKENIZERS.register("sentencepiece")
class SentencePieceTokenizer(Tokenizer):
    """It splits text into pieces that its vocabulary has, wherever that is possible."""

    subwords_values = ("bpe:N", "unigram:N", "char")

    def __init__(self, vocab: Vocab | None = None, model: bytes | None = None) -> None:
        super().__init__(vocab, model)
        self.processor = load_sentencepiece(model)
        self.has_bytes = self.processor.piece_to_id(_BYTE_PIECES[0]) != self.processor.unk_id()
        self.kept_spaces = "".join(
            each for each in NO_BREAK_SPACES if self.processor.piece_to_id(each) != self.processor.unk_id()
        )

    @classmethod
    def learn(
        cls, subwords: Subwords, lines: Iterable[str], *, byte_fallback: bool = False, verbatim: bool = False
    ) -> Tokenizer:
        """`byte_fallback` also keeps tags whole. With `verbatim`, even a rare no-break space is kept."""
        tokenizer = cls(
            model=_train(subwords, _without_rare_spaces(_sample(lines, subwords.size), verbatim), byte_fallback)
        )
        pieces = len(tokenizer.processor)
        note = f", which suits this text better than {subwords.size}" if pieces < subwords.size else ""
        logger.info("Subwords: %d pieces%s.", pieces, note)
        return tokenizer.extensible()

    @cached_property
    def fitted_model(self) -> bytes:
        """The SentencePiece model that this tokenizer splits with. `stand_ins` then replace a few pieces."""
        return fit_model(self.model or b"", self.vocab)

    @cached_property
    def _split(self) -> _Splitter:
        return _Splitter(load_sentencepiece(self.fitted_model), stand_ins(self.vocab))

    @property
    def fitted_spaces(self) -> str:
        """Those of the `kept_spaces` that `fitted_model` has."""
        return self._split.kept_spaces

    def tokenize(self, line: str) -> list[str]:
        return self._split(line)

    def encode(self, lines: Sequence[str]) -> Sentences:
        return self._split.encode(lines, self.vocab) if len(lines) > _FEW_LINES else super().encode(lines)

    def detokenize(self, tokens: Sequence[str]) -> str:
        text = _decode_bytes(tokens) if self.has_bytes else "".join(tokens)
        return _single_spaced(text.replace(WORD_START, " "), self.kept_spaces)

    def extensible(self) -> Tokenizer:
        return self._splitting_with(_Splitter(self.processor, spells=True))

    def unfitted(self) -> Tokenizer:
        """Returns a copy that splits without regard to the vocabulary, as release 0.1 did."""
        return self._splitting_with(_Splitter(self.processor))

    def _splitting_with(self, splitter: _Splitter) -> "SentencePieceTokenizer":
        other = copy.copy(self)
        other._split = splitter
        return other

    def with_vocab(self, vocab: Vocab) -> Tokenizer:
        """A vocabulary that is still being counted leaves the splitting as it is. Any other gets its own."""
        if not isinstance(vocab, CountingVocab):
            return type(self)(vocab, self.model).with_tags(self.tags)
        other = self._splitting_with(self._split)
        other.vocab = vocab
        return other

    def completed(self, vocab: Vocab, tokens: Iterable[str], *, limited: bool) -> Vocab:
        """Returns `vocab` with what it needs to spell any text of the characters in `tokens`.

        A `limited` vocabulary gains only the bytes, if the model falls back to them.
        """
        characters = set() if limited else set("".join(tokens))
        if self.has_bytes:
            return vocab.extended(dict.fromkeys([*characters, WORD_START, *_BYTE_PIECES], 1))
        return vocab.extended(dict.fromkeys(characters.difference(stand_ins(vocab)), 1))


def _single_spaced(text: str, kept: str) -> str:
    """Turns each run of whitespace into one space, apart from the no-break spaces in `kept`."""
    return re.sub(f"[^\\S{kept}]+", " ", text.strip()) if kept else " ".join(text.split())


def _decode_bytes(pieces: Iterable[str]) -> str:
    return b"".join(_BYTES.get(each) or each.encode() for each in pieces).decode(errors="replace")


def load_sentencepiece(model: bytes | None) -> Any:
    """Returns the library's processor for the content of a model file."""
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model or b"")
    except (RuntimeError, ValueError, OSError):
        raise InputError("not a SentencePiece model.") from None
    return processor


def _train(subwords: Subwords, sample: list[str], byte_fallback: bool) -> bytes:
    """Returns a SentencePiece model. A small text gets fewer pieces than were asked for."""
    import sentencepiece

    alphabet = len(set().union(*sample)) + 2  # with the unknown symbol and the word boundary
    words = sum(max(line.count(" ") + 1, len(line) // 8) for line in sample)  # some scripts have no spaces
    size = max(alphabet, min(subwords.size, alphabet + words // _WORDS_PER_PIECE))
    fallback: dict[str, Any] = {}
    if byte_fallback:
        tags = Counter(WORD_START + tag for line in sample for tag in _TAG.findall(line))
        fallback = {"byte_fallback": True, "user_defined_symbols": [tag for tag, _ in tags.most_common(_MAX_TAGS)]}
    reserved = len(_BYTE_PIECES) + len(fallback["user_defined_symbols"]) if fallback else 0
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model,
            model_type=subwords.name if size > alphabet else "char",
            vocab_size=size + reserved,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # the reader has normalised all that should be
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the result must not depend on the machine
            minloglevel=2,
            **fallback,
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(f"--subwords {subwords} cannot be learned from this text: {error}") from None
    return model.getvalue()


def _sample(lines: Iterable[str], pieces: int) -> list[str]:
    """Returns a fixed, uniform sample of the lines, so that memory does not follow the size of the corpus."""
    count = min(SAMPLE_LINES, max(_FEWEST_LINES, _LINES_PER_PIECE * pieces))
    return fixed_sample((line[:1000] for line in lines), count, "subwords")


def _without_rare_spaces(sample: list[str], keep_all: bool) -> list[str]:
    """Returns the lines with single spaces, and with only those no-break spaces that the text uses as a rule."""
    least = 1 if keep_all else max(1, _NO_BREAK_SHARE * len(sample))
    kept = "".join(each for each in NO_BREAK_SPACES if sum(each in line.strip() for line in sample) >= least)
    return [_single_spaced(line, kept) for line in sample]


@TOKENIZERS.register("decomposed")
class DecomposingTokenizer(Tokenizer):
    """Its tokens are the characters of Unicode's decomposed form (NFD), with a mark before each word."""

    def tokenize(self, line: str) -> list[str]:
        return list("".join(WORD_START + word for word in unicodedata.normalize("NFD", line).split()))

    def detokenize(self, tokens: Sequence[str]) -> str:
        return unicodedata.normalize("NFC", " ".join("".join(tokens).replace(WORD_START, " ").split()))
