"""Restores the capital letters that a vocabulary lacks, for which its model writes <unk>: T5 has ö, but no Ö."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.translation import Results, Translation
from sockeye_lite.tokenization.tokenizer import Tokenizer

# Takes sources and targets, and returns -ln p of each pair.
Score = Callable[[Sequence[str], Sequence[str]], list[float]]

_MAX_LETTERS = 40  # that are tried
_MAX_GAPS = 4  # in one output
_MARGIN = 14.0  # of -ln p: a word with its small letter may be this much less probable than with <unk>


class LostCapitals:
    def __init__(self, target: Tokenizer) -> None:
        self._target, self._unk = target, target.vocab.unk_token

    def restore(self, sources: Sequence[str], results: Results, score: Score) -> Results:
        """Replaces each <unk> that begins a word by the capital whose small letter the model finds most probable."""
        return [
            [self._restored(source, each, score) if self._unk in each.tokens else each for each in translations]
            for source, translations in zip(sources, results, strict=True)
        ]

    @functools.cached_property
    def _letters(self) -> list[str]:
        """The small letters that the vocabulary has without their capitals, those of its first entries first."""
        alphabet = Alphabet(self._target)
        small = (each for each in dict.fromkeys("".join(self._target.vocab.entries)) if each.islower())
        lone = (each for each in small if len(each.upper()) == 1 and not alphabet.can_encode(each.upper()))
        return [each for each in lone if alphabet.can_encode(each)][:_MAX_LETTERS] if self._target.pretrained else []

    def _restored(self, source: str, output: Translation, score: Score) -> Translation:
        tokens, detokenize = list(output.tokens), self._target.detokenize
        for place in [place for place, token in enumerate(tokens) if token == self._unk][:_MAX_GAPS]:
            before, _, after = detokenize([*tokens[:place], "\0", *tokens[place + 1 :]]).partition("\0")
            if self._letters and after[:1].isalpha() and not before[-1:].islower():
                written = [before + each + after for each in (self._letters[0].upper(), *self._letters)]
                own, *others = score([source] * len(written), [each.replace(self._unk, "") for each in written])
                if min(others) <= own + _MARGIN:
                    tokens[place] = self._letters[others.index(min(others))].upper()
        return dataclasses.replace(output, text=detokenize(tokens), tokens=tokens)
