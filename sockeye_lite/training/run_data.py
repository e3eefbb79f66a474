"""Loads the training and validation data of a run, and any general text that it replays."""

import dataclasses
import logging
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sockeye_lite.cleaning.rules import warn_of_noise
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of, option
from sockeye_lite.core.seeds import derive_seed, fixed_sample
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import CorpusOptions, corpus_in_memory, has_language_codes
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.data_io.files.sides import UNKNOWN, Languages, common_code, direction
from sockeye_lite.data_io.files.text import TextChunk, in_chunks
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.data_io.parallel_text import ParallelText, corpus_paths, languages_of, warn_of_idle_table_flags
from sockeye_lite.data_io.prepared import open_prepared
from sockeye_lite.data_io.validation_set import (
    Split,
    ValidationSet,
    find_copies,
    find_overlap,
    read_validation_set,
    split_off,
    without_copies,
)
from sockeye_lite.mining.comparable import ComparableFiles, ComparableIter, ComparableOptions, ComparableText
from sockeye_lite.tokenization.languages import matches
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet

logger = logging.getLogger(__name__)

# So few pairs fit one shuffling window together with the new ones, and take little time and memory to encode.
MAX_PAIRS = 100_000
_EPOCHS = 32  # the sample lasts this long without a repeat

_SUBWORD_FLAGS = {"--subwords", "--byte-fallback"}
_VOCABULARY_FLAGS = {*_SUBWORD_FLAGS, "--num-words", "--word-min-count"}
_MISSED_SHARE, _HELD_OUT_WEIGHT = 0.04, 5
_MOST_REPEATS = 8  # of a small language in an epoch
_MAX_RECORDED_PAIRS = 100_000  # a split with more copies is searched for again on resuming
# How the subwords of a run split its training text: into any of their pieces and new characters, into those of
# a given vocabulary, or, in a run of format 1, into any pieces even when validating.
_EXTENSIBLE, _FITTED, _UNFITTED = "extensible", "fitted", "unfitted"


class ReplayText(ParallelText):
    """A fixed, uniform sample of a text, in the order of its lines."""

    pairs = MAX_PAIRS

    def __iter__(self) -> Iterator[TextChunk]:
        rows = (
            row
            for chunk in super().__iter__()
            for row in zip(chunk.line_numbers, zip(*chunk.columns, strict=True), strict=True)
        )
        sample = fixed_sample(rows, self.pairs, "replay")
        for rows_of_chunk in in_chunks(sorted(sample), lambda row: sum(map(len, row[1]))):
            line_numbers, texts = zip(*rows_of_chunk, strict=True)
            yield TextChunk(str(self), line_numbers, [list(column) for column in zip(*texts, strict=True)])


def read_replay(text: ReplayText, options: CorpusOptions, new: list[Corpus], share: float) -> tuple[Corpus, float]:
    """Returns the sample, and the weight in an epoch that makes it this `share` of all target tokens."""
    ratio = share / (1 - share)
    text.pairs = min(MAX_PAIRS, max(1, round(_EPOCHS * ratio * sum(map(len, new)))))
    own = dataclasses.replace(options, source_vocab=None, target_vocab=None, max_seq_len=new[0].max_lengths)
    corpus = corpus_in_memory(text, own, new[0].tokenizers, again=True)
    return corpus, ratio * sum(each.target_tokens for each in new) / corpus.target_tokens


class _Monitor(str):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([\w.]+)=(.+)", text)
        if not match or match[1] in ("val", "train"):
            raise ValueError("NAME=SOURCE,TARGET or NAME=PARALLEL, with a name other than val and train")
        self.name, self.paths = match[1], match[2].split(",")


