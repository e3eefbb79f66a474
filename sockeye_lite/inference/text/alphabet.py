"""The characters that a model can read and write, substitutes for some that it cannot, and capitals that it lacks."""

import dataclasses
import functools
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import regex

from sockeye_lite.core.errors import name_some
from sockeye_lite.inference.hypotheses import Results, Translation
from sockeye_lite.tokenization.tokenizer import Tokenizer

SOFT_HYPHEN = "\u00ad"
_BYTE_PIECE = regex.compile("<0x[0-9A-F]{2}>")
_ACCENT = regex.compile(r"[\u0300-\u036f]")
_WORD_OR_CHARACTER = regex.compile(r"[\p{LC}\p{M}]+|\X")  # scripts without case may lack spaces too
_PLAIN_PUNCTUATION = {
    **dict.fromkeys("\u2018\u2019\u201a\u2039\u203a", "'"),
    **dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2010\u2011\u2013\u2014", "-"),
}

# Takes sources and targets, and returns -ln p of each pair.
Score = Callable[[Sequence[str], Sequence[str]], list[float]]

_MAX_LETTERS = 40  # that are tried
_MAX_GAPS = 4  # in one output
_MARGIN = 14.0  # of -ln p: a word with its small letter may be this much less probable than with <unk>


class Alphabet:
    def __init__(self, tokenizer: Tokenizer, *, drops_accents: bool = False) -> None:
        """With `drops_accents`, a letter with an unknown accent is read as the plain letter."""
        self._tokenizer, self._drops_accents = tokenizer, drops_accents
        special = set(tokenizer.special)
        entries = (entry for number, entry in enumerate(tokenizer.vocab.entries) if number not in special)
        self._characters = frozenset(_BYTE_PIECE.sub("", "".join(entries))) - {SOFT_HYPHEN}
        self._spellings: dict[str, str | None] = {}

    def can_encode(self, text: str) -> bool:
        """Says whether a text has no unknown token."""
        return self._tokenizer.special.unk not in self._tokenizer.vocab.encode(self._tokenizer.tokenize(text))

    def respell(self, text: str) -> str:
        """Returns the text with a substitute for each unknown character that has one."""
        spellings = {ord(each): self._spelling(each) for each in set(text) - self._characters}
        return text.translate({code: new for code, new in spellings.items() if new is not None})

    def lacks(self, text: str) -> bool:
        """Says whether a text has an unknown character without a substitute."""
        return any(self._spelling(each) is None for each in set(text) - self._characters)

    def unknown_ranges(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each word or symbol that has an unknown character without a substitute."""
        if unknown := {each for each in set(text) - self._characters if self._spelling(each) is None}:
            yield from (match.span() for match in _WORD_OR_CHARACTER.finditer(text) if not unknown.isdisjoint(match[0]))

    def loss_warning(self, lines: Mapping[int, str]) -> str | None:
        """Returns a warning if these lines, which come by their numbers, have characters that are read as <unk>."""
        lost = {each for each in set().union(*lines.values()) - self._characters if not self.can_encode(each)}
        if not lost:
            return None
        counts = Counter(each for line in lines.values() for each in line if each in lost)
        first = next(number for number, line in lines.items() if not lost.isdisjoint(line))
        return (
            f"Lines {min(lines)} to {max(lines)} have {counts.total()} character(s) that the model does not know, "
            f"first in line {first}: {name_some([repr(each) for each, _ in counts.most_common()], 10)}."
        )

    def _spelling(self, character: str) -> str | None:
        if character not in self._spellings:
            self._spellings[character] = self._find_spelling(character)
        return self._spellings[character]

    def _find_spelling(self, character: str) -> str | None:
        if character == SOFT_HYPHEN:  # even a model that knows it would see two halves of a word
            return ""
        if character.isspace() or self._knows(character):
            return character
        category = unicodedata.category(character)
        if category == "Cf":  # invisible, as a word joiner is
            return ""
        substitutes = [_PLAIN_PUNCTUATION.get(character, character), character.lower()]
        substitutes += [unicodedata.normalize("NFKC", character)] * (category[0] in "LP")  # a ligature, but not m²
        if self._drops_accents:
            plain = _ACCENT.sub("", unicodedata.normalize("NFKD", character))
            substitutes += [character.upper(), plain, plain.casefold(), plain.upper()]
        return next((each for each in substitutes if all(map(self._knows, each))), None)

    def _knows(self, character: str) -> bool:
        """A fallback to bytes does not count, since training has shown the model no such character."""
        if character in self._characters or self._tokenizer.knows_all_text:
            return True
        tokens = self._tokenizer.tokenize(character)
        comes_back = self._tokenizer.detokenize(tokens).strip() == character
        return comes_back and self.can_encode(character) and not any(map(_BYTE_PIECE.fullmatch, tokens))


class LostCapitals:
    def __init__(self, target: Tokenizer) -> None:
        self._target, self._unk = target, target.vocab.unk_token

    def restore(self, sources: Sequence[str], results: Results, score: Score) -> Results:
        """Replaces each <unk> that begins a word by the capital whose small letter the model finds most probable."""
        return [
            [self._restored(source, each, score) if self._unk in each.tokens else each for each in translations]
            for source, translations in zip(sources, results, strict=True)
        ]

    @functools.cached_property
    def _letters(self) -> list[str]:
        """The small letters that the vocabulary has without their capitals, those of its first entries first."""
        alphabet = Alphabet(self._target)
        small = (each for each in dict.fromkeys("".join(self._target.vocab.entries)) if each.islower())
        lone = (each for each in small if len(each.upper()) == 1 and not alphabet.can_encode(each.upper()))
        return [each for each in lone if alphabet.can_encode(each)][:_MAX_LETTERS] if self._target.pretrained else []

    def _restored(self, source: str, output: Translation, score: Score) -> Translation:
        tokens, detokenize = list(output.tokens), self._target.detokenize
        for place in [place for place, token in enumerate(tokens) if token == self._unk][:_MAX_GAPS]:
            before, _, after = detokenize([*tokens[:place], "\0", *tokens[place + 1 :]]).partition("\0")
            if self._letters and after[:1].isalpha() and not before[-1:].islower():
                written = [before + each + after for each in (self._letters[0].upper(), *self._letters)]
                own, *others = score([source] * len(written), [each.replace(self._unk, "") for each in written])
                if min(others) <= own + _MARGIN:
                    tokens[place] = self._letters[others.index(min(others))].upper()
        return dataclasses.replace(output, text=detokenize(tokens), tokens=tokens)
