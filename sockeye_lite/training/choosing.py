"""Chooses a model's search settings and weights on validation pairs, by the task's own score."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sockeye_lite.inference import Translation
from sockeye_lite.inference.options import MAX_BEAM_SIZE
from sockeye_lite.metrics import bleu_tokenizer, exact_match, reference_columns, sacrebleu_metric, without_blanks

_GROUPS = 12  # of lines. The spread of a gain over them shows whether it is chance
_STANDARD_ERRORS = 1.4  # chance gives such a gain once in ten times
_CLEAR_LENGTH = 0.015
_REPETITION_PENALTY = 1.3
_ALPHA_STEPS = (0.25, 0.5, 0.8, 1.2)


@dataclass(frozen=True)
class Trial:
    """A way to translate, and its result."""

    search: Mapping[str, Any]
    weights: Sequence[Path]  # the params files whose mean is the model
    outputs: Sequence[Translation] = ()
    scores: Sequence[float] = ()  # of each group of lines

    def beats(self, other: "Trial") -> bool:
        """Says whether it is clearly better."""
        gains = [own - others for own, others in zip(self.scores, other.scores, strict=True)]
        return statistics.fmean(gains) > _STANDARD_ERRORS * statistics.stdev(gains) / math.sqrt(len(gains))


class Chooser:
    """Changes one thing at a time, for as long as it has trials left. `best` moves only for a clear gain."""

    def __init__(
        self,
        first: Trial,
        translate: Callable[[Trial], Sequence[Translation]],
        accepted: Sequence[Sequence[str]],
        words: bool,
        trials: int,
    ) -> None:
        """`first` has its outputs. `accepted` are the right targets of each line, which may be `words`."""
        self._translate, self._accepted, self._words, self._trials = translate, accepted, words, trials
        self._tokenize = bleu_tokenizer("auto", reference_columns(accepted))
        self.best = self._scored(first)

    def choose_repetition_penalty(self) -> None:
        """A weak model gets caught in loops."""
        self._keep_if_better({"repetition_penalty": _REPETITION_PENALTY})

    def choose_length_penalty(self, alpha: float) -> None:
        """Moves it in the direction that the outputs' length calls for, but only as far as that is clearly better.

        Few lines measure a length well, so a better score needs no further proof if the length is clearly better too.
        """
        excess = self._excess(self.best)
        steps = (round(max(0, alpha - math.copysign(step, excess)), 2) for step in _ALPHA_STEPS)
        path = self._climb({"length_penalty_alpha": value} for value in dict.fromkeys(steps) if value != alpha)
        top, tolerated = path[-1], abs(self._excess(path[-1])) + _CLEAR_LENGTH
        self.best = next(each for each in path if not top.beats(each) and abs(self._excess(each)) <= tolerated)

    def choose_beam_size(self, size: int) -> None:
        for other in (each for each in (2 * size, 2) if size > 2 and each <= MAX_BEAM_SIZE):
            self._keep_if_better({"beam_size": other})

    def choose_weights(self, candidates: Iterable[Sequence[Path]]) -> None:
        for paths in candidates:
            if paths != self.best.weights and (trial := self._try(replace(self.best, weights=paths))):
                self.best = trial if trial.beats(self.best) else self.best

    def _keep_if_better(self, change: Mapping[str, Any]) -> None:
        if (top := self._climb([change])[-1]).beats(self.best):
            self.best = top

    def _climb(self, changes: Iterable[Mapping[str, Any]]) -> list[Trial]:
        """Returns `best`, and then the trials of the changes for as long as the score rises."""
        path = [self.best]
        for change in changes:
            trial = self._try(replace(self.best, search={**self.best.search, **change}))
            if not trial or sum(trial.scores) <= sum(path[-1].scores):
                break
            path.append(trial)
        return path

    def _excess(self, trial: Trial) -> float:
        """Returns the share by which the outputs are longer than their references."""
        outputs, references = [each.text for each in trial.outputs], [each[0] for each in self._accepted]
        if self._words:
            return sum(map(len, outputs)) / sum(map(len, references)) - 1
        # In BLEU's tokens, not in characters: a weak model prefers short words.
        score = sacrebleu_metric("bleu", self._tokenize).corpus_score(outputs, [references])
        return float(score.sys_len / max(1, score.ref_len) - 1)

    def _try(self, trial: Trial) -> Trial | None:
        self._trials -= 1
        return self._scored(replace(trial, outputs=self._translate(trial))) if self._trials >= 0 else None

    def _scored(self, trial: Trial) -> Trial:
        texts = [each.text for each in trial.outputs]
        scores = [self._score(texts[first::_GROUPS], self._accepted[first::_GROUPS]) for first in range(_GROUPS)]
        return replace(trial, scores=scores)

    def _score(self, outputs: Sequence[str], accepted: Sequence[Sequence[str]]) -> float:
        """chrF alone would reward outputs that are too long, and BLEU alone sees little in a weak model's."""
        references = reference_columns(accepted)
        if self._words:
            return exact_match(outputs, *references)
        metrics = (sacrebleu_metric(name, self._tokenize) for name in ("bleu", "chrf"))
        bleu, chrf = (metric.corpus_score(outputs, without_blanks(references)).score for metric in metrics)
        return float(2 * bleu + chrf)  # padding an output gains about twice as much chrF as it loses BLEU
