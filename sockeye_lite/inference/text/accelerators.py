"""Accelerator marks, which name the key for a menu item or a button: Clo&se, Save _As, Pr~eferences."""

from dataclasses import dataclass

import regex

from sockeye_lite.inference.text.spans import MASK, find_syntax, masked
from sockeye_lite.tokenization.tokenizer import Tokenizer

_MARKS = "&_~"
_CANDIDATE = regex.compile(r"([&_~])\1|(?P<mark>[&_~])(?P<key>[\p{L}\d])")  # a doubled mark is the character itself
_APPENDED = regex.compile(r" ?\([&_~][A-Za-z0-9]\)")  # as scripts without the key's letter have it
_WORD_BEFORE, _WORD_AFTER = regex.compile(r"(?r)[\p{L}\d]*"), regex.compile(r"[\p{L}\d]*")
_ENDING = regex.compile(r"(?r)[\s.:\u2026\uff1a]*")
_KEY = regex.compile(r"\p{LC}")


@dataclass(frozen=True)
class Accelerator:
    mark: str
    key: str
    start: int  # of what is no part of the text
    end: int

    def removed_from(self, label: str) -> str:
        return label[: self.start] + label[self.end :]

    def put_into(self, text: str) -> str:
        """Returns a translation with the mark before one letter, and without any that the model wrote by itself.

        It keeps its key if a word begins with that, as translators do, and else goes before the first letter.
        """
        surplus = {each.start() for each in _CANDIDATE.finditer(_prose(text)) if each["mark"] == self.mark}
        text = "".join(each for place, each in enumerate(text) if place not in surplus)
        key, prose = regex.escape(self.key), _prose(text)
        found = regex.search(rf"(?i)(?<![\p{{L}}\d]){key}", prose) or _KEY.search(prose)
        if found:
            return text[: found.start()] + self.mark + text[found.start() :]
        end = _ENDING.match(text).start()
        return f"{text[:end]}({self.mark}{self.key.upper()}){text[end:]}"


def find_accelerator(label: str, tokenizer: Tokenizer) -> Accelerator | None:
    """Returns the one mark of a label. Two of a kind are something else."""
    if not _CANDIDATE.search(label):
        return None
    prose = _prose(label)
    candidates = [each for each in _CANDIDATE.finditer(prose) if each["mark"]]
    for mark in _MARKS:
        found = [each for each in candidates if each["mark"] == mark]
        if len(found) == 1 and (appended := _APPENDED.search(prose)) and mark in appended[0]:
            return Accelerator(mark, found[0]["key"], *appended.span())
        if len(found) == 1 and _is_accelerator(found[0], tokenizer):
            return Accelerator(mark, found[0]["key"], found[0].start(), found[0].start() + 1)
    return None


def _is_accelerator(match: regex.Match, tokenizer: Tokenizer) -> bool:
    """Tells a mark from the same character in R&D, b&w, max_len and ~5."""
    text, mark = match.string, match["mark"]
    before, after = _WORD_BEFORE.match(text, 0, match.start())[0], _WORD_AFTER.match(text, match.start() + 1)[0]
    if mark == "&":
        return not before or not (after[0].isupper() or (len(before + after) == 2 and before.islower()))
    rest = text[match.start() + 1 + len(after) :]
    if not after[0].isalpha() or rest.startswith((mark, "(")) or regex.match(r"\.\w", rest):
        return False
    if not before and text[match.start() - 1 : match.start()].strip(" (/|"):
        return False
    is_label = next(filter(str.isalpha, text)).isupper()
    if not before or ((before + after).istitle() and (before + after).isalpha()):
        return is_label or not text[: match.start()].strip()
    # Between the parts of a name, the model's tokens would part too.
    tokens = tokenizer.tokenize(before + after)
    ends = {tokenizer.detokenize(tokens[:count]) for count in range(1, len(tokens))}
    return is_label and (before + after).islower() and before not in ends and len(tokens) <= 2


def _prose(text: str) -> str:
    return masked(text, find_syntax(text), MASK)
