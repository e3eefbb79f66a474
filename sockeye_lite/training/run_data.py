"""Loads the training and validation data of a run."""

import dataclasses
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import CorpusOptions, corpus_in_memory
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.prepared import open_prepared
from sockeye_lite.data_io.validation_set import ValidationSet, read_validation_set, split_off
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

_VOCABULARY_FLAGS = {"--subwords", "--num-words", "--word-min-count"}


class _Monitor(str):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([\w.]+)=(.+)", text)
        if not match or match[1] in ("val", "train"):
            raise ValueError("NAME=SOURCE,TARGET or NAME=PARALLEL, with a name other than val and train")
        self.name, self.paths = match[1], match[2].split(",")


@dataclass(frozen=True)
class RunDataOptions(CorpusOptions):
    """Data"""

    prepared_data: tuple[str, ...] = option(
        (), "Folders from sockeye-lite-prepare-data, in place of text.", aliases=("-d",), path=True
    )
    data_weights: tuple[float, ...] = option(
        (), "How often a pair of each folder is seen per epoch. Default: once.", above=0, maximum=1000, fixed=True
    )
    validation_source: str | None = option(None, "Validation source text.", aliases=("-vs",), path=True, common=True)
    validation_target: str | None = option(None, "Validation target text.", aliases=("-vt",), path=True, common=True)
    validation_parallel: str | None = option(None, "One tab-separated file in place of the two.", path=True)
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

    def validation_text(self) -> ParallelText | None:
        sides = [self.validation_source, self.validation_target, *self.validation_source_factors]
        if not (any(sides) or self.validation_parallel):
            return None
        if self.validation_split:
            raise InputError("--validation-split is for runs without validation files. Leave out one or the other.")
        if self.validation_parallel and not any(sides):
            return ParallelText([self.validation_parallel], self)
        if all(sides) and not self.validation_parallel:
            return ParallelText([str(side) for side in sides], self)
        raise InputError("Give --validation-source and --validation-target, or --validation-parallel alone.")


@dataclass(frozen=True, eq=False)
class RunData:
    corpora: list[Corpus]
    validation_sets: dict[str, ValidationSet]  # `val` first

    @property
    def tokenizers(self) -> TokenizerSet:
        return self.corpora[0].tokenizers

    @property
    def fingerprints(self) -> dict[str, str]:
        return {
            "training data": "; ".join(corpus.fingerprint for corpus in self.corpora),
            "validation data": self.validation_sets["val"].pairs.fingerprint,
        }


def load_run_data(
    options: RunDataOptions, *, resumed: TokenizerSet | None, parent: TokenizerSet | None, extend: bool
) -> RunData:
    """Reads and encodes the data. A resumed run keeps its tokenizers, and a fine-tuned one starts from its parent's."""
    validation_text = options.validation_text()
    if options.prepared_data:
        corpora = _open_prepared(options, resumed)
    elif resumed:
        corpora = [corpus_in_memory(dataclasses.replace(options, source_vocab=None, target_vocab=None), resumed)]
    else:
        if parent and (unused := set(options.changed_flags()) & ({"--subwords"} if extend else _VOCABULARY_FLAGS)):
            logger.warning(
                "%s: no effect, as the parent's vocabularies and subwords are used.", ", ".join(sorted(unused))
            )
        corpora = [corpus_in_memory(options, parent, extend=extend)]
    if options.data_weights and len(options.data_weights) != len(corpora):
        raise InputError(f"--data-weights needs one weight for each of the {len(corpora)} corpora.")
    tokenizers = corpora[0].tokenizers
    if validation_text:
        validation = read_validation_set(validation_text, tokenizers)
    else:
        corpora[0], validation = split_off(corpora[0], options.validation_split)
    monitors = {
        each.name: read_validation_set(ParallelText(each.paths, options), tokenizers) for each in options.monitor
    }
    return RunData(corpora, {"val": validation, **monitors})


def _open_prepared(options: RunDataOptions, resumed: TokenizerSet | None) -> list[Corpus]:
    if options.source or options.target or options.parallel or options.source_factors:
        raise InputError("Give the training data as text or as --prepared-data, not both.")
    if unused := set(options.changed_flags()) & {
        *_VOCABULARY_FLAGS,
        "--max-seq-len",
        "--source-vocab",
        "--target-vocab",
    }:
        logger.warning("%s: no effect, as prepared data keeps those of its preparation.", ", ".join(sorted(unused)))
    corpora = [open_prepared(Path(folder)) for folder in options.prepared_data]
    for corpus in corpora:
        if corpus.tokenizers.to_files() != (resumed or corpora[0].tokenizers).to_files():
            other = "the run that is resumed" if resumed else corpora[0].name
            raise InputError(
                f"{corpus.name} has other vocabularies than {other}. Prepare it with --like and that folder."
            )
        if not resumed:  # a resumed run must start at once, and blocks are checked again as they are read
            corpus.verify()
        logger.info("%s: %s pairs; length ratio %.2f.", corpus.name, f"{len(corpus):,}", corpus.length_ratio[0])
    longest = tuple(max(corpus.max_lengths[side] for corpus in corpora) for side in (0, 1))
    return [dataclasses.replace(corpus, max_lengths=(longest[0], longest[1])) for corpus in corpora]
