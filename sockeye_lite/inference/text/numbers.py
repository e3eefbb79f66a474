"""Numbers, and the values that they may have in any script or locale."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import regex

NUMBER = regex.compile(
    r"""(?:(?<![^\s(\[=])(?P<sign>[-+\u2212]))? (?P<currency>\p{Sc})?
    (?P<digits>\d{1,3}(?:[ \u00a0\u202f']\d{3}(?!\d))++(?:[.,]\d++)? | \d\d?h\d\d\b | \d++(?:[-.,:/]\d++)*+)
    (?P<currency>\p{Sc}(?!\d))?""",
    regex.VERBOSE,
)
_GROUP = regex.compile(r"\d+")
_THOUSANDS = regex.compile(r"(?P<whole>[1-9]\d{0,2}(?P<mark>\D)(?:\d\d\d?(?P=mark))*\d{3})(?:[.,](?P<part>\d+))?")
_DECIMAL = regex.compile(r"(?P<whole>\d+)(?:[.,](?P<part>\d+))?")
_CLOCK = regex.compile(r"([01]?\d|2[0-4])(?:[:.h]([0-5]\d))?")
_HALF_OF_DAY = regex.compile(r"(?i)\s?([ap])\.?\s?m\b")
_MULTIPLIER = regex.compile(r"(?i)\s?(?:(?P<sign>[千万萬億亿천만억])|mill?[ijó]o?[nō]|mio\b|миллион|млн)")
_MINUS = regex.compile(r"(?ri)minus\s")
_MAX_DIGITS = 30  # of a number that is computed with
_MAX_SMALL = 20  # writers spell such numbers out


@dataclass(frozen=True)
class Number:
    """A number at a place in a text. How it is written leaves its value open: 1,750 has two."""

    start: int
    end: int
    values: frozenset[str]
    groups: tuple[str, ...]  # its runs of digits, in ASCII and without leading zeros
    currency: str

    @classmethod
    def of(cls, match: regex.Match) -> "Number":
        digits = _GROUP.sub(lambda group: "".join(str(int(each)) for each in group[0]), match["digits"])
        groups = tuple(each.lstrip("0") or "0" for each in _GROUP.findall(digits))
        is_negative = match["sign"] in ("-", "\u2212") or _MINUS.match(match.string, 0, match.start())
        sign = "-" if is_negative else match["sign"] or ""
        values = {sign + each for each in _values(digits, match.string[match.end() : match.end() + 12])}
        if len(groups) > 1 and not _THOUSANDS.fullmatch(digits) and not _DECIMAL.fullmatch(digits):
            values.add(" ".join(sorted(groups) if len(groups) == 3 and len(digits) >= 8 else groups))  # or a date
        return cls(match.start(), match.end(), frozenset(values), groups, match["currency"] or "")

    @property
    def is_small(self) -> bool:
        """Whether it is a plain number that a word could stand for."""
        return not self.currency and self.groups[0] in self.values and len(self.groups) == 1 and _is_small(*self.groups)

    def find_in(self, text: str, candidates: list["Number"]) -> list["Number"]:
        """Returns those of a text's numbers that give this one's value: one, or the parts of a date or a range."""
        if self.currency and not _names_currency(text, self.currency):
            return []
        if same := next((each for each in candidates if each.values & self.values), None):
            return [same]
        if not any(" " in each for each in self.values):
            return []
        parts = [each for each in candidates if len(each.groups) == 1 and each.groups[0] in self.groups]
        lacking = set(self.groups).difference(each.groups[0] for each in parts)
        is_whole = not lacking or (len(self.groups) == 3 and len(lacking) == 1 and _is_small(*lacking))  # a month
        return parts if parts and is_whole and parts[-1].start - parts[0].end <= 16 else []


def pattern_of(number: str) -> str:
    """Returns a number with a zero for each digit."""
    return regex.sub(r"\d", "0", number)


def find_numbers(text: str) -> list[Number]:
    return list(map(Number.of, NUMBER.finditer(text)))


def in_digits_of(text: str, example: str) -> str:
    """Returns the text with its digits in the script of the first digit of `example`."""
    digit = next(filter(str.isdecimal, example))
    return "".join(chr(ord(digit) - int(digit) + int(each)) if each.isdecimal() else each for each in text)


def _values(digits: str, following: str) -> Iterator[str]:
    """Yields what these digits may mean as an amount and as a time of day, given the text that follows them."""
    for amount in filter(None, (_THOUSANDS.fullmatch(digits), _DECIMAL.fullmatch(digits))):
        value = "".join(_GROUP.findall(amount["whole"])) + (f".{amount['part']}" if amount["part"] else "")
        yield value
        if len(value) <= _MAX_DIGITS and (word := _MULTIPLIER.match(following)):
            yield str(Fraction(value) * _multiplier(word["sign"]))
    if clock := _CLOCK.fullmatch(digits):
        half = _HALF_OF_DAY.match(following)
        hour = int(clock[1]) % 12 + 12 * (half[1] in "pP") if half else int(clock[1])
        yield f"{hour}:{clock[2] or '00'}"


def _multiplier(sign: str | None) -> int:
    hangul = {"천": 10**3, "만": 10**4, "억": 10**8}
    return int(hangul.get(sign) or unicodedata.numeric(sign)) if sign else 10**6


def _is_small(group: str) -> bool:
    return len(group) <= 2 and int(group) <= _MAX_SMALL


def _names_currency(text: str, symbol: str) -> bool:
    """Says whether a text has a currency's symbol, or a word that begins like its name, as "Dollar" does."""
    stem = unicodedata.name(symbol).split()[-2:][0][:3]
    return symbol in text or bool(regex.search(rf"(?i)\b{stem}", text))
