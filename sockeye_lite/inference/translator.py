"""`Translator`: from lines of text to lines of text."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.checkpoints.loading import load_model
from sockeye_lite.checkpoints.model_folder import SavedModel
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.options import options_by_name, parse_values
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.codec import Codec
from sockeye_lite.data_io.held_out import encode_pairs
from sockeye_lite.data_io.pairs import Pairs, Sentences
from sockeye_lite.data_io.text import normalize
from sockeye_lite.inference.engine import Engine
from sockeye_lite.inference.search import Found, SearchOptions

FACTOR_SEPARATOR = "|"


@dataclass(frozen=True, eq=False)
class Translation:
    text: str
    score: float  # -ln p, divided by the length penalty: lower is better
    tokens: list[str]
    source_tokens: list[str]  # as the model saw them
    attention: np.ndarray | None = None  # (tokens, source tokens), on request. What a row lacks to 1 went to </s>


class Translator:
    """Load it once. Any number of threads may then call it at the same time."""

    def __init__(self, models: Sequence[SavedModel], **options: Any) -> None:
        if not models:
            raise InputError("Give at least one model.")
        self._codecs = [model.codec for model in models]
        for codec in self._codecs[1:]:
            if codec.target_vocab != self._codecs[0].target_vocab or _segmentation(codec) != _segmentation(
                self._codecs[0]
            ):
                raise InputError(
                    "The models of an ensemble need the same target vocabulary, subwords and source factors."
                )
        values = parse_values(options, options_by_name([SearchOptions, DeviceOptions]))
        self._options = SearchOptions.pick({**models[0].decoding, **values})
        self._max_input_length = min(model.config.data.max_seq_len[0] for model in models)
        self._engine = Engine([model.config for model in models], DeviceOptions.pick(values))
        self._engine.load([model.weights for model in models])

    @classmethod
    def load(
        cls, folder: StrPath | Sequence[StrPath], *, checkpoints: Sequence[int] | None = None, **options: Any
    ) -> "Translator":
        """Several folders make an ensemble. `options` are flags of sockeye-lite-translate, such as `beam_size=1`."""
        folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
        if checkpoints and len(checkpoints) != len(folders):
            raise InputError(f"--checkpoints needs one number for each of the {len(folders)} models.")
        chosen: Sequence[int | None] = checkpoints or [None] * len(folders)
        return cls([load_model(*each) for each in zip(folders, chosen, strict=True)], **options)

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """One line for each line. `options` override the search flags for this call."""
        return [translations[0].text for translations in self.translate_nbest(lines, **options)]

    def translate_nbest(
        self, lines: Iterable[str], *, attention: bool = False, first_line: int = 1, **options: Any
    ) -> list[list[Translation]]:
        """Up to `nbest_size` translations of each line, the best first.

        `first_line` numbers the lines, for messages and for sampling.
        """
        search = dataclasses.replace(self._options, **parse_values(options, options_by_name([SearchOptions])))
        columns = self._split_factors(_clean(lines), first_line)
        sources = [codec.encode_source(*columns) for codec in self._codecs]
        limit = search.max_input_len or self._max_input_length
        # A blank line has no piece, and an over-long one several.
        pieces = [
            [min(limit, length - start) for start in range(0, length, limit)] for length in sources[0].lengths.tolist()
        ]
        lengths = np.fromiter(itertools.chain.from_iterable(pieces), np.int32)
        places = [f"{number}.{piece}" for number, line in enumerate(pieces, first_line) for piece in range(len(line))]
        found = iter(
            self._engine.decode(
                [Sentences(each.ids, lengths) for each in sources], search, aligned=attention, places=places
            )
        )
        results = []
        for number, line in enumerate(pieces):
            source_tokens = self._codecs[0].source_vocab.decode(sources[0].words(number))
            ranks = list(zip(*itertools.islice(found, len(line)), strict=False)) or [()]
            joined = [self._join(parts, line, source_tokens, search, attention) for parts in ranks]
            results.append(sorted(joined, key=lambda translation: translation.score))
        return results

    def _join(
        self,
        parts: Sequence[Found],
        lengths: list[int],
        source_tokens: list[str],
        search: SearchOptions,
        attention: bool,
    ) -> Translation:
        ids = np.array([each for part in parts for each in part.ids], int)
        shown = (ids != C.UNK_ID) | (not search.strip_unknown_words)
        weights = np.zeros((len(ids), len(source_tokens)), np.float32) if attention else None
        row = column = 0
        for part, length in zip(parts, lengths, strict=True):
            if weights is not None and part.alignment is not None:
                weights[row : row + len(part.ids), column : column + length] = part.alignment[:, :length]
            row, column = row + len(part.ids), column + length
        codec = self._codecs[0]
        tokens = codec.target_vocab.decode(ids[shown].tolist())
        score = sum(part.surprise for part in parts) / float(search.penalty(len(ids) + 1))
        return Translation(
            codec.target_splitter.join(tokens),
            score,
            tokens,
            source_tokens,
            None if weights is None else weights[shown],
        )

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """For each pair, -ln p of the target with its </s>. There is no length penalty."""
        return [float(tokens.sum()) for tokens in self.score_tokens(sources, targets)]

    def score_tokens(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        batching: BatchOptions | None = None,
        first_line: int = 1,
    ) -> list[np.ndarray]:
        """For each pair, -ln p of each target token and of </s>."""
        (words, *factors), references = self._split_factors(_clean(sources), first_line), _clean(targets)
        if len(words) != len(references):
            raise InputError(f"There are {len(words)} sources, but {len(references)} targets.")
        if len(self._codecs) > 1 and self._options.ensemble_mode != "linear":
            raise InputError("An ensemble scores in the mode linear only.")
        members: list[Pairs] = [
            encode_pairs(codec, "The input", first_line, words, references, *factors) for codec in self._codecs
        ]
        scores = [
            self._engine.token_surprise(number, pairs, batching or BatchOptions(512))
            for number, pairs in enumerate(members)
        ]
        return [np.log(len(pair)) - np.logaddexp.reduce(-np.stack(pair)) for pair in zip(*scores, strict=True)]

    def _split_factors(self, lines: list[str], first_line: int) -> list[list[str]]:
        """The words, then each factor, of lines written as word|factor|factor."""
        factors = len(self._codecs[0].factor_vocabs)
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


def _segmentation(codec: Codec) -> tuple[object, ...]:
    return codec.source_splitter.model, codec.target_splitter.model, len(codec.factor_vocabs)
