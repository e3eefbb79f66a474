"""`Translator`: from lines of text to lines of text."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.options import Options, flag_of, options_by_name, parse_values, warn_of_idle_options
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.alignments import Link
from sockeye_lite.data_io.batching import BatchOptions, Pairs
from sockeye_lite.data_io.validation_set import encode_pairs
from sockeye_lite.formats import load_model
from sockeye_lite.inference.confidence import judged
from sockeye_lite.inference.guidance import LEAST_RELEVANCE, MATCHES, Guide, guides_of
from sockeye_lite.inference.hypotheses import Hypothesis, Key, Results, Translation, ranked
from sockeye_lite.inference.native_engine import create_engine
from sockeye_lite.inference.options import (
    SCORE_PROCESSORS,
    DtypeOptions,
    HandlingOptions,
    MemoryOptions,
    SearchOptions,
    idle_warnings,
    loading_groups,
    override,
    parse_generation,
    search_groups,
)
from sockeye_lite.inference.processors import ScoreProcessor, builtin_processors, require_known_ids
from sockeye_lite.inference.prompting import prompted
from sockeye_lite.inference.segments import Segments, join_segments
from sockeye_lite.inference.table_rows import RowReader
from sockeye_lite.inference.text.alphabet import Alphabet, LostCapitals
from sockeye_lite.inference.word_alignment import word_links
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.ensemble import split_members
from sockeye_lite.model.probes import ALIGNMENT, UnitOptions
from sockeye_lite.tokenization.sentences import Sentences, normalize
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet

if TYPE_CHECKING:
    from sockeye_lite.inference.memory.pairs import TranslationMemory
    from sockeye_lite.inference.text.pipeline import Pipeline

logger = logging.getLogger(__name__)

FACTOR_SEPARATOR = "|"
_SPELLED = ("words", "symbols")  # the units of text that are either right or wrong
# Gets a function that decodes the segments with some numbers, and each segment's length. Returns all results in order.
Turns = Callable[[Callable[[np.ndarray], list[Any]], np.ndarray], list[Any]]
T = TypeVar("T", bound="Translator")


class Translator:
    """Translates and scores text with one model or an ensemble. Any number of threads may call it at once."""

    def __init__(self, models: Sequence[ModelBundle], **options: Any) -> None:
        if not models:
            raise InputError("Give at least one model.")
        values, is_one_model = parse_values(options, options_by_name(loading_groups())), len(models) == 1
        units = UnitOptions.pick(values).set_units
        models = [member for model in models for member in model.members]
        models = [prompted(model, PromptOptions.pick(values)).with_units_set(units) for model in models]
        self.configs, self._tokenizers = [model.config for model in models], [model.tokenizers for model in models]
        if not all(_can_be_ensembled(self._tokenizers[0], other) for other in self._tokenizers[1:]):
            raise InputError(
                "The models of an ensemble need the same target vocabulary, subwords and source factors, "
                "and the same prefix and languages."
            )
        self._stored, self._given = parse_generation(models[0].generation, models[0].generation_origin), values
        if not is_one_model:  # each was calibrated by itself
            self._stored.pop("calibration", None)
        if self.num_source_factors:  # they belong to the words as they are written
            self._stored["text_handling"] = False
        self._options = SearchOptions.pick(override(self._stored, values))
        require_known_ids(self._options, len(self._tokenizers[0].target_vocab))
        self._require_positions(values)
        self._warned: set[object] = set()
        self._pipelines: dict[HandlingOptions, Pipeline] = {}
        if "ensemble_mode" in values and len(models) == 1:
            logger.warning("--ensemble-mode has no effect with one model.")
        self._max_input_length = min(model.config.data.max_seq_len[0] for model in models)
        self._engine = create_engine(models, DeviceOptions.pick(values), DtypeOptions.pick(values).dtype)
        self._rows = RowReader(self.tokenizers.source, self._stored.get("source_column"))
        self._pipeline(override(self._stored, values))  # a bad glossary is refused before any output
        self.memory: TranslationMemory | None = None
        if (wanted := MemoryOptions.pick(values)).memory:
            self._open_memory().read(wanted)

    @property
    def options(self) -> SearchOptions:
        """The settings of the search: the model's own, overridden by those that were given on loading."""
        return self._options

    @property
    def tokenizers(self) -> TokenizerSet:
        """The tokenizers of the model, or of the first in an ensemble."""
        return self._tokenizers[0]

    @property
    def num_source_factors(self) -> int:
        """How many factors each source word has."""
        return len(self._tokenizers[0].factors)

    @property
    def translates_words(self) -> bool:
        """Whether the model takes words, as one that has learned from a lexicon does, rather than sentences."""
        pipeline = self._pipeline(override(self._stored, self._given))
        return bool(pipeline and pipeline.habits.text_unit in _SPELLED)

    @property
    def is_calibrated(self) -> bool:
        """Whether its outputs have a confidence."""
        return bool(self._stored.get("calibration"))

    @property
    def judges_words(self) -> bool:
        """Whether a confidence is the chance of being right. The training pairs decide that, and no flag does."""
        return self._stored.get("text_unit") in _SPELLED

    def learn(self, source: str, target: str) -> None:
        """Adds an approved pair to the memory. It holds from the next call on, and until the process ends."""
        from sockeye_lite.inference.memory.pairs import Entry

        if not (source.strip() and target.strip()):
            raise InputError("A pair for the memory needs both a source and a target.")
        source = self._source_columns([source], (), 1)[0][0] if self.reads_rows else source
        self._open_memory().add([Entry(source, target)])

    def _open_memory(self) -> "TranslationMemory":
        from sockeye_lite.inference.memory.pairs import TranslationMemory  # its patterns would slow down --help

        if self.num_source_factors:
            raise InputError("A translation memory has no source factors, which this model needs.")
        self.memory = self.memory or TranslationMemory(self.tokenizers, is_searched=not self.judges_words)
        return self.memory

    @property
    def reads_rows(self) -> bool:
        """Whether a line may be a table's row, with tabs between the cells. A model of words finds its own there."""
        has_columns = self._stored.get("source_column") or self.tokenizers.source.feature_ids
        return bool(has_columns) and self._stored.get("text_unit") == "words"

    def set_weights(self, *weights: Mapping[str, np.ndarray]) -> None:
        """Replaces each model's weights. No other call may be running."""
        self._engine.set_weights([member for each in weights for member in split_members(each)])

    @classmethod
    def load(
        cls: type[T], folder: StrPath | Sequence[StrPath], *, checkpoints: Sequence[int] | None = None, **options: Any
    ) -> T:
        """Reads a model, or several as an ensemble. `options` are flags of translate, such as `beam_size=1`."""
        folders = [folder] if isinstance(folder, str | os.PathLike) else list(folder)
        if checkpoints and len(checkpoints) != len(folders):
            raise InputError(f"--checkpoints needs one number for each of the {len(folders)} models.")
        chosen: Sequence[int | None] = checkpoints or [None] * len(folders)
        models = [load_model(*each) for each in zip(folders, chosen, strict=True)]
        return cls(models, **options)

    def warm_up(self) -> None:
        """Does the work that only the first call has, and gives its warnings about the options."""
        self.translate([])
        self._warned.add("limit")  # the text is made up, and so may its output be
        columns = [["a"]] * (1 + self.num_source_factors)
        self.translate_encoded(*(each.encode_source(*columns) for each in self._tokenizers))
        self._warned.remove("limit")

    def remembers_whole(self, text: str) -> bool:
        """Says whether the memory has a text of several lines, which may then be given as if it were one."""
        return bool("\n" in text and self.memory and self.memory.exact(text))

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """Returns one translation for each line. `options` override the search flags for this call."""
        return [translations[0].text for translations in self.translate_nbest(lines, **options)]

    def translate_nbest(
        self,
        lines: Iterable[str],
        *,
        factors: Sequence[Iterable[str]] = (),
        attention: bool = False,
        first_line: int = 1,
        turns: Turns | None = None,
        context: str | None = None,
        **options: Any,
    ) -> list[list[Translation]]:
        """Returns up to `nbest_size` translations of each line, the best first.

        Each of `factors` has lines with one value per word. Without them, words that have factors are written as
        word|factor. `first_line` numbers the lines, for messages and for sampling. `turns` lets a server decode a
        long text in parts, and stop between them. A `context` rules out the memory's pairs for other ones.
        """
        columns = self._source_columns(lines, factors, first_line)
        values, search, processors = self._prepare(options)

        def recall(text: str) -> Translation | None:
            if not self.memory or (target := self.memory.exact(text, context)) is None:
                return None
            weights = np.zeros((0, 0), np.float32) if attention else None
            return Translation(target, 0.0, [], [], weights, confidence=1.0, origin="memory", match=1.0)

        def decode(texts: Sequence[str], keys: Sequence[Key], attention: bool, whole_beam: bool) -> Results:
            numbers = [line for line, _ in keys]
            sources = [each.encode_source(texts, *columns[1:], line_numbers=numbers) for each in self._tokenizers]
            self._warn_of_cuts(sources[0], numbers, search)
            wanted = dataclasses.replace(search, nbest_size=search.beam_size) if whole_beam else search
            results = self._decode(sources, keys, wanted, processors, attention, turns, self._guides(texts))
            return self._lost_capitals.restore(texts, results, self._first_scores) if pipeline else results

        pipeline, texts = self._pipeline(values), dict(enumerate(columns[0], first_line))
        results = {number: [known] for number, text in texts.items() if (known := recall(text))}
        texts = {number: text for number, text in texts.items() if number not in results}
        if pipeline and (problem := self.tokenizers.missing_tag_warning(columns[0])):
            raise InputError(problem)
        whole = {number: text for number, text in texts.items() if not pipeline or pipeline.passes_on(text)}
        if "characters" not in self._warned and whole and not self._engine.copies:
            self._warn_once("characters", self._alphabet.loss_warning(whole))
        keys = [(number, 0) for number in whole]
        results |= dict(zip(whole, decode(list(whole.values()), keys, attention, False) if whole else [], strict=True))
        if pipeline and (others := {number: text for number, text in texts.items() if number not in whole}):
            results |= zip(others, pipeline.translate(others, decode, search, attention, recall), strict=True)
            self._warn_of_unreadable_words(results)
        for number in (number for number, text in texts.items() if self._rows.unknown_features(text)):
            # The model is as sure as ever, but of the form for the other features.
            results[number] = [
                dataclasses.replace(each, confidence=each.confidence and 0.0) for each in results[number]
            ]
        return [results[number] for number in sorted(results)]

    def translate_encoded(
        self, *sources: Sentences, attention: bool = False, first_line: int = 1, **options: Any
    ) -> list[list[Translation]]:
        """Does what `translate_nbest` does without text handling, for sources that each model has encoded already.

        Models with the same source vocabulary may share one.
        """
        _, search, processors = self._prepare(options)
        sources *= len(self._tokenizers) if len(sources) == 1 else 1
        keys = [(first_line + number, 0) for number in range(len(sources[0]))]
        return self._decode(sources, keys, search, processors, attention)

    def _prepare(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], SearchOptions, list[ScoreProcessor]]:
        """Returns for a call with these `options` all values, those of the search, and its score processors."""
        given = self._given | parse_values(options, options_by_name(search_groups()))
        self._require_positions(given)
        values = override(self._stored, given)
        search = SearchOptions.pick(values) if options else self._options
        target, kinds = self._tokenizers[0].target, [SCORE_PROCESSORS[name] for name in search.score_processors]
        processors = [kind(kind.options_type.pick(values), target) for kind in kinds]
        self._warn_of_idle_options(given, search, [processor.options for processor in processors])
        return values, search, processors + builtin_processors(search, target, excluded=self._excluded(search))

    def _pipeline(self, values: Mapping[str, Any]) -> "Pipeline | None":
        """Returns the pipeline for text handling, if that is on. It is kept, so that a glossary is read only once."""
        options = HandlingOptions.pick(values)
        if options.text_handling is not False and options not in self._pipelines:
            from sockeye_lite.inference.text.pipeline import Pipeline  # compiling its patterns would slow down --help

            self._pipelines[options] = Pipeline(self._tokenizers[0], options, self._engine.copies)
        return self._pipelines.get(options)

    @functools.cached_property
    def _alphabet(self) -> Alphabet:
        return Alphabet(self._tokenizers[0].source)

    @functools.cached_property
    def _lost_capitals(self) -> LostCapitals:
        return LostCapitals(self._tokenizers[0].target)

    def _first_scores(self, sources: Sequence[str], targets: Sequence[str]) -> list[float]:
        """Returns -ln p of each pair under the first model."""
        pairs = Pairs(self.tokenizers.encode_source(sources), self.tokenizers.encode_target(targets))
        return [float(each.sum()) for each in self._engine.token_nll(0, pairs, BatchOptions(512))]

    def _guides(self, texts: Sequence[str]) -> list[Guide]:
        if not self.memory:
            return []
        found = [self.memory.near(text, MATCHES, LEAST_RELEVANCE) for text in texts]
        score = functools.partial(self._engine.token_nll, 0, batching=BatchOptions(512))
        return guides_of(found, self.tokenizers, self.configs[0].data.max_seq_len, score)

    def _excluded(self, search: SearchOptions) -> tuple[int, ...]:
        return search.excluded_from_softmax if len(self._tokenizers) == 1 else ()

    def _decode(
        self,
        sources: Sequence[Sentences],
        keys: Sequence[Key],
        search: SearchOptions,
        processors: Sequence[ScoreProcessor],
        attention: bool,
        turns: Turns | None = None,
        guides: Sequence[Guide] = (),
    ) -> Results:
        """Returns the n-best list of each source. `sources` holds them once for each model."""
        guides, words = guides or [Guide()] * len(keys), self.judges_words
        segments = Segments(sources[0], self._tokenizers[0], search.max_input_len or self._max_input_length)
        # Spare hypotheses move up when two texts are equal, and a word's rivals tell its confidence.
        has_spares = (search.nbest_size > 1 or words) and search.is_beam_search
        wanted = dataclasses.replace(search, nbest_size=search.beam_size) if has_spares else search
        cut = list(map(segments.cut, sources))
        places = [(*key, part) for key, parts in zip(keys, segments.lengths, strict=True) for part in range(len(parts))]
        segment_guides = [guide.rows for guide, parts in zip(guides, segments.lengths, strict=True) for _ in parts]

        def decode(numbers: np.ndarray) -> list[list[Hypothesis]]:
            own = [places[number] for number in numbers]
            found, are_cut = self._engine.decode_with_room(
                [each.take(numbers) for each in cut],
                wanted,
                processors,
                excluded=self._excluded(search),
                aligned=attention,
                guides=[segment_guides[number] for number in numbers],
                keys=[f"{line}.{part}" + f".{sentence}" * (sentence > 0) for line, sentence, part in own],
            )
            if first := min((line for line, _, _ in itertools.compress(own, are_cut)), default=None):
                self._warn_once("limit", f"Line {first} is the first whose output had not ended at the length limit.")
            return found

        hypotheses = iter(turns(decode, cut[0].lengths) if turns else decode(np.arange(len(places))))
        results, markers = [], len(self._tokenizers[0].frames()[0].before)
        spell = self._tokenizers[0].source_vocab.decode
        for number, (line, prefix) in enumerate(zip(segments.lengths, segments.prefix_lengths, strict=True)):
            tokens = sources[0].tokens(number, spell) if self._engine.copies else spell(sources[0].words(number))
            source_tokens = tokens[prefix:]
            ranks = list(zip(*itertools.islice(hypotheses, len(line)), strict=False)) or [()]
            joined = [
                join_segments(self.tokenizers.target, parts, line, markers + prefix, source_tokens, search, attention)
                for parts in ranks
            ]
            if similarity := guides[number].similarity:  # only an exact match has 100%
                joined = [
                    dataclasses.replace(each, origin="guided", match=round(min(similarity, 0.99), 2)) for each in joined
                ]
            nbest = judged(ranked(joined, wanted), self._stored.get("calibration", ()), words, search.is_beam_search)
            results.append(nbest[: search.nbest_size])
        return results

    def _require_positions(self, given: Mapping[str, Any]) -> None:
        """Refuses length limits beyond the last position that a model has."""
        for tokenizers in self._tokenizers:
            for name, most in (
                ("max_input_len", tokenizers.source.max_tokens),
                ("max_output_length", tokenizers.max_output_length),
                ("min_output_length", tokenizers.max_output_length),
            ):
                if most and (given.get(name) or 0) > most:
                    raise InputError(
                        f"{flag_of(name)} {given[name]} exceeds the {most} tokens that the model has positions for."
                    )

    def _warn_of_idle_options(self, given: Mapping[str, Any], search: SearchOptions, in_use: list[Options]) -> None:
        """Warns only once for calls of one kind. Loading is too early: a call may add what was missing."""
        warnings = idle_warnings(given, search)
        if (kind := (frozenset(given), search.score_processors, *warnings)) not in self._warned:
            self._warned.add(kind)
            warn_of_idle_options(given, in_use, options_by_name(SCORE_PROCESSORS.options_types()))
            for warning in warnings:
                logger.warning(warning)

    def _warn_of_cuts(self, sources: Sentences, line_numbers: Sequence[int], search: SearchOptions) -> None:
        limit = search.max_input_len or self._max_input_length
        if first := min(itertools.compress(line_numbers, sources.lengths > limit), default=None):
            self._warn_once("cuts", f"Line {first} is the first that is cut into pieces of at most {limit} tokens.")

    def _warn_of_unreadable_words(self, results: Mapping[int, Sequence[Translation]]) -> None:
        words = [f"'{word[:40]}' (line {number})" for number, (best, *_) in results.items() for word in best.unreadable]
        if words:
            logger.warning("No answer for %s: the model has never seen some of the characters.", name_some(words, 5))

    def _warn_once(self, kind: str, warning: str | None) -> None:
        if warning and kind not in self._warned:
            self._warned.add(kind)
            logger.warning("%s", warning)

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Returns for each pair -ln p of the target with its </s>. There is no length penalty."""
        return [float(tokens.sum()) for tokens in self.score_tokens(sources, targets)]

    def score_tokens(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        factors: Sequence[Iterable[str]] = (),
        batching: BatchOptions | None = None,
        first_line: int = 1,
    ) -> list[np.ndarray]:
        """Returns for each pair -ln p of each target token and of </s>. `factors` are as in `translate_nbest`."""
        _, members = self._encode_pairs(sources, targets, factors, first_line)
        if len(self._tokenizers) > 1 and self._options.ensemble_mode != "linear":
            raise InputError("An ensemble scores in the mode linear only.")
        scores = [
            self._engine.token_nll(number, pairs, batching or BatchOptions(512)) for number, pairs in enumerate(members)
        ]
        return [np.log(len(pair)) - np.logaddexp.reduce(-np.stack(pair)) for pair in zip(*scores, strict=True)]

    def align(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        factors: Sequence[Iterable[str]] = (),
        batching: BatchOptions | None = None,
        first_line: int = 1,
    ) -> list[list[Link]]:
        """Returns for each pair its links (source word, target word), from 0. An ensemble's first model aligns."""
        texts, (pairs, *_) = self._encode_pairs(sources, targets, factors, first_line)
        taps = self._engine.taps(pairs, [ALIGNMENT], batching or BatchOptions(512), "Word alignment")
        return word_links(
            self.tokenizers, texts, pairs, [each[ALIGNMENT] for each in taps], self.configs[0].options.guided
        )

    def _encode_pairs(
        self, sources: Iterable[str], targets: Iterable[str], factors: Sequence[Iterable[str]], first_line: int
    ) -> tuple[tuple[list[str], list[str]], list[Pairs]]:
        """Returns the clean lines of both sides, and their ids for each model."""
        (words, *factor_lines), references = self._source_columns(sources, factors, first_line), self._clean(targets)
        if len(words) != len(references):
            raise InputError(f"There are {len(words)} sources, but {len(references)} targets.")
        line_numbers = range(first_line, first_line + len(words))
        return (words, references), [
            encode_pairs(tokenizers, "The input", line_numbers, words, references, *factor_lines)
            for tokenizers in self._tokenizers
        ]

    def _clean(self, lines: Iterable[str]) -> list[str]:
        if isinstance(lines, str):
            raise TypeError("Give a list of lines, not one string.")
        return [normalize(line, self.tokenizers.verbatim) for line in lines]

    def _source_columns(
        self, lines: Iterable[str], factors: Sequence[Iterable[str]], first_line: int
    ) -> list[list[str]]:
        """Returns the lines of words, and the lines of each factor."""
        if self.reads_rows and not factors:
            lines = [self._rows.read(line, number) for number, line in enumerate(self._clean(lines), first_line)]
            if unknown := {each: None for line in lines for each in self._rows.unknown_features(line)}:
                self._warn_once(
                    "features", f"Features that the model has never seen are ignored: {name_some(list(unknown), 10)}."
                )
        if not factors:
            return self._split_factors(self._clean(lines), first_line)
        columns = [self._clean(column) for column in (lines, *factors)]
        if any(len(column) != len(columns[0]) for column in columns):
            raise InputError(f"Each factor needs one line for each of the {len(columns[0])} sources.")
        return columns

    def _split_factors(self, lines: list[str], first_line: int) -> list[list[str]]:
        """Splits lines written as word|factor|factor into lines of words, and lines of each factor."""
        factors = self.num_source_factors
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


def _can_be_ensembled(first: TokenizerSet, other: TokenizerSet) -> bool:
    same_tokens = first.source.splits_like(other.source) and first.target.splits_like(other.target)
    same_prompt = first.prefixed(["text"]) == other.prefixed(["text"]) and first.frames() == other.frames()
    return (
        same_tokens
        and same_prompt
        and first.target_vocab == other.target_vocab
        and len(first.factors) == len(other.factors)
    )
