"""A glossary: source terms, and the translations that they must get."""

from collections.abc import Iterator, Mapping

import regex

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.table import read_pairs
from sockeye_lite.inference.text.alphabet import SOFT_HYPHEN
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

# A script that is written without spaces has no visible words, so each of its characters counts as one.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
LETTER = rf"[[\w\u00ad]--[{UNSPACED}]]"
_UNIT = regex.compile(rf"(?V1){LETTER}+|\S")


class Glossary:
    """Terms are found as whole words. One in lower case is found in any case, and any other only as it is written."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._terms = {_units(source): target for source, target in terms.items()}
        self._longest = max(map(len, self._terms), default=0)

    @classmethod
    def read(cls, path: str, prompt: PromptOptions) -> "Glossary":
        """Reads a table of two columns. If their titles name the languages of `prompt`, these decide on the order."""
        terms: dict[str, str] = {}
        for number, *cells in read_pairs(path, "--glossary", (prompt.source_lang or "", prompt.target_lang or "")):
            source, target = (" ".join(normalize(str(cell)).split()) for cell in cells)
            if not (source and target):
                raise InputError(f"{path}, line {number}: a glossary has a source term and its translation.")
            if terms.setdefault(source, target) != target:
                raise InputError(f"{path}, line {number}: '{source}' already has the translation '{terms[source]}'.")
        if not terms:
            raise InputError(f"The glossary {path} has no terms.")
        return cls(terms)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yields the start, the end and the translation of each term. Of several at one place, the longest counts."""
        matches, first = list(_UNIT.finditer(text)), 0
        written = _units(text)
        lowered = tuple(map(str.lower, written))
        while first < len(matches):
            for end in range(min(first + self._longest, len(matches)), first, -1):
                if target := self._terms.get(written[first:end]) or self._terms.get(lowered[first:end]):
                    yield matches[first].start(), matches[end - 1].end(), target
                    break
            first = end


def _units(text: str) -> tuple[str, ...]:
    return tuple(unit.replace(SOFT_HYPHEN, "") for unit in _UNIT.findall(text))
