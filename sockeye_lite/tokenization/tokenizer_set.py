"""A model's tokenizers for source, target and source factors, and the files that store them."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes, reading
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Tokenizer
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab
from sockeye_lite.tokenization.words import WordTokenizer

# The names of each side's vocabulary and model.
_FILE_NAMES = {
    "source": (C.SOURCE_VOCAB_NAME.format(0), C.SOURCE_SUBWORDS_NAME),
    "target": (C.TARGET_VOCAB_NAME, C.TARGET_SUBWORDS_NAME),
}


@dataclass(frozen=True, eq=False)
class TokenizerSet:
    source: Tokenizer
    target: Tokenizer
    factors: tuple[Tokenizer, ...] = ()

    @classmethod
    def of_words(cls, source: Vocab, target: Vocab, *factors: Vocab) -> "TokenizerSet":
        """Returns tokenizers that split at whitespace."""
        return cls(WordTokenizer(source), WordTokenizer(target), tuple(map(WordTokenizer, factors)))

    @property
    def columns(self) -> tuple[Tokenizer, ...]:
        """The tokenizers in the order of a corpus's columns: source, target, then the factors."""
        return self.source, self.target, *self.factors

    def with_vocabs(self, vocabs: Sequence[Vocab]) -> "TokenizerSet":
        """Returns a copy with other vocabularies, which come in the order of `columns`."""
        source, target, *factors = (each.with_vocab(vocab) for each, vocab in zip(self.columns, vocabs, strict=True))
        return TokenizerSet(source, target, tuple(factors))

    @property
    def source_vocab(self) -> Vocab:
        return self.source.vocab

    @property
    def target_vocab(self) -> Vocab:
        return self.target.vocab

    @property
    def factor_vocabs(self) -> tuple[Vocab, ...]:
        return tuple(factor.vocab for factor in self.factors)

    def encode_source(
        self, lines: Sequence[str], *factors: Sequence[str], line_numbers: Sequence[int] | None = None
    ) -> Sentences:
        """Encodes source lines with their factors. Each of `factors` has lines with one value per word."""
        if len(factors) != len(self.factors):
            raise InputError(f"The model takes {len(self.factors)} source factors, but {len(factors)} are given.")
        columns = [
            each.encode(text) for each, text in zip((self.source, *self.factors), (lines, *factors), strict=True)
        ]
        require_parallel_factors([column.lengths for column in columns], line_numbers or range(1, len(lines) + 1))
        return Sentences(np.hstack([column.ids for column in columns]), columns[0].lengths)

    def encode_target(self, lines: Sequence[str]) -> Sentences:
        return self.target.encode(lines)

    def decode_source(self, ids: Sequence[int]) -> str:
        return self.source.decode(ids)

    def decode_target(self, ids: Sequence[int]) -> str:
        return self.target.decode(ids)

    def to_files(self) -> dict[str, bytes]:
        """Returns the content of each file by name: vocabularies, subword models, and a description of both sides."""
        sides = {"source": self.source, "target": self.target}
        sources = enumerate((self.source, *self.factors))
        description = {side: _describe(tokenizer) for side, tokenizer in sides.items()}
        return {
            **{C.SOURCE_VOCAB_NAME.format(number): tokenizer.vocab.to_json() for number, tokenizer in sources},
            C.TARGET_VOCAB_NAME: self.target.vocab.to_json(),
            **{_FILE_NAMES[side][1]: each.model for side, each in sides.items() if each.model is not None},
            C.TOKENIZERS_NAME: json.dumps(description, indent=1).encode() + b"\n",
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], folder: Path) -> "TokenizerSet":
        """Reads what `to_files` returned. `folder` serves only for messages."""
        factors: list[Tokenizer] = []
        while (name := C.SOURCE_VOCAB_NAME.format(len(factors) + 1)) in files:
            factors.append(WordTokenizer(Vocab.from_json(files[name], str(folder / name))))
        return cls(_read_side("source", files, folder), _read_side("target", files, folder), tuple(factors))

    @classmethod
    def load(cls, folder: Path) -> "TokenizerSet":
        with reading(folder):
            names = [name for name in os.listdir(folder) if name.startswith(("vocab.", "subwords.", C.TOKENIZERS_NAME))]
        return cls.from_files({name: read_bytes(folder / name) for name in names}, folder)


def _describe(tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "type": TOKENIZERS.name_of(type(tokenizer)),
        "has_model": tokenizer.model is not None,
        "special_ids": tokenizer.special._asdict(),
    }


def _read_side(side: str, files: Mapping[str, bytes], folder: Path) -> Tokenizer:
    vocab_name, model_name = _FILE_NAMES[side]
    if C.TOKENIZERS_NAME in files:
        try:
            stored = json.loads(files[C.TOKENIZERS_NAME])[side]
            kind, has_model = str(stored["type"]), stored["has_model"]
            special = SpecialIds(**{name: int(number) for name, number in stored["special_ids"].items()})
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise InputError(f"{folder / C.TOKENIZERS_NAME} is damaged.") from None
    else:  # format 1
        has_model, special = model_name in files, SpecialIds()
        kind = "sentencepiece" if has_model else "words"
    for name in (vocab_name, model_name) if has_model else (vocab_name,):
        if name not in files:
            raise InputError(f"{folder / name} is missing.")
    tokenizer, vocab = TOKENIZERS[kind], Vocab.from_json(files[vocab_name], str(folder / vocab_name), special)
    try:
        return tokenizer(vocab, files[model_name] if has_model else None)
    except InputError as error:
        raise InputError(f"{folder / model_name}: {error}") from None


def require_parallel_factors(lengths: Sequence[Collection[int]], line_numbers: Sequence[int]) -> None:
    """Refuses a factor that lacks one value per word. `lengths` counts the tokens per line of source and factors."""
    words, *factors = lengths
    for factor, values in enumerate(factors, 1):
        for number, wanted, found in zip(line_numbers, words, values, strict=True):
            if found != wanted:
                raise InputError(
                    f"Source factor {factor}, line {number}: {found} values for the source's {wanted} words."
                )
