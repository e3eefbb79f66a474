"""Sentences in capitals, which a model gets in sentence case."""

import regex

from sockeye_lite.tokenization.languages import parse_language
from sockeye_lite.tokenization.tokenizer import Tokenizer

_CAPITALS = regex.compile(r"\P{L}*+(?:[\p{Lu}ß]\P{L}*+){2,}+")
_WORD = regex.compile(r"(?<![\p{L}\p{M}]['\u2019]?)[\p{L}\p{M}]+")


def is_in_capitals(text: str) -> bool:
    return bool(_CAPITALS.fullmatch(text))


def to_sentence_case(text: str, tokenizer: Tokenizer, begins: bool) -> str:
    """Gives each word the case in which it has the fewest tokens, which is how training saw it most.

    If the text `begins` a sentence, its first word starts with a capital.
    """

    def cost(word: str) -> tuple[bool, int]:
        ids = tokenizer.vocab.encode(tokenizer.tokenize(word))
        return tokenizer.special.unk in ids, len(ids)

    def recase(match: regex.Match) -> str:
        word: str = match[0]
        forms = [word, word.capitalize(), word.upper()]
        if begins and not any(map(str.isalnum, match.string[: match.start()])) and not cost(forms[1])[0]:
            del forms[0]
        return min(forms, key=cost)

    return str(_WORD.sub(recase, text.replace("\u0130", "I").lower()))


def to_capitals(text: str, language: str | None) -> str:
    """Writes the sharp s as its own capital, since SS would spell another word. In Turkish, i keeps its dot."""
    keeps_dot = parse_language(language or "").base in ("tr", "az")
    return text.replace("ß", "\u1e9e").replace("i", "\u0130" if keeps_dot else "I").upper()
