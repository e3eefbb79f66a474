"""Loads the training and validation data of a run."""

import dataclasses
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of, option
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import CorpusOptions, corpus_in_memory
from sockeye_lite.data_io.parallel_text import ParallelText, corpus_paths, warn_of_idle_table_flags
from sockeye_lite.data_io.pipes import Pipes
from sockeye_lite.data_io.prepared import open_prepared
from sockeye_lite.data_io.validation_set import ValidationSet, read_validation_set, split_off
from sockeye_lite.tokenization.prompt import PromptOptions
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.training.fine_tuning.replay import ReplayText, read_replay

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
    validation_source: tuple[str, ...] = option(
        (), "Validation source text. Several files add up.", aliases=("-vs",), path=True, common=True
    )
    validation_target: tuple[str, ...] = option((), "Validation target text.", aliases=("-vt",), path=True, common=True)
    validation_parallel: tuple[str, ...] = option((), "Tab-separated files with both sides.", path=True)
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
        0.5, "Its share of the target tokens.", minimum=0.01, maximum=0.99, needs="replay", fixed=True
    )

    def validation_text(self, pipes: Pipes | None = None) -> ParallelText | None:
        paths = self.validation_source, self.validation_target, self.validation_source_factors, self.validation_parallel
        if not any(map(any, paths)):
            return None
        if self.validation_split:
            raise InputError("--validation-split is for runs without validation files. Leave out one or the other.")
        return ParallelText(corpus_paths(*paths, prefix="--validation-"), self, pipes)


@dataclass(frozen=True, eq=False)
class RunData:
    corpora: list[Corpus]  # any replayed one comes last
    weights: list[float]  # how often a pair of each is seen per epoch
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
    pipes = Pipes()
    validation_text = options.validation_text(pipes)
    monitored = {each.name: ParallelText(each.paths, options, pipes) for each in options.monitor}
    replay = ReplayText(options.replay, options, pipes) if options.replay else None
    text = None if options.prepared_data else options.text(pipes)
    warn_of_idle_table_flags(options, [each for each in (text, replay, validation_text, *monitored.values()) if each])
    if text and len(options.data_weights) > 1:
        raise InputError(
            "Text files add up to one corpus, so --data-weights cannot tell them apart. Prepare each with "
            "sockeye-lite-prepare-data, the later ones --like the first, and give the folders to --prepared-data."
        )
    if text is None:
        corpora = _open_prepared(options, resumed)
        if parent:
            _check_prepared_for(parent, corpora, extend=extend)
    elif resumed:
        without_vocabs = dataclasses.replace(options, source_vocab=None, target_vocab=None)
        corpora = [corpus_in_memory(text, without_vocabs, resumed)]
    else:
        if parent and (unused := set(options.changed_flags()) & ({"--subwords"} if extend else _VOCABULARY_FLAGS)):
            logger.warning(
                "%s: no effect, as the parent's vocabularies and subwords are used.", ", ".join(sorted(unused))
            )
        corpora = [corpus_in_memory(text, options, parent, extend=extend)]
    if options.data_weights and len(options.data_weights) != len(corpora):
        raise InputError(f"--data-weights needs one weight for each of the {len(corpora)} corpora.")
    tokenizers = corpora[0].tokenizers
    if validation_text:
        validation = read_validation_set(validation_text, tokenizers)
    else:
        corpora[0], validation = split_off(corpora[0], options.validation_split)
    monitors = {name: read_validation_set(text, tokenizers) for name, text in monitored.items()}
    weights = list(options.data_weights or [1] * len(corpora))
    if replay:
        replayed, weight = read_replay(replay, options, corpora, options.replay_share)
        corpora, weights = [*corpora, replayed], [*weights, weight]
    return RunData(corpora, weights, {"val": validation, **monitors})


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
    if not alike:
        logger.warning(
            "%s has other vocabularies or subwords than the parent, so the model forgets each token that they lack. "
            "To keep the parent's, prepare the data with --like PARENT.",
            name,
        )


def _has_unknown_tokens(corpus: Corpus) -> bool:
    source, target = corpus.tokenizers.source.special.unk, corpus.tokenizers.target.special.unk
    blocks = map(corpus.block, range(corpus.blocks))
    return any(source in pairs.source.ids[:, 0] or target in pairs.target.ids for pairs in blocks)


def _require_same_prompt(corpus: Corpus, options: PromptOptions) -> None:
    """Refuses another prefix or language than that of the preparation, which is part of the data's ids."""
    prepared, wanted = corpus.tokenizers.prompt.given(), corpus.tokenizers.with_prompt(options).prompt.given()
    for name in options.given():
        if prepared.get(name) != wanted.get(name):
            had = f"with {flag_of(name)} {prepared[name]}" if name in prepared else f"without {flag_of(name)}"
            raise InputError(f"{corpus.name} was prepared {had}. Leave the flag out, or prepare the data with it.")


def _open_prepared(options: RunDataOptions, resumed: TokenizerSet | None) -> list[Corpus]:
    if any([*options.source, *options.target, *options.parallel, *options.source_factors]):
        raise InputError("Give the training data as text or as --prepared-data, not both.")
    corpora = [open_prepared(Path(folder)) for folder in options.prepared_data]
    other_lengths = ["--max-seq-len"] * (options.max_seq_len != corpora[0].max_lengths)
    if unused := set(options.changed_flags()) & {
        *_VOCABULARY_FLAGS,
        *other_lengths,
        "--source-vocab",
        "--target-vocab",
    }:
        logger.warning("%s: no effect, as prepared data keeps those of its preparation.", ", ".join(sorted(unused)))
    _require_same_prompt(corpora[0], options)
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
