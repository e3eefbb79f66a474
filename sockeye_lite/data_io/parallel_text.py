"""Parallel text in one or several corpora: it chooses a reader for each, and the catalogues of a folder."""

import copy
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import StrPath
from sockeye_lite.data_io.edits import split_into_words
from sockeye_lite.data_io.files.detection import detect_format, extension_of
from sockeye_lite.data_io.files.lexicon import split_variants
from sockeye_lite.data_io.files.pipes import Pipes, display_name, is_pipe
from sockeye_lite.data_io.files.reader import READERS, CorpusReader, ParallelOptions, UnitReader
from sockeye_lite.data_io.files.sides import UNKNOWN, Languages, are_reversed, common_code, direction
from sockeye_lite.data_io.files.text import TextChunk, TextFile
from sockeye_lite.tokenization.languages import (
    closest_codes,
    find_language,
    language_of_title,
    language_tag,
    matches,
    same_language,
    with_script,
)
from sockeye_lite.tokenization.tokenizer import tag_of
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from typing_extensions import Self


# The files of one corpus: source, target and factors, or one file with both sides.
CorpusPaths = Sequence[StrPath]
# A tag before a source can say into which language it goes.
_TAG = re.compile(r"\s*(<\S+>|>>\S+<<|\[\S+\]|__\S+__)\s")


def choose_catalogues(folder: Path, wanted: Languages, reader_of: Callable[[Path], CorpusReader]) -> list[Path]:
    """Returns the catalogues that translate into a `wanted` language. If there is only one language, all do."""
    by_language: dict[str, list[Path]] = {}
    for path in catalogue_paths(folder):
        reader = reader_of(path)
        units = reader.units() if isinstance(reader, UnitReader) else ()
        if unit := next((each for each in units if not each.unfit and all(each.texts)), None):
            language = unit.codes[-1] or language_of_path(path)
            by_language.setdefault(language_tag(language), []).append(path)
    if not by_language:
        raise InputError(f"{folder} is a folder without translated PO, MO or XLIFF files. Name the files themselves.")
    if len(by_language) == 1:
        return next(iter(by_language.values()))
    # Catalogues translate out of English, so en_GB is not what a model from German into English needs.
    code = wanted[0] if wanted[0] and same_language(wanted[1], "en") else wanted[1] or wanted[0]
    found = closest_codes(code, by_language) if code else []
    if len(found) != 1:
        languages = name_some(sorted(filter(None, found or by_language)), 50)
        raise InputError(f"{folder} has catalogues for {languages}. Which is meant? Name it with --target-lang.")
    return by_language[found[0]]