@dataclass(frozen=True)
class RunDataOptions(ComparableOptions, CorpusOptions):
    """Data"""

    prepared_data: tuple[str, ...] = option(
        (), "Folders from sockeye-lite-prepare-data, in place of text.", aliases=("-d",), path=True
    )
    data_weights: tuple[float, ...] = option(
        (),
        "How often a pair of each folder, or of each language, is seen per epoch.",
        above=0,
        maximum=1000,
        fixed=True,
    )
    validation_source: tuple[str, ...] = option(
        (), "Text to measure progress on. Default: a few training pairs are held out.", aliases=("-vs",), path=True
    )
    validation_target: tuple[str, ...] = option((), "Its translations.", aliases=("-vt",), path=True)
    validation_parallel: tuple[str, ...] = option((), "Files with both sides, such as TSV or TMX.", path=True)
    validation_source_factors: tuple[str, ...] = option((), "Their factors.", aliases=("-vsf",), path=True)
    validation_split: int | None = option(
        None,
        "Without validation files, hold out this many pairs. Default: the smaller of 1,000 and 5%.",
        minimum=1,
        fixed=True,
    )
    monitor: tuple[_Monitor, ...] = option(
        (), "NAME=SOURCE,TARGET or NAME=PARALLEL: more sets to measure, which steer nothing."
    )
    replay: tuple[str, ...] = option(
        (), "General text to mix in when fine-tuning: a source and a target file, or one with both.", path=True
    )
    replay_share: float = option(
        0.67, "Its share of the target tokens.", minimum=0.01, maximum=0.99, needs="replay", fixed=True
    )

    def other_text_paths(self) -> list[str]:
        """Returns the text files that are read beside the training data."""
        validation = (self.validation_source, self.validation_target, self.validation_source_factors)
        monitored = (each.paths for each in self.monitor)
        comparable = (self.comparable_source, self.comparable_target)
        groups = (*validation, self.validation_parallel, self.replay, *comparable, *monitored)
        return [path for paths in groups for path in paths]

    def validation_text(self, pipes: Pipes | None = None) -> ParallelText | None:
        paths = self.validation_source, self.validation_target, self.validation_source_factors, self.validation_parallel
        if not any(map(any, paths)):
            return None
        if self.validation_split:
            raise InputError("--validation-split is for runs without validation files. Leave out one or the other.")
        return ParallelText(corpus_paths(*paths, prefix="--validation-"), self, pipes).verbatim_if(
            self.no_unicode_normalization
        )

    def comparable_files(self, pipes: Pipes) -> ComparableFiles | None:
        paths = self.comparable_source, self.comparable_target
        return ComparableFiles(*paths, self, pipes, by_document=self.comparable_documents) if any(paths) else None


@dataclass(frozen=True, eq=False)
class RunData:
    corpora: list[Corpus]  # any replayed one comes last
    weights: list[float]  # how often a pair of each is seen per epoch
    validation_sets: dict[str, ValidationSet]  # `val` first
    recipe: dict[str, Any]  # what a resumed run needs to make the same data, as JSON values
    comparable: ComparableText | None = None
    has_own_validation: bool = False  # it was split off the training data

    @property
    def tokenizers(self) -> TokenizerSet:
        return self.corpora[0].tokenizers

    @property
    def has_links(self) -> bool:
        return any(corpus.has_links for corpus in self.corpora)

    @property
    def target_tokens(self) -> int:
        return sum(corpus.target_tokens for corpus in self.corpora)

    @property
    def fingerprints(self) -> dict[str, str]:
        comparable = [self.comparable.fingerprint] if self.comparable else []
        return {
            "training data": "; ".join([*(corpus.fingerprint for corpus in self.corpora), *comparable]),
            "validation data": self.validation_sets["val"].pairs.fingerprint,
        }

    @property
    def misses_held_out(self) -> bool:
        """Whether the validation pairs came from a corpus so small that they are a fair share of it."""
        is_small = any(len(corpus.held_out) >= _MISSED_SHARE * len(corpus) for corpus in self.corpora)
        return is_small and self.has_own_validation and not self.comparable

    def iterator_with_held_out(self, batches: BatchOptions, seed: int) -> ParallelSampleIter:
        """Returns batches of all pairs. Those that were held out come more often, as they must catch up."""
        weighted = list(zip(self.corpora, self.weights, strict=True))
        weighted += [
            (each.only_held_out(), _HELD_OUT_WEIGHT * weight) for each, weight in weighted if len(each.held_out)
        ]
        corpora, weights = zip(*weighted, strict=True)
        return ParallelSampleIter(corpora, batches, seed=derive_seed(seed, "held out"), weights=weights)

    def iterator(self, batches: BatchOptions, seed: int) -> ParallelSampleIter:
        if self.comparable:
            return ComparableIter(self.corpora, self.comparable, batches, seed=seed, weights=self.weights)
        return ParallelSampleIter(self.corpora, batches, seed=seed, weights=self.weights)


