"""`Translator`: from lines of text to lines of text."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.options import options_by_name, parse_values
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.validation_set import encode_pairs
from sockeye_lite.formats import load_model
from sockeye_lite.inference.engine import Engine
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.options import SearchOptions, search_groups
from sockeye_lite.inference.processors import SCORE_PROCESSORS, ScoreProcessor, SuppressSpecialTokens
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.normalization import normalize
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

FACTOR_SEPARATOR = "|"


@dataclass(frozen=True, eq=False)
class Translation:
    text: str
    score: float  # -ln p, divided by the length penalty: lower is better
    tokens: list[str]
    source_tokens: list[str]  # as the model saw them
    attention: np.ndarray | None = None  # (tokens, source tokens), on request. What a row lacks to 1 went to </s>


class Translator:
    """Translates and scores text with one model or an ensemble. Any number of threads may call it at once."""

    def __init__(self, models: Sequence[ModelBundle], **options: Any) -> None:
        if not models:
            raise InputError("Give at least one model.")
        self._tokenizers = [model.tokenizers for model in models]
        if not all(_can_be_ensembled(self._tokenizers[0], other) for other in self._tokenizers[1:]):
            raise InputError("The models of an ensemble need the same target vocabulary, subwords and source factors.")
        values = parse_values(options, options_by_name([*search_groups(), DeviceOptions]))
        self._search_values = {**models[0].generation, **values}
        self._options = SearchOptions.pick(self._search_values)
        self._max_input_length = min(model.config.data.max_seq_len[0] for model in models)
        self._engine = Engine(models, DeviceOptions.pick(values))

    def set_weights(self, *weights: Mapping[str, np.ndarray]) -> None:
        """Replaces each model's weights. No other call may be running."""
        self._engine.set_weights(weights)

    @classmethod
    def load(
        cls, folder: StrPath | Sequence[StrPath], *, checkpoints: Sequence[int] | None = None, **options: Any
    ) -> "Translator":
        """Reads a model, or several as an ensemble. `options` are flags of translate, such as `beam_size=1`."""
        folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
        if checkpoints and len(checkpoints) != len(folders):
            raise InputError(f"--checkpoints needs one number for each of the {len(folders)} models.")
        chosen: Sequence[int | None] = checkpoints or [None] * len(folders)
        return cls([load_model(*each) for each in zip(folders, chosen, strict=True)], **options)

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """Returns one translation for each line. `options` override the search flags for this call."""
        return [translations[0].text for translations in self.translate_nbest(lines, **options)]

    def translate_nbest(
        self, lines: Iterable[str], *, attention: bool = False, first_line: int = 1, **options: Any
    ) -> list[list[Translation]]:
        """Returns up to `nbest_size` translations of each line, the best first.

        `first_line` numbers the lines, for messages and for sampling.
        """
        columns = self._split_factors(_clean(lines), first_line)
        sources = [tokenizers.encode_source(*columns) for tokenizers in self._tokenizers]
        return self.translate_encoded(*sources, attention=attention, first_line=first_line, **options)

    def translate_encoded(
        self, *sources: Sentences, attention: bool = False, first_line: int = 1, **options: Any
    ) -> list[list[Translation]]:
        """Does what `translate_nbest` does, for sources that each model's tokenizers have encoded already."""
        values = parse_values(options, options_by_name(search_groups()))
        search = SearchOptions.pick(self._search_values | values) if values else self._options
        limit = search.max_input_len or self._max_input_length
        # The lengths of each line's segments. A blank line has none, and an over-long one has several.
        segments = [
            [min(limit, length - start) for start in range(0, length, limit)] for length in sources[0].lengths.tolist()
        ]
        lengths = np.fromiter(itertools.chain.from_iterable(segments), np.int32)
        hypotheses = iter(
            self._engine.decode(
                [Sentences(each.ids, lengths) for each in sources],
                search,
                self._processors(search, self._search_values | values),
                aligned=attention,
                keys=[
                    f"{line}.{part}" for line, parts in enumerate(segments, first_line) for part in range(len(parts))
                ],
            )
        )
        results = []
        for number, line in enumerate(segments):
            source_tokens = self._tokenizers[0].source_vocab.decode(sources[0].words(number))
            ranks = list(zip(*itertools.islice(hypotheses, len(line)), strict=False)) or [()]
            joined = [self._join(parts, line, source_tokens, search, attention) for parts in ranks]
            results.append(sorted(joined, key=lambda translation: translation.score))
        return results

    def _processors(self, search: SearchOptions, values: Mapping[str, Any]) -> list[ScoreProcessor]:
        """Returns the chosen processors, and last the one that keeps special tokens out."""
        target, kinds = self._tokenizers[0].target, [SCORE_PROCESSORS[name] for name in search.score_processors]
        return [
            *(kind(kind.options_type.pick(values), target) for kind in kinds),
            SuppressSpecialTokens(search, target),
        ]

    def _join(
        self,
        parts: Sequence[Hypothesis],
        lengths: list[int],
        source_tokens: list[str],
        search: SearchOptions,
        attention: bool,
    ) -> Translation:
        """Makes one translation of the hypotheses for a line's segments, whose sources have these `lengths`."""
        target, ids = self._tokenizers[0].target, np.array([each for part in parts for each in part.ids], int)
        shown = (ids != target.special.unk) | (not search.strip_unknown_words)
        weights = np.zeros((len(ids), len(source_tokens)), np.float32) if attention else None
        row = column = 0
        for part, length in zip(parts, lengths, strict=True):
            if weights is not None and part.alignment is not None:
                weights[row : row + len(part.ids), column : column + length] = part.alignment[:, :length]
            row, column = row + len(part.ids), column + length
        tokens = target.vocab.decode(ids[shown].tolist())
        score = sum(part.nll for part in parts) / float(search.penalty(len(ids) + 1))
        return Translation(
            target.detokenize(tokens), score, tokens, source_tokens, None if weights is None else weights[shown]
        )

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Returns for each pair -ln p of the target with its </s>. There is no length penalty."""
        return [float(tokens.sum()) for tokens in self.score_tokens(sources, targets)]

    def score_tokens(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        batching: BatchOptions | None = None,
        first_line: int = 1,
    ) -> list[np.ndarray]:
        """Returns for each pair -ln p of each target token and of </s>."""
        (words, *factors), references = self._split_factors(_clean(sources), first_line), _clean(targets)
        if len(words) != len(references):
            raise InputError(f"There are {len(words)} sources, but {len(references)} targets.")
        if len(self._tokenizers) > 1 and self._options.ensemble_mode != "linear":
            raise InputError("An ensemble scores in the mode linear only.")
        line_numbers = range(first_line, first_line + len(words))
        members = [
            encode_pairs(tokenizers, "The input", line_numbers, words, references, *factors)
            for tokenizers in self._tokenizers
        ]
        scores = [
            self._engine.token_nll(number, pairs, batching or BatchOptions(512)) for number, pairs in enumerate(members)
        ]
        return [np.log(len(pair)) - np.logaddexp.reduce(-np.stack(pair)) for pair in zip(*scores, strict=True)]

    def _split_factors(self, lines: list[str], first_line: int) -> list[list[str]]:
        """Splits lines written as word|factor|factor into lines of words, and lines of each factor."""
        factors = len(self._tokenizers[0].factor_vocabs)
        if not factors:
            return [lines]
        tokens = [[token.rsplit(FACTOR_SEPARATOR, factors) for token in line.split()] for line in lines]
        for number, line in enumerate(tokens, first_line):
            for parts in line:
                if len(parts) != factors + 1 or not all(parts):
                    raise InputError(
                        f"Line {number}: '{FACTOR_SEPARATOR.join(parts)}' lacks the model's {factors} factor(s). "
                        f"Write each word as word{(FACTOR_SEPARATOR + 'factor') * factors}."
                    )
        return [[" ".join(parts[column] for parts in line) for line in tokens] for column in range(factors + 1)]


def _clean(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("Give a list of lines, not one string.")
    return [normalize(line) for line in lines]


def _can_be_ensembled(first: TokenizerSet, other: TokenizerSet) -> bool:
    same_tokens = first.source.splits_like(other.source) and first.target.splits_like(other.target)
    return same_tokens and first.target_vocab == other.target_vocab and len(first.factors) == len(other.factors)