def catalogue_paths(folder: Path) -> list[Path]:
    """Returns the catalogues below a folder in a fixed order, without hidden ones and those compiled from a PO file."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if extension_of(path.name) == "mo":
                paths += [] if path.stem + ".po" in names else [path]
            elif extension_of(path.name) == "po" or detect_format("", path.name) == "xliff":
                paths.append(path)
    return sorted(paths)


def language_of_path(path: Path) -> str:
    """Returns the language of de.po or de/LC_MESSAGES/app.po, for a file whose header names none."""
    name = path.parent.parent.name if path.parent.name == "LC_MESSAGES" else path.name.partition(".")[0]
    return language_of_title(name) or ""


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
        self._verbatim = self._splits_variants = self._splits_words = False
        self._source_columns: list[int] = []  # of the tables that have been read; copies share it
        self._expected = UNKNOWN
        self.tags: Mapping[str, str] = {}  # by language. That of a corpus's targets goes before each of its sources
        self._mixes_languages = self._keeps_entries = False
        self._named: dict[str, Languages] = {}  # by each corpus that has named any languages; copies share it
        for path in self.paths:
            self.pipes.add(path)

    def __str__(self) -> str:
        return ", ".join(" and ".join(map(display_name, paths)) for paths in self.corpora)

    def __iter__(self) -> Iterator[TextChunk]:
        for path in self.paths:  # a mistyped name must not wait for the corpora before it
            self.pipes.require_readable(path)
        chunks: Iterator[TextChunk] = itertools.chain.from_iterable(map(self.chunks_of, self.corpora))
        chunks = map(split_variants, chunks) if self._splits_variants else chunks
        return split_into_words(chunks) if self._splits_words else chunks

    @property
    def source_column(self) -> int | None:
        """The column that the first table had its sources in."""
        return next(iter(self._source_columns), None)

    @property
    def factors(self) -> int:
        """The number of source factors."""
        return max(0, len(self.corpora[0]) - 2)

    @property
    def _languages(self) -> Languages:
        """The direction that each corpus follows if it can: that of the model, or else that of an earlier corpus."""
        return next(filter(any, [self._expected, *self._named.values()]), UNKNOWN)

    def aligned_by(self, paths: Sequence[StrPath]) -> "Self":
        """Returns the same text with the word alignments in these files."""
        other = copy.copy(self)
        for path in paths:
            self.pipes.add(path)
        other.alignment_paths = paths
        return other

    def verbatim_if(self, verbatim: bool) -> "Self":
        """Returns the same text, with or without Unicode normalisation. A pretrained tokenizer has its own."""
        other = copy.copy(self)
        other._verbatim = verbatim
        return other

    def with_variants(self) -> "Self":
        """Returns the same text with a pair for each pronunciation that a target lists."""
        other = copy.copy(self)
        other._splits_variants = not (self.options.legacy or self.alignment_paths)
        return other

    def in_words_if(self, word_by_word: bool) -> "Self":
        """Returns the same text, with or without a pair for each word of a sentence."""
        other = copy.copy(self)
        other._splits_words = word_by_word
        return other

    def expecting(self, languages: Languages) -> "Self":
        """Returns the same text in this direction. Files that have the languages are turned, or else refused."""
        other = copy.copy(self)
        other._expected = languages
        return other

    def tagged(self, tags: Mapping[str, str]) -> "Self":
        """Returns the same text with one of these tags before each source, if its file names the target language."""
        other = copy.copy(self)
        other.tags, other._mixes_languages = tags, bool(tags)
        return other

    def as_entries(self) -> "Self":
        """Returns the same text in any mix of languages, and with the columns of `CorpusReader.keeps_entries`."""
        other = self.verbatim_if(True)
        other._mixes_languages = other._keeps_entries = True
        return other

    def by_direction(self) -> dict[Languages, "Self"]:
        """Returns the text of each pair of languages, if the files name several. Otherwise it returns nothing."""
        is_plain = not (self.factors or self.alignment_paths or self._splits_words or any(map(is_pipe, self.paths)))
        if len(self.corpora) < 2 or not is_plain or self.options.legacy or self.options.input_format == "text":
            return {}
        untagged, groups = self.tagged({}), dict[Languages, list[CorpusPaths]]()
        untagged._mixes_languages = True
        for paths in self.corpora:
            chunk = next(untagged.chunks_of(paths), None)
            if not (chunk and chunk.languages[1]) or _is_tagged(chunk):
                return {}
            known = [code for each in groups for code in each]
            source, target = (
                next((each for each in known if same_language(each, code)), code and language_tag(code))
                for code in chunk.languages
            )
            groups.setdefault((source, target), []).append(paths)
        first, *others = groups
        files = [{os.fspath(path) for paths in each for path in paths} for each in groups.values()]
        # One pair of languages in both directions, from different files, is more likely a slip.
        if not others or (others == [first[::-1]] and files[0] != files[1]):
            return {}
        return {languages: self._only(corpora) for languages, corpora in groups.items()}

    def _only(self, corpora: Sequence[CorpusPaths]) -> "Self":
        other = copy.copy(self)
        other.corpora, other.paths = corpora, [path for corpus in corpora for path in corpus]
        return other

    def with_language_tags(self) -> "Self":
        """Returns the same text, with our own tags if it goes into several languages and no flag names one."""
        targets = {} if self.options.target_lang else dict.fromkeys(target for _, target in self.by_direction())
        return self.tagged({code: tag_of(code) for code in targets}) if len(targets) > 1 else self

    def for_model(self, tokenizers: TokenizerSet) -> "Self":
        """Returns the same text as a model reads it: with its normalisation and tags, and in its direction."""
        tags = {} if tokenizers.prompt.target_lang or self.options.legacy else tokenizers.source.tags
        return self.verbatim_if(tokenizers.verbatim).expecting(languages_of(tokenizers)).tagged(tags)

    def for_fine_tuning(self, parent: TokenizerSet) -> tuple["Self", TokenizerSet]:
        """Returns the text as the child of a model reads it, and the tokenizers with the text's languages."""
        if self.tags and (parent.source.tags or not parent.source.pretrained):
            parent = parent if parent.source.pretrained else parent.with_tags(self.tags)
            parent = parent.with_prompt(PromptOptions(target_lang=""))
        text = self.for_model(parent)
        if self.options.legacy:
            return text, parent
        text = text if self.tags else text.tagged({})  # a single language becomes the child's own
        for paths in self.corpora:  # language codes are part of what a multilingual model reads
            if not any(map(is_pipe, paths)):
                next(text.chunks_of(paths), None)
        child = parent.with_prompt(self.languages_for(parent.prompt))
        return self.for_model(child), child

    def languages_for(self, own: PromptOptions) -> PromptOptions:
        """Returns the languages of the flags, or else of the files read so far, unless a model's `own` say the same.

        A side on which the files have several languages gets an empty one.
        """
        sides: list[str | None] = []
        for side, (given, had) in enumerate(
            zip(self.options.languages, (own.source_lang, own.target_lang), strict=True)
        ):
            codes = [languages[side] for languages in self._named.values() if languages[side]]
            is_news = not all(matches(had or "", code) for code in codes)
            sides.append(given or (common_code(codes[:1] if self.options.legacy else codes) if is_news else None))
        return PromptOptions(source_lang=sides[0], target_lang=sides[1])

    def reader_of(self, *paths: StrPath) -> CorpusReader:
        """Returns the reader for the format of one corpus."""
        files = [
            TextFile(path, self.options.encoding, pipes=self.pipes, warnings=self._warnings, verbatim=self._verbatim)
            for path in paths
        ]
        readers = (reader(files, self.options) for reader in reversed(list(READERS.values())))
        return next(reader for reader in readers if reader.recognizes())

    def chunks_of(self, paths: CorpusPaths) -> Iterator[TextChunk]:
        """Yields the chunks of one of the corpora, which may be a folder of catalogues."""
        if len(paths) == 1 and os.path.isdir(paths[0]):
            wanted = self.options.languages if any(self.options.languages) else self._languages
            for path in choose_catalogues(Path(paths[0]), wanted, self.reader_of):
                yield from self.chunks_of([path])
            return
        reader = self.reader_of(*paths)
        reader.languages, reader.keeps_entries = self._languages, self._keeps_entries
        for index, chunk in enumerate(reader.chunks()):
            if index == 0 and any(reader.languages):
                self._note_languages(reader.languages, chunk)
            if index == 0 and reader.source_column:
                self._source_columns.append(reader.source_column)
            if self.tags and reader.languages[1] and not _is_tagged(chunk):
                tag = self.tags[find_language(reader.languages[1], self.tags, f"The language of {chunk.origin}")]
                chunk.columns[0] = [f"{tag} {line}" if line.strip() else line for line in chunk.columns[0]]
            yield dataclasses.replace(chunk, languages=reader.languages)

    def _note_languages(self, languages: Languages, chunk: TextChunk) -> None:
        if self.options.legacy:
            self._named.setdefault(chunk.origin, languages)
            return
        source, target = (with_script(code, texts) for code, texts in zip(languages, chunk.columns, strict=False))
        if not (self.factors or _is_tagged(chunk) or self._mixes_languages or self.options.input_format == "text"):
            self._require_one_direction(chunk.origin, (source, target))
        self._named.setdefault(chunk.origin, (source, target))

    def _require_one_direction(self, name: str, found: Languages) -> None:
        source, target = (
            given or expected for given, expected in zip(self.options.languages, self._expected, strict=True)
        )
        if are_reversed((source, target), found):
            raise InputError(
                f"{name}: this is {direction(found)}, but the model is for {direction((source, target))}. Swap the "
                "sides. For a model in the other direction, name that with --source-lang and --target-lang."
            )
        for other, earlier in self._named.items():
            if found[1] and earlier[1] and not same_language(found[1], earlier[1]):
                raise InputError(
                    f"{name}: this is {direction(found)}, after {direction(earlier)} in {other}. Give all files in "
                    "one direction, or begin each source with a tag, such as <2de>, that tells the model which "
                    "language to write. --input-format text mixes plain files as they are."
                )

    def columns(self) -> list[list[str]]:
        """Returns all lines at once, column by column."""
        chunks = [chunk.columns for chunk in self] or [[[] for _ in range(2 + self.factors)]]
        return [list(itertools.chain.from_iterable(parts)) for parts in zip(*chunks, strict=True)]


def _is_tagged(chunk: TextChunk) -> bool:
    return all(_TAG.match(line) for line in chunk.columns[0] if line.strip())


def languages_of(tokenizers: TokenizerSet) -> Languages:
    return tokenizers.prompt.source_lang or "", tokenizers.prompt.target_lang or ""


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
