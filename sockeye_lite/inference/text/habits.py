"""Measures on training pairs what text handling may do for a model, so that it never overrules what was learned."""

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import regex

from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.inference.options import SENTENCE_RULES, Habits, HandlingOptions
from sockeye_lite.inference.text.accelerators import find_accelerator
from sockeye_lite.inference.text.glossary import UNSPACED
from sockeye_lite.inference.text.lines import FEATURES
from sockeye_lite.inference.text.numbers import find_numbers, pattern_of
from sockeye_lite.inference.text.sentence import is_in_capitals
from sockeye_lite.inference.text.sentences import Splitter
from sockeye_lite.inference.text.spans import MASK, Span, find_spans, find_syntax, masked
from sockeye_lite.tokenization.languages import parse_language, same_language
from sockeye_lite.tokenization.tokenizer import Tokenizer, WordTokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

Pair = tuple[str, str]

PROMPT = regex.compile(r"\p{L}[\p{L} -]{0,40}:(?=\s)")  # names a task at the start of a line
_SAMPLE_PAIRS = 8000
_MAX_CHARACTERS = 2000  # of a line that is looked at
_FEWEST = 3  # cases that show anything
_FEWEST_NUMBERS = 20  # different ones, to speak for all of their pattern
_KEPT = 0.7  # of its cases: a span that is kept less often is the model's to write
_RARE = 0.02  # of the pairs: too few for a model to learn from
_MAX_EXCEPTIONS = 200
_UNSPACED = regex.compile(f"[{UNSPACED}]")
_LOGOGRAM = regex.compile(r"[\p{Han}\p{Hangul}]")
_LABEL = regex.compile(r"(?:[-*#>\u2022]+|\d+[.):])\s")
_INITIAL = regex.compile(r"\P{L}*+\K\p{LC}")


