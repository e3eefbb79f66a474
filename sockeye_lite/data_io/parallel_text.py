"""Parallel text in one or several corpora: it chooses a reader for each, and hands out their pairs in chunks."""

import copy
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import cast

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.data_io.pipes import Pipes, display_name
from sockeye_lite.data_io.readers.reader import READERS, ParallelOptions
from sockeye_lite.data_io.sides import UNKNOWN, Languages
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import TextChunk
from sockeye_lite.tokenization.prompt import PromptOptions
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

# The files of one corpus: source, target and factors, or one file with both sides.
CorpusPaths = Sequence[StrPath]


class ParallelText:
    """Reads corpora one after the other, anew each time that it is iterated.

    Texts that one process may feed must share their `pipes`, and must all be made before the first is read.
    """

    def __init__(
        self,
        paths: CorpusPaths | Sequence[CorpusPaths],
        options: ParallelOptions | None = None,
        pipes: Pipes | None = None,
    ) -> None:
        """`paths` are the files of one corpus, or a list of them for each."""
        self.corpora = cast(Sequence[CorpusPaths], [paths] if isinstance(paths[0], str | os.PathLike) else paths)
        self.options, self.pipes = options or ParallelOptions(), pipes or Pipes()
        self.paths = [path for corpus in self.corpora for path in corpus]
        self.alignment_paths: Sequence[StrPath] = ()  # together they have a line for each pair
        self._warnings: set[str] = set()
        self._verbatim = False
        self._model_languages = UNKNOWN
        self._named: list[Languages] = []  # the languages of the first corpus that names any; copies share the list
        for path in self.paths:
            self.pipes.add(path)

    def __str__(self) -> str:
        return ", ".join(" and ".join(map(display_name, paths)) for paths in self.corpora)

    def __iter__(self) -> Iterator[TextChunk]:
        for path in self.paths:  # a mistyped name must not wait for the corpora before it
            self.pipes.require_readable(path)
        return itertools.chain.from_iterable(map(self.chunks_of, self.corpora))

    @property
    def factors(self) -> int:
        """The number of source factors."""
        return max(0, len(self.corpora[0]) - 2)

    @property
    def _languages(self) -> Languages:
        """The direction that each corpus follows if it can: that of the model, or else that of an earlier corpus."""
        return next(filter(any, [self._model_languages, *self._named]), UNKNOWN)

    def aligned_by(self, paths: Sequence[StrPath]) -> "ParallelText":
        """Returns the same text with the word alignments in these files."""
        other = copy.copy(self)
        for path in paths:
            self.pipes.add(path)
        other.alignment_paths = paths
        return other

    def verbatim_if(self, verbatim: bool) -> "ParallelText":
        """Returns the same text, with or without Unicode normalisation. A pretrained tokenizer has its own."""
        other = copy.copy(self)
        other._verbatim = verbatim
        return other

    def for_model(self, tokenizers: TokenizerSet) -> "ParallelText":
        """Returns the same text as a model reads it: with its normalisation, and in its direction."""
        other = self.verbatim_if(tokenizers.verbatim)
        other._model_languages = (tokenizers.prompt.source_lang or "", tokenizers.prompt.target_lang or "")
        return other

    def with_languages(self, tokenizers: TokenizerSet) -> TokenizerSet:
        """Returns new tokenizers that remember the languages which the files named, where no flag has."""
        source, target = (
            given or read or None for given, read in zip(self.options.languages, self._languages, strict=True)
        )
        return tokenizers.with_prompt(PromptOptions(source_lang=source, target_lang=target))

    def chunks_of(self, paths: CorpusPaths) -> Iterator[TextChunk]:
        """Yields the chunks of one of the corpora."""
        files = [
            TextFile(path, self.options.encoding, pipes=self.pipes, warnings=self._warnings, verbatim=self._verbatim)
            for path in paths
        ]
        readers = (reader(files, self.options) for reader in reversed(list(READERS.values())))
        reader = next(reader for reader in readers if reader.recognizes())
        reader.languages = self._languages
        yield from reader.chunks()
        if any(reader.languages) and not any(self._languages):
            self._named.append(reader.languages)

    def columns(self) -> list[list[str]]:
        """Returns all lines at once, column by column."""
        chunks = [chunk.columns for chunk in self] or [[[] for _ in range(2 + self.factors)]]
        return [list(itertools.chain.from_iterable(parts)) for parts in zip(*chunks, strict=True)]


def warn_of_idle_table_flags(options: ParallelOptions, texts: Sequence[ParallelText]) -> None:
    """Warns of each flag for tab-separated files that applies to none of a command's `texts`."""
    counts = {len(paths) for text in texts for paths in text.corpora}
    idle: dict[str, str] = {}  # each with the flag that it needs
    if counts <= {1}:
        idle |= {"--source-column": "--source", "--target-column": "--target"}
    if 1 not in counts:
        idle["--parallel-columns"] = "--parallel"
        if options.input_format != "text":
            idle["--input-format"] = "--parallel"
        if not (counts and (options.source_column or options.target_column)):
            idle |= {"--parallel-header": "--parallel", "--parallel-quotes": "--parallel"}
    for flag in filter(idle.__contains__, options.changed_flags()):
        logger.warning("%s has no effect without %s.", flag, idle[flag])


def corpus_paths(
    sources: Sequence[str], targets: Sequence[str], factors: Sequence[str], tables: Sequence[str], prefix: str = "--"
) -> list[CorpusPaths]:
    """Sorts the files that flags name into corpora, with those of --parallel last. `prefix` begins the flags' names."""
    sources, targets, tables = (list(filter(None, paths)) for paths in (sources, targets, tables))
    if len(sources) != len(targets) or not (sources or tables):
        counts = f" They name {len(sources)} and {len(targets)} files." if sources or targets else ""
        raise InputError(f"Give each corpus as {prefix}source and {prefix}target, or as {prefix}parallel.{counts}")
    if factors and tables:
        raise InputError(f"{prefix}source-factors go with {prefix}source and {prefix}target, not {prefix}parallel.")
    each, surplus = divmod(len(factors), len(sources) or 1)
    if surplus:
        raise InputError(
            f"{prefix}source-factors names {len(factors)} files for {len(sources)} corpora. "
            "Give all factors of the first corpus, then those of the second, and so on."
        )
    pairs = enumerate(zip(sources, targets, strict=True))
    return [*([*pair, *factors[n * each : (n + 1) * each]] for n, pair in pairs), *([table] for table in tables)]
