"""A model's tokenizers for source, target and source factors, with the prefix and the languages of its task."""

import dataclasses
import json
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes, reading
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.tokenization.languages import (
    closest_codes,
    find_language,
    language_name,
    language_of_title,
    language_tag,
    same_language,
)
from sockeye_lite.tokenization.pretrained import PretrainedTokenizer, new_language
from sockeye_lite.tokenization.sentences import Sentences, normalize
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Frame, Tokenizer, WordTokenizer, tag_of
from sockeye_lite.tokenization.vocab import CountingVocab, SpecialIds, Vocab
from sockeye_lite.upgrades import upgrade_tokenizer_files

logger = logging.getLogger(__name__)

# The names of each side's vocabulary and model.
_FILE_NAMES = {
    "source": (C.SOURCE_VOCAB_NAME.format(0), C.SOURCE_SUBWORDS_NAME),
    "target": (C.TARGET_VOCAB_NAME, C.TARGET_SUBWORDS_NAME),
}


@dataclass(frozen=True)
class PromptOptions(Options):
    """Data"""

    source_prefix: str | None = option(
        None,
        "Text that goes before each source, with a space: a task prompt or a language tag. A model remembers it.",
        fixed=True,
    )
    source_lang: str | None = option(None, "The source language, such as en.", fixed=True)
    target_lang: str | None = option(None, "The target language, such as de.", fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self.given().items():
            try:
                value.encode()
            except UnicodeError:
                raise InputError(f"{flag_of(name)} is not valid UTF-8.") from None

    def given(self) -> dict[str, str]:
        """Returns those of the three values that are set."""
        values = {each.name: getattr(self, each.name) for each in PromptOptions.declared()}
        return {name: str(value) for name, value in values.items() if value is not None}


@dataclass(frozen=True, eq=False)
class TokenizerSet:
    source: Tokenizer
    target: Tokenizer
    factors: tuple[Tokenizer, ...] = ()
    prompt: PromptOptions = PromptOptions()
    normalizes: bool = True  # false after --no-unicode-normalization

    def __post_init__(self) -> None:
        if self.factors and self.prompt.source_prefix:
            raise InputError("--source-prefix has no source factors, so a model with factors cannot take one.")

    @classmethod
    def of_words(cls, source: Vocab, target: Vocab, *factors: Vocab) -> "TokenizerSet":
        """Returns tokenizers that split at whitespace."""
        return cls(WordTokenizer(source), WordTokenizer(target), tuple(map(WordTokenizer, factors)))

    @property
    def columns(self) -> tuple[Tokenizer, ...]:
        """The tokenizers in the order of a corpus's columns: source, target, then the factors."""
        return self.source, self.target, *self.factors

    @property
    def verbatim(self) -> bool:
        """True if text must reach the tokenizers without Unicode normalisation. A pretrained one has its own."""
        return self.source.pretrained or not self.normalizes

    def with_vocabs(self, vocabs: Sequence[Vocab]) -> "TokenizerSet":
        """Returns a copy with other vocabularies, which come in the order of `columns`."""
        source, target, *factors = (each.with_vocab(vocab) for each, vocab in zip(self.columns, vocabs, strict=True))
        return dataclasses.replace(self, source=source, target=target, factors=tuple(factors))

    def with_prompt(self, options: PromptOptions) -> "TokenizerSet":
        """Returns a copy with the prefix and languages that `options` give. An empty value removes one."""
        values = self.prompt.given() | {
            name: normalize(value, self.verbatim).strip() for name, value in options.given().items()
        }
        return dataclasses.replace(self, prompt=PromptOptions(**{name: each or None for name, each in values.items()}))

    def with_published_languages(self, source: str, target: str) -> "TokenizerSet":
        """Returns a copy with the languages that an OPUS-MT model names, but not with a group such as ROMANCE."""
        has_tag = not self.source.tags or len(closest_codes(target, self.source.tags)) == 1
        source_lang, target_lang = (code if language_of_title(code) else None for code in (source, target * has_tag))
        return self.with_prompt(PromptOptions(source_lang=source_lang, target_lang=target_lang))

    def with_tags(self, tags: Mapping[str, str]) -> "TokenizerSet":
        """Returns a copy whose sources may also begin with these tags, by the codes of their languages."""
        new = {code: tag for code, tag in tags.items() if not closest_codes(code, self.source.tags)}
        return dataclasses.replace(self, source=self.source.with_tags({**self.source.tags, **new})) if new else self

    def with_new_languages(self) -> "TokenizerSet":
        """Returns a copy that has a token for each language of the prompt, if the model tells languages by tokens."""
        lacking, source, target = self._languages_without_code(), self.source, self.target
        if not lacking:
            return self
        if not (isinstance(source, PretrainedTokenizer) and isinstance(target, PretrainedTokenizer)):
            code = language_tag(self.prompt.target_lang or "")
            return self.with_tags({code: tag_of(code)})
        code, token = new_language(getattr(self.prompt, lacking[0]), source.language_tokens, flag_of(lacking[0]))
        logger.info("The model lacks %s, so it gets the new code %s.", language_name(code), code)
        target = target.with_language(code, token) if source.vocab == target.vocab else target
        return dataclasses.replace(self, source=source.with_language(code, token), target=target).with_new_languages()

    def _languages_without_code(self) -> list[str]:
        """Returns the names of the prompt's languages that need a token and have none. A tag names only the target."""
        codes, given = self.source.language_tokens, self.prompt.given()
        names = ["target_lang"] if self.source.tags else ["source_lang", "target_lang"] if codes else []
        return [name for name in names if name in given and not closest_codes(given[name], codes)]

    def extensible(self) -> "TokenizerSet":
        """Returns tokenizers whose unknown tokens are fit to be added to the vocabularies."""
        return dataclasses.replace(self, source=self.source.extensible(), target=self.target.extensible())

    def frames(self) -> tuple[Frame, Frame]:
        """Returns the tokens around a source and around a target. It refuses languages that the model lacks."""
        self._default_tag()
        return (
            self.source.frame(self.prompt.source_lang, "--source-lang"),
            self.target.frame(self.prompt.target_lang, "--target-lang"),
        )

    @property
    def max_output_length(self) -> int | None:
        """The most tokens that the decoder has positions for, with a forced start token or language code."""
        return self.target.max_tokens and self.target.max_tokens + self.frames()[1].size

    def missing_tag_warning(self, lines: Sequence[str]) -> str | None:
        """Returns a warning if nothing tells a model that reads tags into which language a line is to go."""
        tags = self.source.tags
        if len(tags) < 2 or all(
            self.source.split_tag(line)[0] in tags.values() for line in self.prefixed(lines) if line.strip()
        ):
            return None
        return (
            "The model writes several languages, and a line does not say which. Give --target-lang, or begin each "
            f"line with a tag such as {min(tags.values())}. The codes are {', '.join(sorted(tags))}."
        )

    def _default_tag(self) -> str:
        tags, language = self.source.tags, self.prompt.target_lang
        return tags[find_language(language, tags, "--target-lang")] if tags and language else ""

    def prefixed(self, lines: Sequence[str]) -> Sequence[str]:
        """Returns source lines with the language tag and the prefix before them. Blank lines stay blank."""
        tag, prefix = self.source.split_tag(self.prompt.source_prefix or "")
        tag = tag or self._default_tag()
        if not (tag or prefix):
            return lines
        parts = map(self.source.split_tag, lines)
        return [" ".join(filter(None, (own or tag, prefix, text))) if text.strip() else "" for own, text in parts]

    def prefix_lengths(self, sources: Sentences) -> np.ndarray:
        """Returns how many of each source's first tokens are its language tag and the prefix."""
        prefix = self.source.split_tag(self.prompt.source_prefix or "")[1]
        lengths = np.full(len(sources), self.source.prefix_length(prefix))
        if self.source.pretrained:
            filled = sources.lengths > 0
            firsts = self.source_vocab.decode(sources.ids[sources.starts[filled], 0].tolist())
            lengths[filled] += np.array([bool(self.source.split_tag(token)[0]) for token in firsts], int)
        elif self.source.tags:
            tags = [self.source_vocab.encode(self.source.tokenize(tag)) for tag in self.source.tags.values()]
            lines = map(sources.words, range(len(sources)))
            lengths += np.array([max(len(tag) * (ids[: len(tag)] == tag) for tag in tags) for ids in lines], int)
        return np.minimum(lengths, sources.lengths)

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
        """Encodes source lines with the prefix, and their factors. Each of `factors` has one value per word."""
        if len(factors) != len(self.factors):
            raise InputError(f"The model takes {len(self.factors)} source factors, but {len(factors)} are given.")
        texts = (self.prefixed(lines), *factors)
        columns = [each.encode(text) for each, text in zip((self.source, *self.factors), texts, strict=True)]
        require_parallel_factors([column.lengths for column in columns], line_numbers or range(1, len(lines) + 1))
        source = Sentences(np.hstack([column.ids for column in columns]), columns[0].lengths)
        return _with_spellings(source, texts[0], self.source)

    def encode_target(self, lines: Sequence[str]) -> Sentences:
        return _with_spellings(self.target.encode(lines), lines, self.target)

    def decode_source(self, ids: Sequence[int]) -> str:
        return self.source.decode(ids)

    def decode_target(self, ids: Sequence[int]) -> str:
        return self.target.decode(ids)

    def to_files(self) -> dict[str, bytes]:
        """Returns the content of each file by name: vocabularies, subword models, and a description of both sides."""
        sides = {"source": self.source, "target": self.target}
        sources = enumerate((self.source, *self.factors))
        description: dict[str, Any] = {
            side: _describe(tokenizer) for side, tokenizer in sides.items()
        } | self.prompt.given()
        description |= {} if self.normalizes else {"normalizes": False}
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
        files = upgrade_tokenizer_files(files)
        source, target = _read_side("source", files, folder), _read_side("target", files, folder)
        description = json.loads(files[C.TOKENIZERS_NAME])
        read = cls(source, target, tuple(factors), PromptOptions.pick(description), description.get("normalizes", True))
        for name in read._languages_without_code():  # earlier releases took sr-Latn for srp_Cyrl, and trained that
            related = (code for code in source.language_tokens if same_language(code, getattr(read.prompt, name)))
            read = read.with_prompt(PromptOptions(**{name: next(related, None)}))
        return read

    @classmethod
    def load(cls, folder: Path) -> "TokenizerSet":
        with reading(folder):
            names = [name for name in os.listdir(folder) if name.startswith(("vocab.", "subwords.", C.TOKENIZERS_NAME))]
        return cls.from_files({name: read_bytes(folder / name) for name in names}, folder)


def _with_spellings(encoded: Sentences, lines: Sequence[str], tokenizer: Tokenizer) -> Sentences:
    """Adds the text of their unknown tokens to encoded lines."""
    if isinstance(tokenizer.vocab, CountingVocab):  # it knows every token
        return encoded
    rows = np.flatnonzero(encoded.ids[:, 0] == tokenizer.special.unk)
    if not len(rows):
        return encoded
    numbers = encoded.row_sentences[rows]
    tokens = {number: tokenizer.tokenize(lines[number]) for number in set(numbers.tolist())}
    places = zip(numbers.tolist(), (rows - encoded.starts[numbers]).tolist(), strict=True)
    return encoded.spelled(rows, [tokens[number][place] for number, place in places])


def _describe(tokenizer: Tokenizer) -> dict[str, Any]:
    return {
        "type": TOKENIZERS.name_of(type(tokenizer)),
        "has_model": tokenizer.model is not None,
        "special_ids": tokenizer.special._asdict(),
        **({"settings": tokenizer.settings} if tokenizer.settings else {}),
        **({"tags": dict(tokenizer.tags)} if tokenizer.tags and not tokenizer.pretrained else {}),
    }


def _read_side(side: str, files: Mapping[str, bytes], folder: Path) -> Tokenizer:
    vocab_name, model_name = _FILE_NAMES[side]
    try:
        stored = json.loads(files[C.TOKENIZERS_NAME])[side]
        kind, has_model = str(stored["type"]), stored["has_model"]
        settings = [dict(stored["settings"])] if "settings" in stored else []
        tags = {code: str(tag) for code, tag in stored.get("tags", {}).items()}
        special = SpecialIds(**{name: int(number) for name, number in stored["special_ids"].items()})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise InputError(f"{folder / C.TOKENIZERS_NAME} is damaged.") from None
    for name in (vocab_name, model_name) if has_model else (vocab_name,):
        if name not in files:
            raise InputError(f"{folder / name} is missing.")
    tokenizer, vocab = TOKENIZERS[kind], Vocab.from_json(files[vocab_name], str(folder / vocab_name), special)
    try:
        return tokenizer(vocab, files[model_name] if has_model else None, *settings).with_tags(tags)
    except InputError as error:
        raise InputError(f"{folder / (model_name if has_model else C.TOKENIZERS_NAME)}: {error}") from None


def require_parallel_factors(lengths: Sequence[Collection[int]], line_numbers: Sequence[int]) -> None:
    """Refuses a factor that lacks one value per word. `lengths` counts the tokens per line of source and factors."""
    words, *factors = lengths
    for factor, values in enumerate(factors, 1):
        for number, wanted, found in zip(line_numbers, words, values, strict=True):
            if found != wanted:
                raise InputError(
                    f"Source factor {factor}, line {number}: {found} values for the source's {wanted} words."
                )