def learn_habits(corpus: Corpus, tokenizers: TokenizerSet, inherited: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `Habits` that a sample of a corpus shows. Of spans that it lacks, the `inherited` ones hold."""
    sample = corpus.take(corpus.draw(min(len(corpus), _SAMPLE_PAIRS)))
    habits = habits_of(list(zip(*corpus.texts(sample), strict=True)), tokenizers, Habits.pick(inherited))
    has_new_task = inherited.get("text_handling") and habits.text_unit in ("words", "texts")
    return habits.plain() | ({"text_handling": None} if has_new_task else {})


def habits_of(pairs: Sequence[Pair], tokenizers: TokenizerSet, inherited: Habits) -> Habits:
    pairs = [(source[:_MAX_CHARACTERS], target[: 2 * _MAX_CHARACTERS]) for source, target in pairs]
    unit = "words" if tokenizers.source.feature_ids else _unit(pairs)
    spans = _span_habits(pairs, tokenizers.source, inherited)
    texts = [FEATURES.sub(" ", source).strip() for source, _ in pairs]
    if unit == "words":
        by_word = (
            _share(" " in source or source != text for (source, _), text in zip(pairs, texts, strict=True)) < _RARE
        )
        return replace(spans, text_unit=unit, text_rules=("word-by-word",) * by_word, word_case=_word_case(texts))
    rules = list(_sentence_rules(pairs, texts, tokenizers)) if unit == "sentences" else []
    wordless = [source == target for source, target in pairs if not any(map(str.isalpha, _prose(source)))]
    if len(wordless) < max(_FEWEST, _RARE * len(pairs)) or _share(wordless) >= 0.9:
        rules.append("copy-wordless")
    return replace(spans, text_unit=unit, text_rules=tuple(rules))


def habits_in_use(options: HandlingOptions, tokenizers: TokenizerSet) -> Habits:
    """Returns the habits by which a call is handled: the learned ones, or else what the vocabularies suggest."""
    habits = Habits.pick(options) if options.text_unit else _guess(tokenizers)
    if options.wants_sentences and habits.text_unit != "sentences":
        return replace(habits, text_unit="sentences", text_rules=SENTENCE_RULES)
    return habits


def _guess(tokenizers: TokenizerSet) -> Habits:
    """Returns the habits of a model that has stored none."""
    source, target, prompt = tokenizers.source, tokenizers.target, tokenizers.prompt
    if source.pretrained:  # it may summarise, unless it was told what to translate
        translates = prompt.target_lang and not same_language(prompt.source_lang or "", prompt.target_lang)
        translates = translates or "translat" in (prompt.source_prefix or "").lower()
        return Habits(text_unit="sentences" if translates else "texts")
    read, written = (_plain_entries(side) for side in (source, target))
    has_digits = [any(map(str.isdecimal, "".join(side))) for side in (read, written)]
    rewritten = ("numbers", "small-numbers") if has_digits == [True, False] else ()
    words = [entry for entry in read if entry.isalpha() and (len(entry) > 2 or _LOGOGRAM.match(entry))]
    has_stops = any(regex.search(r"\p{Sentence_Terminal}$", entry) for entry in read)
    if len(words) >= 10 and (has_stops or len(words) >= 1000):
        return Habits(text_unit="sentences", rewritten_kinds=rewritten)
    characters = "".join(read)
    is_lexicon = (
        not words and not isinstance(source, WordTokenizer) and not regex.search(r"[^\p{L}\p{M}'.-]", characters)
    )
    if not is_lexicon:
        return Habits(text_unit="texts")
    return Habits(text_unit="words", text_rules=("word-by-word",) * isinstance(target, WordTokenizer))


def _plain_entries(tokenizer: Tokenizer) -> list[str]:
    """Returns the texts of a vocabulary's entries, but for special ones and bytes."""
    entries = (entry for number, entry in enumerate(tokenizer.vocab.entries) if number not in tokenizer.special)
    return [entry.strip("\u2581@") for entry in entries if not entry.startswith("<0x")]


def _unit(pairs: Sequence[Pair]) -> str:
    sources, targets = ([FEATURES.sub(" ", line) for line in side] for side in zip(*pairs, strict=True))
    tokens = Counter(itertools.chain.from_iterable(map(str.split, sources)))
    words = (tokens.total() + len(_UNSPACED.findall("".join(sources))) / 4) / len(pairs)
    letters = statistics.fmean(map(_size, sources))
    is_spelled = _share(len(token) <= 2 for token in tokens.elements()) > 0.9
    if is_spelled and words >= 2 and not _UNSPACED.search("".join(tokens)):
        return "symbols"
    if _share(bool(regex.search(r"\p{Sentence_Terminal}$", line)) for line in sources) < 0.1 and letters <= 30:
        is_translated = _share(" " in line.strip() for line in sources) >= 0.3 and len(tokens) < len(pairs) / 2
        if words <= 2.3 and not is_translated:
            return "words"
    return "texts" if statistics.fmean(map(_size, targets)) < 0.5 * letters else "sentences"


def _size(text: str) -> int:
    """Returns a text's length, in which a logogram counts as three letters."""
    return len(text.replace(" ", "")) + 2 * len(_LOGOGRAM.findall(text))


def _share(truths: Iterable[object]) -> float:
    counts = Counter(map(bool, truths))
    return counts[True] / max(1, counts.total())


def _word_case(texts: Sequence[str]) -> str | None:
    cased = [text for text in texts if text.lower() != text.upper()]
    forms = {"lower": str.lower, "upper": str.upper, "title": str.title}
    return next((name for name, form in forms.items() if _share(form(each) == each for each in cased) > 0.99), None)


def _span_habits(pairs: Sequence[Pair], tokenizer: Tokenizer, inherited: Habits) -> Habits:
    """Says of each kind of span whether the targets keep it, and names the spans that depart from their kind."""
    outcomes: defaultdict[str, defaultdict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for source, target in pairs:
        for kind, text, is_kept in _outcomes(source, target, tokenizer):
            outcomes[kind][text].append(is_kept)
    copied, rewritten, exceptions = [], [], Counter[str]()
    for kind, by_text in sorted(outcomes.items()):
        if sum(map(len, by_text.values())) < _FEWEST:
            continue
        changed = {text: len(each) for text, each in by_text.items() if len(each) >= _FEWEST and _share(each) < _KEPT}
        others = [is_kept for text, each in by_text.items() if text not in changed for is_kept in each]
        # A few misses are noise in the corpus, unless the model sees enough of them to learn a rule.
        is_learned = others.count(False) >= max(_FEWEST, _RARE * len(pairs), 0.1 * len(others))
        if is_learned or statistics.fmean(_share(each) for each in by_text.values()) < 0.5:
            rewritten.append(kind)
        else:
            copied.append(kind)
            exceptions.update(changed)
    seen = {*copied, *rewritten}
    numbers = outcomes["numbers"]
    known = {text for by_text in outcomes.values() for text in by_text} | set(map(pattern_of, numbers))
    return Habits(
        copied_kinds=(*copied, *(kind for kind in inherited.copied_kinds if kind not in seen)),
        rewritten_kinds=(*rewritten, *(kind for kind in inherited.rewritten_kinds if kind not in seen)),
        rewritten_spans=(
            *(_rewritten_patterns(numbers) if "numbers" in copied else ()),
            *sorted(text for text, _ in exceptions.most_common(_MAX_EXCEPTIONS)),
            *(text for text in inherited.rewritten_spans if text not in known),
        ),
    )


def _rewritten_patterns(numbers: Mapping[str, list[bool]]) -> list[str]:
    """Returns the patterns whose numbers the targets change. A single number is often too rare to show that."""
    patterns: defaultdict[str, list[float]] = defaultdict(list)
    for text, each in numbers.items():
        patterns[pattern_of(text)].append(_share(each))
    common = {pattern: shares for pattern, shares in patterns.items() if len(shares) >= _FEWEST_NUMBERS}
    return sorted(pattern for pattern, shares in common.items() if statistics.fmean(shares) < _KEPT)


def _outcomes(source: str, target: str, tokenizer: Tokenizer) -> Iterator[tuple[str, str, bool]]:
    """Yields for each span of a source its kind, its text, and whether the target keeps it."""
    if accelerator := find_accelerator(source, tokenizer):
        yield "accelerators", accelerator.mark, accelerator.mark in masked(target, find_syntax(target), MASK)
        source, target = accelerator.removed_from(source), target.replace(accelerator.mark, "", 1)
    spans = [span for span in find_spans(source) if span.kind]
    yield from ((span.kind, span.text, _is_kept(span, target)) for span in spans)
    for span in find_syntax(target):  # a task that adds markup must be free to write it
        if span.kind in ("placeholders", "tags", "lone-tags") and span.text not in source:
            yield span.kind, span.text, False


def _is_kept(span: Span, target: str) -> bool:
    if span.kind == "messages":
        return span.text.partition(",")[0] in target
    return bool(span.number.find_in(target, find_numbers(target))) if span.number else span.text in target


def _sentence_rules(pairs: Sequence[Pair], texts: Sequence[str], tokenizers: TokenizerSet) -> Iterator[str]:
    """Yields each rule that the pairs obey, or of which they show too little for the model to have its own."""
    prompts = [match[0] for text in texts if (match := PROMPT.match(text))]
    if len(prompts) >= 0.9 * len(pairs) and len(set(prompts)) <= max(1, _RARE * len(pairs)):
        texts = [text.partition(": ")[2] for text in texts]
        yield "repeat-prompts"
    if _are_split_alike(pairs, tokenizers):
        yield "split-sentences"
    labels = [
        label[0] in target for text, (_, target) in zip(texts, pairs, strict=True) if (label := _LABEL.match(text))
    ]
    if len(labels) < _FEWEST or _share(labels) >= 0.5:
        yield "copy-labels"
    initials = (
        [_INITIAL.match(side) for side in (text, target)] for text, (_, target) in zip(texts, pairs, strict=True)
    )
    changes_case = _share(one[0].isupper() != other[0].isupper() for one, other in initials if one and other) >= 0.5
    if _share(map(is_in_capitals, texts)) < 5 * _RARE and not changes_case:
        yield "recase-capitals"
    if _share(text.isalpha() and len(text) <= 20 and not _UNSPACED.match(text) for text in texts) < _RARE / 2:
        yield "shorten-single-words"


def _prose(text: str) -> str:
    return masked(text, find_spans(text), MASK)


def _are_split_alike(pairs: Sequence[Pair], tokenizers: TokenizerSet) -> bool:
    """Says whether the model has seen single sentences, and the targets of several follow them one by one."""
    languages = tokenizers.prompt.source_lang, tokenizers.prompt.target_lang
    splitters = [
        Splitter(parse_language(language or "en").base, tokenizer, copies_labels=False, copies_wordless=False)
        for language, tokenizer in zip(languages, (tokenizers.source, tokenizers.target), strict=True)
    ]

    def shares(text: str, splitter: Splitter) -> list[float]:
        return [(end - start) / len(text) for start, end in splitter.find(text, [])[0]]

    several = [
        (one, shares(target, splitters[1])) for source, target in pairs if len(one := shares(source, splitters[0])) > 1
    ]
    alike = (
        len(one) == len(other) and all(abs(first - second) < 0.12 for first, second in zip(one, other, strict=True))
        for one, other in several
    )
    return len(several) < 0.1 * len(pairs) or (len(several) < 0.75 * len(pairs) and _share(alike) >= 0.7)
