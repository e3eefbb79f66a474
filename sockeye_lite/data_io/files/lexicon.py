"""Pronunciation lexicons as CMU, Kaldi, the Montreal Forced Aligner and ipa-dict write them."""

import dataclasses
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from sockeye_lite.data_io.files.text import TextChunk

_COMMENT = re.compile(r";;;|#(?:\s|\Z)|##")
_VARIANT_NUMBER = re.compile(r"(?<=\S)\(\d{1,3}\)\Z")
_PROBABILITIES = re.compile(r"(?:\d+\.\d+(?:e-?\d+)?\s+|\d+\t\s*){1,4}")
_ARPABET = re.compile(r"[A-Z]{1,3}[0-2]?")
_TRANSCRIPTION = re.compile(r"/[^/]+/|\[[^\[\]]+\]")
_TRANSCRIPTIONS = re.compile(rf"(?:{_TRANSCRIPTION.pattern})(?:\s*[,;~]\s*(?:{_TRANSCRIPTION.pattern}))*")


def is_lexicon(lines: Sequence[str]) -> bool:
    """Says whether nearly all of these lines are a word and its phones, with spaces between the phones."""
    entries = [_entry(line) for line in lines if line.strip() and not _COMMENT.match(line)]
    fitting = [
        (word, phones.split())
        for word, phones in entries
        if phones and "\t" not in phones and not re.search(r'[\w"][,;]\S', word) and len(word.split()) == 1
    ]
    phones = [phone for _, each in fitting for phone in each]
    if len(fitting) <= 0.8 * len(entries) or len(phones) < 1.5 * len(fitting):
        return False
    letters = [sum(unicodedata.category(each) not in ("Mn", "Lm", "Sk") for each in phone) for phone in phones]
    # In prose, the first word is much like the others.
    are_longer = statistics.fmean(len(word) for word, _ in fitting) >= 1.5 * statistics.fmean(letters)
    has_other_script = all(map(str.isascii, phones)) and sum(word.isascii() for word, _ in fitting) < len(fitting) / 2
    return sum(count <= 4 for count in letters) >= 0.95 * len(phones) and (are_longer or has_other_script)


def lexicon_rows(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Yields the number of each line but a comment, with its word and its phones joined by a tab."""
    for number, line in enumerate(lines, 1):
        if not _COMMENT.match(line):
            word, phones = _entry(line)
            yield number, f"{word}\t{phones}" if phones or "\t" in line else word


def _entry(line: str) -> tuple[str, str]:
    """Returns a line's word without the (2) of a variant, and its phones without probabilities or a remark."""
    word, *rest = line.split("\t", 1) if "\t" in line else line.split(None, 1) or [""]
    phones = "".join(rest).strip()
    if probabilities := _PROBABILITIES.match(phones):
        phones = phones[probabilities.end() :]
    spoken, is_marked, remark = phones.partition(" #")
    # Some sets of phones have # for the end of a word.
    if is_marked and (all(map(_ARPABET.fullmatch, spoken.split())) or re.search(r"\w{4}", remark)):
        phones = spoken.rstrip()
    return _VARIANT_NUMBER.sub("", word.strip()), phones


def variants(targets: Sequence[str]) -> list[list[str]]:
    """Returns the right answers that each target lists: /veɪs/, /vɑz/ are two, if most targets are transcriptions."""  # noqa: RUF002
    if not _are_transcriptions(targets):
        return [[target] for target in targets]
    return [_TRANSCRIPTION.findall(each) if _TRANSCRIPTIONS.fullmatch(each.strip()) else [each] for each in targets]


def split_variants(chunk: TextChunk) -> TextChunk:
    """Returns the chunk with a row for each variant of a target. They have the same line number."""
    if not _are_transcriptions(chunk.columns[1]):
        return chunk
    listed = variants(chunk.columns[1])
    rows = [row for row, each in enumerate(listed) for _ in each]
    columns = [[column[row] for row in rows] for column in chunk.columns]
    columns[1] = [variant for each in listed for variant in each]
    return dataclasses.replace(chunk, line_numbers=[chunk.line_numbers[row] for row in rows], columns=columns)


def _are_transcriptions(targets: Sequence[str]) -> bool:
    filled = list(filter(None, map(str.strip, targets[:200])))
    return sum(bool(_TRANSCRIPTIONS.fullmatch(each)) for each in filled) > 0.6 * len(filled)