def load_run_data(
    options: RunDataOptions,
    *,
    resumed: TokenizerSet | None,
    parent: TokenizerSet | None,
    extend: bool,
    recipe: Mapping[str, Any] | None = None,
    copying: bool = False,
    pipes: Pipes | None = None,
) -> RunData:
    """Reads and encodes the data. A resumed run keeps its tokenizers, and a fine-tuned one starts from its parent's.

    `recipe` is that of the resumed run's data. `pipes` are those of an earlier reading.
    Only for a model that is `copying` do unknown tokens differ from each other.
    """
    if resumed:
        recipe = dict(recipe or {})
        options = dataclasses.replace(options, legacy=recipe["legacy"], source_vocab=None, target_vocab=None)
    else:
        recipe = {
            "subwords": _FITTED if parent and not extend else _EXTENSIBLE,
            "split": None,
            "legacy": options.legacy,
            "by_direction": True,
        }
    pipes = pipes or Pipes()
    validation_text = options.validation_text(pipes)
    monitored = {each.name: ParallelText(each.paths, options, pipes) for each in options.monitor}
    replay = ReplayText(options.replay, options, pipes) if options.replay else None
    unaligned = options.comparable_files(pipes)
    text = None if options.prepared_data else options.text(pipes)
    warn_of_idle_table_flags(options, [each for each in (text, replay, validation_text, *monitored.values()) if each])
    directions = list(text.by_direction()) if text and recipe.get("by_direction") else []
    if text and len(options.data_weights) > 1 and not directions:
        raise InputError(
            "Text files add up to one corpus, so --data-weights cannot tell them apart. Prepare each with "
            "sockeye-lite-prepare-data, the later ones --like the first, and give the folders to --prepared-data."
        )
    if text is None:
        corpora = _open_prepared(options, resumed)
        if parent:
            _check_prepared_for(parent, corpora, extend=extend)
    elif resumed:
        source, target = recipe.get("direction") or languages_of(resumed)
        splitting = _splitting(resumed, recipe["subwords"])
        text = text.for_model(resumed).expecting((source, target))
        corpora = (
            _read_directions(text, options, splitting)
            if directions
            else [corpus_in_memory(text, options, splitting, again=True)]
        )
    else:
        if parent:
            _warn_of_idle_vocabulary_flags(options, extend=extend)
            text, parent = text.for_fine_tuning(parent)
        recipe["direction"] = list(languages_of(parent) if parent else UNKNOWN)
        corpora = [corpus_in_memory(text, options, parent, extend=extend)]
        if directions:  # the whole text has given them one vocabulary
            corpora = _read_directions(text, options, _splitting(corpora[0].tokenizers, recipe["subwords"]))
    if options.data_weights and len(options.data_weights) != len(corpora):
        raise InputError(f"--data-weights needs one weight for each of the {len(corpora)} corpora.")
    for each in () if resumed else corpora:
        warn_of_noise(each)
    tokenizers = _splitting(corpora[0].tokenizers, _UNFITTED if recipe["subwords"] == _UNFITTED else _FITTED)
    split = None if recipe["split"] is None else Split(*recipe["split"])
    recipe.setdefault("source_column", text and text.source_column)

    def as_trained(other: ParallelText) -> ParallelText:
        return other.for_model(tokenizers).in_words_if(options.word_by_word)

    parts: dict[Languages, ValidationSet] = {}
    if validation_text:
        texts = as_trained(validation_text).by_direction() if directions else {}
        parts = {languages: read_validation_set(each, tokenizers) for languages, each in texts.items()}
        validation = _joined(parts) if parts else read_validation_set(as_trained(validation_text), tokenizers)
        may_overlap = options.legacy or options.word_by_word  # any two texts share words
        split = Split() if may_overlap else split or find_overlap(str(validation_text), validation.pairs, corpora)
        corpora = without_copies(corpora, split)
    elif directions:
        share = math.ceil((options.validation_split or 1000) / len(directions))
        for number, (languages, corpus) in enumerate(zip(directions, corpora, strict=True)):
            own = share if options.validation_split else max(1, min(share, len(corpus) // 20))
            (corpora[number],), parts[languages], _ = split_off([corpus], own, None, copying=copying, legacy=False)
        validation, split = _joined(parts), Split()
    else:
        count = options.validation_split
        corpora, validation, split = split_off(corpora, count, split, copying=copying, legacy=options.legacy)
    recipe["split"] = list(split) if sum(map(len, split.copies)) <= _MAX_RECORDED_PAIRS else None
    monitors = {name: read_validation_set(as_trained(text), tokenizers) for name, text in monitored.items()}
    monitors |= {re.sub(r"\W", "_", "_".join(filter(None, languages))): each for languages, each in parts.items()}
    weights = list(options.data_weights or (_balanced(corpora) if directions else [1] * len(corpora)))
    for languages, weight in () if resumed else zip(directions, weights, strict=False):
        logger.info("A pair from %s is seen %.2g times in an epoch.", direction(languages), weight)
    if replay:
        replay = replay if options.legacy else replay.for_model(tokenizers).with_variants()
        replayed, weight = read_replay(replay, options, corpora, options.replay_share)
        if not options.legacy:
            replayed = replayed.without(find_copies(replayed, validation.pairs)[0][: len(replayed) - 1])
        corpora, weights = [*corpora, replayed], [*weights, weight]
    comparable = unaligned.read(tokenizers, corpora[0].max_lengths) if unaligned else None
    return RunData(
        corpora, weights, {"val": validation, **monitors}, recipe, comparable, has_own_validation=not validation_text
    )


def _read_directions(text: ParallelText, options: RunDataOptions, tokenizers: TokenizerSet) -> list[Corpus]:
    """Returns a corpus for each pair of languages. All have the ratio of lengths that leaves outputs the most room."""
    options = dataclasses.replace(options, source_vocab=None, target_vocab=None)
    corpora = [corpus_in_memory(each, options, tokenizers, again=True) for each in text.by_direction().values()]
    ratio = max((each.length_ratio for each in corpora), key=sum)
    return [dataclasses.replace(each, length_ratio=ratio) for each in corpora]


def _balanced(corpora: list[Corpus]) -> list[float]:
    """Gives each corpus a share that follows the root of its size, so that a large one does not drown the others."""
    largest = max(each.target_tokens for each in corpora)
    return [round(min(_MOST_REPEATS, math.sqrt(largest / each.target_tokens)), 1) for each in corpora]


def _joined(parts: Mapping[Languages, ValidationSet]) -> ValidationSet:
    return ValidationSet.join({direction(languages): each for languages, each in parts.items()})


def _warn_of_idle_vocabulary_flags(options: RunDataOptions, *, extend: bool) -> None:
    if unused := set(options.changed_flags()) & (_SUBWORD_FLAGS if extend else _VOCABULARY_FLAGS):
        logger.warning("%s: no effect, as the parent's vocabularies and subwords are used.", ", ".join(sorted(unused)))


def _splitting(tokenizers: TokenizerSet, manner: str) -> TokenizerSet:
    """Returns the tokenizers with their learned subwords set to one of the three manners of splitting."""
    sides = [tokenizers.source, tokenizers.target]
    for number, side in enumerate(sides):
        if isinstance(side, SentencePieceTokenizer) and manner != _FITTED:
            sides[number] = side.extensible() if manner == _EXTENSIBLE else side.unfitted()
    return dataclasses.replace(tokenizers, source=sides[0], target=sides[1])


def _check_prepared_for(parent: TokenizerSet, corpora: list[Corpus], *, extend: bool) -> None:
    """Says how to prepare data for fine-tuning if it was not, since its ids and vocabularies can no longer change."""
    name, tokenizers = corpora[0].name, corpora[0].tokenizers
    sides = list(zip(parent.columns, tokenizers.columns, strict=False))
    alike = all(old.splits_like(new) and new.vocab.entries[: len(old.vocab)] == old.vocab.entries for old, new in sides)
    grown = any(len(new.vocab) > len(old.vocab) for old, new in sides)
    if extend and not (alike and (grown or not any(map(_has_unknown_tokens, corpora)))):
        raise InputError(
            f"--extend-vocab cannot change the vocabularies of {name}. Prepare the data with "
            "sockeye-lite-prepare-data --like PARENT --extend-vocab, or train on the text itself."
        )
    if not all(old.splits_like(new) and set(old.vocab.entries) <= set(new.vocab.entries) for old, new in sides):
        raise InputError(
            f"{name} has other vocabularies or subwords than the parent, which would forget each token that they "
            "lack. Prepare the data with --like PARENT, and with --extend-vocab if it should learn new tokens."
        )


def _has_unknown_tokens(corpus: Corpus) -> bool:
    source, target = corpus.tokenizers.source.special.unk, corpus.tokenizers.target.special.unk
    blocks = map(corpus.block, range(corpus.blocks))
    return any(source in pairs.source.ids[:, 0] or target in pairs.target.ids for pairs in blocks)


def _require_same_prompt(corpus: Corpus, options: PromptOptions) -> None:
    """Refuses another prefix or language than that of the preparation, which is part of the data's ids."""
    prepared, wanted = corpus.tokenizers.prompt.given(), corpus.tokenizers.with_prompt(options).prompt.given()
    for name in options.given():
        old, new = prepared.get(name, ""), wanted.get(name, "")
        if old != new and not (name.endswith("_lang") and matches(old, new)):
            had = f"with {flag_of(name)} {prepared[name]}" if name in prepared else f"without {flag_of(name)}"
            raise InputError(f"{corpus.name} was prepared {had}. Leave the flag out, or prepare the data with it.")


def _open_prepared(options: RunDataOptions, resumed: TokenizerSet | None) -> list[Corpus]:
    if any([*options.source, *options.target, *options.parallel, *options.source_factors]):
        raise InputError("Give the training data as text or as --prepared-data, not both.")
    if options.guided_alignment:
        raise InputError(
            "Prepared data brings its own alignments. Give --guided-alignment to sockeye-lite-prepare-data."
        )
    corpora = [open_prepared(Path(folder)) for folder in options.prepared_data]
    other_lengths = ["--max-seq-len"] * (options.max_seq_len != corpora[0].max_lengths)
    if unused := set(options.changed_flags()) & {
        *_VOCABULARY_FLAGS,
        *other_lengths,
        *["--no-unicode-normalization"] * (not corpora[0].tokenizers.verbatim),
        "--source-vocab",
        "--target-vocab",
    }:
        logger.warning("%s: no effect, as prepared data keeps those of its preparation.", ", ".join(sorted(unused)))
    _require_same_prompt(corpora[0], options)
    tokenizers = resumed or _with_common_languages(corpora)
    for corpus in corpora:
        if _ids_depend_on(corpus.tokenizers) != _ids_depend_on(tokenizers):
            other = "the run that is resumed" if resumed else corpora[0].name
            raise InputError(
                f"{corpus.name} has other vocabularies than {other}. Prepare it with --like and that folder."
            )
        if not resumed:  # a resumed run must start at once, and blocks are checked again as they are read
            corpus.verify()
        logger.info("%s: %s pairs; length ratio %.2f.", corpus.name, f"{len(corpus):,}", corpus.length_ratio[0])
    longest = tuple(max(corpus.max_lengths[side] for corpus in corpora) for side in (0, 1))
    return [dataclasses.replace(each, tokenizers=tokenizers, max_lengths=(longest[0], longest[1])) for each in corpora]


def _with_common_languages(corpora: list[Corpus]) -> TokenizerSet:
    """Returns the first corpus's tokenizers, with those languages on which all agree that name one."""
    sides = zip(*(languages_of(corpus.tokenizers) for corpus in corpora), strict=True)
    source, target = (common_code(list(filter(None, codes))) for codes in sides)
    first = corpora[0].tokenizers
    return first if has_language_codes(first) else first.with_prompt(PromptOptions(None, source, target))


def _ids_depend_on(tokenizers: TokenizerSet) -> dict[str, bytes]:
    """Returns the files of tokenizers, without languages that only describe the data."""
    unnamed = tokenizers.with_prompt(PromptOptions(source_lang="", target_lang=""))
    return (tokenizers if has_language_codes(tokenizers) else unnamed).to_files()
