"""The tokenizer for tasks on words: single letters, and features such as <PST> as whole tokens."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from sockeye_lite.core.seeds import fixed_sample
from sockeye_lite.tokenization.subwords import SAMPLE_LINES, WORD_START
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Subwords, Tokenizer
from sockeye_lite.tokenization.vocab import CountingVocab, Vocab

_TAG = re.compile(r"(?<!\S)<([^\s<>]+)>(?!\S)")
_BUNDLE = re.compile(r"[A-Z\d][A-Z\d.+/(),;|=_-]*")  # such as V;PST;3
_ONE_FEATURE = re.compile(r"(?:\([^()]*\)|[^\s;|,])+")
_LETTER = re.compile(f"{WORD_START}@@|.")  # the usual mark between morphemes is one token
_USUAL = 0.8  # of the lines


def features_in(text: str) -> list[str]:
    """Returns the features in a cell such as V;PST, each as a tag."""
    return [f"<{feature}>" for feature in _ONE_FEATURE.findall(re.sub("[<>]", " ", text))]


def split_features(line: str, *, bare: bool) -> tuple[str, list[str]]:
    """Returns a line's text and its features. Those are its tags, or else any `bare` ones at its end or beginning."""
    if tags := _TAG.findall(line):
        return " ".join(_TAG.sub("", line).split()), features_in(" ".join(tags))
    words = line.split()
    for step in (-1, 1) if bare else ():
        bundles = list(itertools.takewhile(_BUNDLE.fullmatch, words[::step][:-1]))
        if any(map(str.isalpha, "".join(bundles))):
            return " ".join(words[::step][len(bundles) :][::step]), features_in(" ".join(bundles))
    return " ".join(words), []


def have_features(lines: Sequence[str]) -> bool:
    """Says whether nearly all lines have features, of which there are few kinds."""
    found = [split_features(line, bare=True)[1] for line in lines]
    kinds = {feature for each in found for feature in each}
    return sum(map(bool, found)) > _USUAL * len(lines) and len(kinds) <= max(10, sum(map(len, found)) / 3)


@TOKENIZERS.register("letters")
class LetterTokenizer(Tokenizer):
    """A line's features come first and sorted, so their order does not matter. One that is unknown is left out.

    Accents and the parts of a Hangul syllable are letters of their own, since inflection often changes only them.
    """

    def __init__(
        self, vocab: Vocab | None = None, model: bytes | None = None, settings: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(vocab, model)
        self.has_features = bool((settings or {}).get("has_features"))  # nearly all of its training lines had some
        # Pairs of marks that the training text writes against Unicode's order, as Arabic does with the shadda.
        self._turned: list[str] = list(map(str, (settings or {}).get("turned_marks", ())))

    @classmethod
    def learn(cls, subwords: Subwords, lines: Iterable[str]) -> Tokenizer:
        sample = fixed_sample(lines, SAMPLE_LINES, "subwords")
        pairs = Counter(pair for line in sample for pair in itertools.pairwise(line))
        turned = [
            first + second
            for (first, second), count in sorted(pairs.items())
            if unicodedata.combining(first) > unicodedata.combining(second) > 0 and count > pairs[second, first]
        ]
        return cls(settings={"has_features": have_features(sample), "turned_marks": turned})

    @property
    def settings(self) -> dict[str, Any]:
        return {"has_features": self.has_features, "turned_marks": self._turned}

    def _in_form(self, form: Any, text: str) -> str:
        text = unicodedata.normalize(form, text)
        for pair in self._turned:
            text = text.replace(pair[::-1], pair)
        return text

    def tokenize(self, line: str) -> list[str]:
        text, features = split_features(line, bare=self.has_features)
        if not isinstance(self.vocab, CountingVocab):
            features = [each for each in features if each in self._features]
        return [*sorted(set(features)), *_LETTER.findall(self._in_form("NFD", text).replace(" ", WORD_START))]

    def detokenize(self, tokens: Sequence[str]) -> str:
        features = [token for token in tokens if token != self.vocab.unk_token and _TAG.fullmatch(token)]
        text = "".join(token for token in tokens if token not in features).replace(WORD_START, " ")
        return " ".join([*self._in_form("NFC", text).split(), *features])

    @cached_property
    def _features(self) -> dict[str, int]:
        entries = enumerate(self.vocab.decode(range(len(self.vocab))))
        return {entry: number for number, entry in entries if _TAG.fullmatch(entry) and number not in self.special}

    def knows(self, feature: str) -> bool:
        return feature in self._features

    @property
    def feature_ids(self) -> Sequence[int]:
        return list(self._features.values())

    def with_vocab(self, vocab: Vocab) -> Tokenizer:
        return type(self)(vocab, self.model, self.settings)
