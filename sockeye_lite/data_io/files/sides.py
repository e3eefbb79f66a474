"""Chooses source and target among the languages of a file."""

import functools
from collections.abc import Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.languages import covers, matches, parse_language

Languages = tuple[str, str]  # the codes of source and target; one that is not known is empty
Codes = tuple[str, ...]  # the languages of one unit's texts; one that the file does not name is empty

UNKNOWN: Languages = ("", "")
_FLAGS = ("--source-lang", "--target-lang")


def direction(languages: Languages) -> str:
    return " to ".join(code or "an unnamed language" for code in languages)


def are_reversed(wanted: Languages, found: Languages) -> bool:
    """Says whether a `wanted` language is on the other side."""
    return any(covers(wanted[side], found[1 - side]) and not covers(wanted[side], found[side]) for side in (0, 1))


def common_code(codes: Sequence[str]) -> str:
    """Returns the code that stands for all of these, such as de for de-DE and de-AT, or a blank if there is none."""
    candidates = (codes[0], parse_language(codes[0]).base) if codes else ()
    return next((each for each in candidates if all(matches(each, code) for code in codes)), "")


class Sides:
    """The direction in which one file is read.

    The `given` languages are those of the flags, and bind. The `expected` ones are a model's or an earlier corpus's,
    and apply if the `sample` of units has them. The direction that the file has `declared` comes last.
    """

    def __init__(
        self, file_name: str, sample: Sequence[Codes], given: Languages, expected: Languages, declared: Languages
    ) -> None:
        self._file_name, self._declared = file_name, declared
        self.found = list(dict.fromkeys(code for codes in sample for code in codes if code))
        self.languages = (given[0] or expected[0], given[1] or expected[1])
        if not any(map(self._indices, set(sample))):
            self.languages = given
        # A guess must be taken back if a third language turns up, unless it is the file's own source beside a flag.
        has_source = bool(declared[0]) and not any(covers(each, declared[0]) for each in self.languages)
        self._guessed = not (all(self.languages) or (any(self.languages) and has_source))
        if not all(self.languages):
            self._guess(has_unnamed=any("" in codes for codes in sample))
        self.choose = functools.lru_cache(1024)(self._choose)

    def _guess(self, has_unnamed: bool) -> None:
        (source, target), (first, second) = self.languages, self._declared
        if are_reversed(self.languages, self._declared):
            first, second = second, first
        source, target = source or first, target or second
        if not has_unnamed:
            source = source or self._only_other_than(target)
            target = target or self._only_other_than(source)
        bases = parse_language(source).base, parse_language(target).base
        if bases[0] != bases[1]:  # a memory often mixes de, de-DE and de-AT
            source, target = self.languages[0] or bases[0], self.languages[1] or bases[1]
        self.languages = source, target

    def _only_other_than(self, known: str) -> str:
        variants = [code for code in self.found if not covers(known, code)]
        others = [code for code in variants if parse_language(code).base != parse_language(known).base] or variants
        if not known or len(variants) == len(self.found) or len({parse_language(code).base for code in others}) != 1:
            raise self.error("the direction is not clear")
        return others[0]

    def _choose(self, codes: Codes) -> tuple[int, int] | None:
        """Returns the indices of source and target among a unit's `codes`, or None if it lacks one."""
        self.found += [code for code in dict.fromkeys(codes) if code and code not in self.found]
        bases = {parse_language(code).base for code in self.languages}
        indices = self._indices(codes)
        strangers = [code for code in codes if code and parse_language(code).base not in bases]
        if self._guessed and strangers and (all(self.languages) or not indices) and len(self.found) > 2:
            raise self.error("the direction is not clear")
        return indices

    def _indices(self, codes: Codes) -> tuple[int, int] | None:
        source = self._index(0, codes, taken=None)
        target = self._index(1, codes, taken=source)
        if len(codes) == 2:  # a side without a name is whatever the other side is not
            if source is None and target is None:
                return None if any(codes) else (0, 1)
            if source is None and target is not None and not (codes[1 - target] and self.languages[0]):
                source = 1 - target
            if target is None and source is not None and not (codes[1 - source] and self.languages[1]):
                target = 1 - source
        return None if source is None or target is None else (source, target)

    def _index(self, side: int, codes: Codes, taken: int | None) -> int | None:
        wanted = self.languages[side]
        fitting = [index for index, code in enumerate(codes) if index != taken and covers(wanted, code)]
        for exact in (wanted, self._declared[side]):
            fitting = [index for index in fitting if parse_language(codes[index]) == parse_language(exact)] or fitting
        if len({parse_language(codes[index]) for index in fitting}) > 1:
            choices = " or ".join(codes[index] for index in fitting)
            raise InputError(f"{self._file_name}: {wanted} could be {choices}. Give one of them as {_FLAGS[side]}.")
        return fitting[0] if fitting else None

    def error(self, problem: str) -> InputError:
        return InputError(
            f"{self._file_name}: {problem}. The languages found are {', '.join(self.found[:50]) or 'none'}. "
            f"Choose two with {' and '.join(_FLAGS)}."
        )

    def __str__(self) -> str:
        return direction(self.languages)
