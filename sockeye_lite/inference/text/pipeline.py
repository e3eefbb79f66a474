"""The pipeline: it splits lines into sentences, has them translated, repairs the results and joins them again."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.inference.options import HandlingOptions, SearchOptions
from sockeye_lite.inference.segments import split_language_tag
from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.reading import Reserved
from sockeye_lite.inference.text.sentence import Sentence, Vocabularies
from sockeye_lite.inference.text.sentences import find_sentences
from sockeye_lite.inference.text.spans import Kind, Span, find_spans
from sockeye_lite.inference.translation import Key, Results, Translation, ranked
from sockeye_lite.tokenization.languages import parse_language
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

# Takes sources, their keys, whether attention is wanted, and whether the n-best lists are to hold the whole beam.
Decode = Callable[[Sequence[str], Sequence[Key], bool, bool], Results]


@dataclasses.dataclass(frozen=True)
class _Line:
    tag: str  # the language tag that goes before each sentence
    sentences: list[Sentence]
    gaps: list[str]  # what is copied before, between and after them


class Pipeline:
    def __init__(self, tokenizers: TokenizerSet, options: HandlingOptions) -> None:
        if tokenizers.factors:
            raise InputError("--text-handling changes the source's words, so it cannot be used with source factors.")
        self._model = Vocabularies(tokenizers, Alphabet(tokenizers.source), Alphabet(tokenizers.target))
        self._patterns = options.protect
        self._glossary = Glossary.read(options.glossary) if options.glossary else None
        self._language = parse_language(tokenizers.prompt.source_lang or "en").base

    def translate(
        self, texts: Sequence[str], decode: Decode, search: SearchOptions, attention: bool, first_line: int
    ) -> Results:
        """Returns each line's n-best list."""
        lines = dict(enumerate(map(self._split, texts), first_line))
        sentences = {(number, part): each for number, line in lines.items() for part, each in enumerate(line.sentences)}
        outputs: dict[Key, list[Translation]] = {}

        def run(keys: Sequence[Key], attention: bool, whole_beam: bool = False) -> None:
            sources = [f"{lines[key[0]].tag} {sentences[key].source}".lstrip() for key in keys]
            if keys:
                outputs.update(zip(keys, decode(sources, keys, attention, whole_beam), strict=True))

        for aligned in (False, True):
            run([key for key, each in sentences.items() if aligned == (attention or each.needs_attention)], aligned)
        faulty = [key for key, each in sentences.items() if each.faults(outputs[key][0])]
        for key in faulty:
            sentences[key].simplify(outputs[key][0])
        run(faulty, attention=True, whole_beam=True)

        finished = {key: _finish(each, outputs[key], search) for key, each in sentences.items()}
        return [
            _join(line.gaps, [finished[number, part] for part in range(len(line.sentences))], search, attention)
            for number, line in lines.items()
        ]

    def _split(self, line: str) -> _Line:
        tag, text = split_language_tag(line, self._model.tokenizers.source)
        text = text.lstrip() if tag else text
        if not text.strip():
            return _Line(tag, [], [""])
        spans = find_spans(text, self._model.source, self._patterns, self._glossary)
        starts, reserved = [span.start for span in spans], Reserved.of(text, spans)

        def spans_in(start: int, end: int) -> list[Span]:
            inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            return [dataclasses.replace(span, start=span.start - start, end=span.end - start) for span in inside]

        sentences, gaps, done = [], [], 0
        for start, end in find_sentences(text, spans, self._language):
            gaps.append(_copy(text[done:start], spans_in(done, start)))
            is_label = text.startswith(":", end)
            sentences.append(Sentence(text[start:end], spans_in(start, end), reserved, is_label, self._model))
            done = end
        return _Line(tag, sentences, [*gaps, _copy(text[done:], spans_in(done, len(text)))])


def _copy(text: str, spans: Sequence[Span]) -> str:
    """Returns text that needs no model, with the glossary's terms translated."""
    for span in reversed(spans):
        if span.kind is Kind.TERM:
            text = text[: span.start] + span.text + text[span.end :]
    return text


def _finish(sentence: Sentence, outputs: Sequence[Translation], search: SearchOptions) -> list[Translation]:
    """Returns the n-best list of a sentence."""
    best = sentence.choose(outputs)[: search.nbest_size]
    return [dataclasses.replace(output, text=sentence.finish(output)) for output in best]


def _join(
    gaps: Sequence[str], sentences: Sequence[Sequence[Translation]], search: SearchOptions, attention: bool
) -> list[Translation]:
    """Returns the n-best list of a line. Its entry n has entry n of each sentence, or the last of a shorter list."""
    translations = []
    for rank in range(max(map(len, sentences), default=1)):
        parts = [each[min(rank, len(each) - 1)] for each in sentences]
        text = "".join(gap + part.text for gap, part in zip(gaps, parts, strict=False)) + gaps[-1]
        tokens = [token for part in parts for token in part.tokens]
        source_tokens = [token for part in parts for token in part.source_tokens]
        nll = sum(part.score * search.penalty(len(part.tokens) + 1) for part in parts)
        score = parts[0].score if len(parts) == 1 else float(nll / search.penalty(len(tokens) + 1))
        weights = np.zeros((len(tokens), len(source_tokens)), np.float32) if attention else None
        row = column = 0
        for part in parts:
            if weights is not None:
                weights[row : row + len(part.tokens), column : column + len(part.source_tokens)] = part.attention
            row, column = row + len(part.tokens), column + len(part.source_tokens)
        translations.append(Translation(text, score, tokens, source_tokens, weights))
    return ranked(translations, search)
