"""The forms in which translate writes a result. Each takes one line per input, whatever the text holds."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence

from sockeye_lite.data_io.alignments import pharaoh
from sockeye_lite.inference import Translation, Translator

# From the line's number, the line, its translations and the seconds that it took.
OutputType = Callable[[int, str, list[Translation], float], str]


def _each(cells: Callable[[Translation], list[str]]) -> OutputType:
    """Returns an output type that writes the cells of each entry of an n-best list, separated by tabs."""

    def write(_number: int, _line: str, translations: list[Translation], _seconds: float) -> str:
        row = [" ".join(cell.splitlines()) for each in translations for cell in cells(each)]
        return "\t".join(cell.replace("\t", " ") for cell in row) if len(row) > 1 else row[0]

    return write


def _alignments(translation: Translation) -> str:
    """Returns source-target links: for each target token, the source token that it attends to most."""
    attention = translation.attention
    links: Iterable[int] = [] if attention is None or not attention.size else attention.argmax(axis=1)
    return pharaoh((source, target) for target, source in enumerate(links))


def with_word_alignments(
    translator: Translator, columns: Sequence[Sequence[str]], results: list[list[Translation]], first_line: int
) -> list[list[Translation]]:
    """Aligns each translation with its line. `columns` are the lines of the input and of each file of factors.

    The search's own attention would not do, since text handling changes the words on both sides.
    """
    aligned: list[list[Translation]] = [[] for _ in results]
    for rank in range(max(map(len, results))):
        texts = [nbest[rank].text if rank < len(nbest) else "" for nbest in results]
        alignments = translator.align(columns[0], texts, factors=columns[1:], first_line=first_line)
        for done, nbest, links in zip(aligned, results, alignments, strict=True):
            done += [dataclasses.replace(each, word_alignment=links) for each in nbest[rank : rank + 1]]
    return aligned


def _json(number: int, line: str, translations: list[Translation], _seconds: float, *, nbest: bool = False) -> str:
    best = translations[0]
    result: dict[str, object] = {"sentence_id": number, "text": line, "translation": best.text, "score": best.score}
    if nbest:
        result |= {
            "translations": [each.text for each in translations],
            "scores": [each.score for each in translations],
        }
    if best.unreadable:
        result["unreadable"] = list(best.unreadable)
    if best.attention is not None:
        attention = best.attention.astype(float).round(4).tolist()
        result |= {"source_tokens": best.source_tokens, "tokens": best.tokens, "attention": attention}
    text = json.dumps(result, ensure_ascii=False)
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})  # some readers break lines there


def _benchmark(_number: int, line: str, translations: list[Translation], seconds: float) -> str:
    best = translations[0]
    return (
        f"input={' '.join(line.split())}\toutput={' '.join(best.text.split())}\tinput_tokens={len(best.source_tokens)}"
        f"\toutput_tokens={len(best.tokens)}\ttranslation_time={seconds:.4f}"
    )


WORD_ALIGNED_TYPE = "translation_with_word_alignments"
OUTPUT_TYPES: dict[str, OutputType] = {
    "translation": _each(lambda each: [each.text]),
    "translation_with_score": _each(lambda each: [f"{each.score:.3f}", each.text]),
    "translation_with_alignments": _each(lambda each: [each.text, _alignments(each)]),
    WORD_ALIGNED_TYPE: _each(lambda each: [each.text, pharaoh(each.word_alignment or ())]),
    "score": _each(lambda each: [f"{each.score:.3f}"]),
    "json": _json,
    "json_with_attention": _json,
    "benchmark": _benchmark,
}
TEXT_ONLY_TYPES = ("translation", "translation_with_alignments", WORD_ALIGNED_TYPE, "benchmark")  # they show no score
ALIGNED_TYPES = ("translation_with_alignments", "json_with_attention")


def line_format(name: str, nbest_size: int) -> OutputType:
    """Returns the output type of this name. All JSON lines have the same keys, even if a list has only one entry."""
    return functools.partial(_json, nbest=nbest_size > 1) if OUTPUT_TYPES[name] is _json else OUTPUT_TYPES[name]
