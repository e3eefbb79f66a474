"""Turns parallel text into a `Corpus`, in one pass and in memory that does not follow its size.

Tokens first get provisional ids in the order of their appearance. Once all are counted, the ids are rewritten in place.
"""

import io
import itertools
import logging
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, read_bytes
from sockeye_lite.core.options import option, options_by_name, parse_values
from sockeye_lite.data_io.alignments import AlignmentReader
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.corpus import (
    ARRAY_NAMES,
    BLOCK_PAIRS,
    LENGTHS,
    LINKS,
    SOURCE_IDS,
    SPELLINGS,
    TARGET_IDS,
    Corpus,
    Spellings,
    spellings_line,
)
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.files.sides import direction
from sockeye_lite.data_io.files.text import TextChunk
from sockeye_lite.data_io.parallel_text import ParallelText, corpus_paths, languages_of
from sockeye_lite.data_io.statistics import CorpusStatistics
from sockeye_lite.data_io.unknown_tokens import require_known_script, warn_of_rare_tokens, warn_of_unknown_tokens
from sockeye_lite.data_io.validation_set import require_language_tags
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer
from sockeye_lite.tokenization.tokenizer import Subwords, Tokenizer, WordTokenizer
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet
from sockeye_lite.tokenization.vocab import CountingVocab, Vocab

logger = logging.getLogger(__name__)

OPTIONAL_NAMES = (SPELLINGS, LINKS)  # most corpora leave these empty
FILE_NAMES = (*ARRAY_NAMES, *OPTIONAL_NAMES)  # what `encode_text` writes


@dataclass(frozen=True)
class CorpusOptions(PromptOptions, ParallelOptions):
    """Data"""

    source: tuple[str, ...] = option(
        (),
        "The text to translate from, one sentence or word on each line. Several files add up.",
        aliases=("-s",),
        path=True,
    )
    target: tuple[str, ...] = option((), "Its translations, line by line.", aliases=("-t",), path=True)
    parallel: tuple[str, ...] = option(
        (), "Or files with both sides: a table, a lexicon, a translation memory or PO files.", path=True
    )
    source_factors: tuple[str, ...] = option(
        (), "Files with one feature per source word, corpus after corpus.", aliases=("-sf",), path=True
    )
    guided_alignment: tuple[str, ...] = option(
        (), "Word alignments in Pharaoh format, a line for each pair, which the attention learns.", path=True
    )
    subwords: tuple[Subwords, ...] = option(
        ("none",),
        "Learn subwords: bpe:N, unigram:N, char, decomposed, letters or none. One for both sides, or one per side.",
        fixed=True,
        adds_up=False,
    )
    byte_fallback: bool = option(
        False, "Learn subwords that spell unseen characters as bytes, and keep tags such as <2de> whole.", fixed=True
    )
    no_unicode_normalization: bool = option(
        False, "Keep characters as they are written, without composing them (NFC). A model remembers it.", fixed=True
    )
    word_by_word: bool = option(
        False, "Train on the single words of sentences whose words are rewritten one by one.", fixed=True
    )
    max_seq_len: tuple[int, int] = option(99, "Longer pairs are dropped from training.", minimum=1, fixed=True)
    has_chosen_max_seq_len: bool = option(False, "The user gave the limit, so it may drop many pairs.", flag=False)
    num_words: tuple[int, int] = option(0, "Keep only the most frequent words; 0 keeps all.", minimum=0, fixed=True)
    word_min_count: tuple[int, int] = option(1, "Keep only words that occur this often.", minimum=1, fixed=True)
    shared_vocab: bool = option(False, "One vocabulary for both sides. Tied embeddings imply it.", fixed=True)
    source_vocab: str | None = option(None, "An existing source vocabulary (JSON).", path=True)
    target_vocab: str | None = option(None, "An existing target vocabulary (JSON).", path=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.subwords) not in (1, 2):
            raise InputError("--subwords takes one value for both sides, or one for each.")
        if self.source_factors and self.subwords[0] != "none":
            raise InputError("--source-factors describe words, so the source cannot be split by --subwords.")
        if self.word_by_word and (self.source_factors or self.guided_alignment):
            raise InputError("--word-by-word cannot split the lines of --source-factors or --guided-alignment.")
        if self.shared_vocab and (len(set(self.num_words)) > 1 or len(set(self.word_min_count)) > 1):
            raise InputError("A shared vocabulary needs the same --num-words and --word-min-count on both sides.")

    def text(self, pipes: Pipes | None = None) -> ParallelText:
        corpora = corpus_paths(self.source, self.target, self.source_factors, self.parallel)
        text = ParallelText(corpora, self, pipes).aligned_by(self.guided_alignment)
        text = text.verbatim_if(self.no_unicode_normalization).with_variants().in_words_if(self.word_by_word)
        return text.with_language_tags()

    @property
    def learns_subwords(self) -> bool:
        """True if new tokenizers take a pass of their own over the text."""
        return set(self.subwords) != {"none"}


@dataclass(frozen=True)
class Encoded:
    """What describes a corpus, apart from its arrays of ids."""

    tokenizers: TokenizerSet
    index: np.ndarray
    length_ratio: tuple[float, float]


def read_corpus(
    source: StrPath | Sequence[StrPath],
    target: StrPath | Sequence[StrPath],
    *,
    like: Corpus | None = None,
    **options: Any,
) -> Corpus:
    """Reads two parallel files, or two lists of them. `options` are data flags, such as `subwords="bpe:4000"`.

    With `like`, the vocabularies and subword models are that corpus's.
    """
    values = parse_values({**options, "source": source, "target": target}, options_by_name([CorpusOptions]))
    parsed = CorpusOptions(**values, has_chosen_max_seq_len="max_seq_len" in values)
    return corpus_in_memory(parsed.text(), parsed, like.tokenizers if like else None)


def corpus_in_memory(
    text: ParallelText,
    options: CorpusOptions,
    tokenizers: TokenizerSet | None = None,
    *,
    extend: bool = False,
    again: bool = False,
) -> Corpus:
    """Reads and encodes a text. The arguments are those of `encode_text`."""
    files = {name: io.BytesIO() for name in FILE_NAMES}
    encoded = encode_text(text, options, files, tokenizers, extend=extend, again=again, in_memory=True)
    buffers = {name: file.getvalue() for name, file in files.items()}
    corpus = Corpus(str(text), encoded.tokenizers, buffers, encoded.index, options.max_seq_len, encoded.length_ratio)
    return replace(corpus, spellings=Spellings(buffers[SPELLINGS]))


def encode_text(
    text: ParallelText,
    options: CorpusOptions,
    files: Mapping[str, BinaryIO],
    tokenizers: TokenizerSet | None = None,
    *,
    extend: bool = False,
    again: bool = False,
    in_memory: bool = False,
) -> Encoded:
    """Fills `files` with the arrays of a corpus. Given `tokenizers` stay as they are, or gain tokens if `extend`.

    Learning subwords takes a second pass over the text, which is read only once if it may be kept `in_memory`.
    A text that the model meets `again`, on resuming or in replay, is not judged anew.
    """
    if tokenizers and len(tokenizers.factors) != text.factors:
        raise InputError(f"The model takes {len(tokenizers.factors)} --source-factors, but {text.factors} are given.")
    if tokenizers:
        tokenizers = _adopt(tokenizers, options, extend=extend)
    text = text.tagged(tokenizers.source.tags) if tokenizers and text.tags else text
    text = text.verbatim_if(tokenizers.verbatim if tokenizers else options.no_unicode_normalization)
    chunks = list(text) if in_memory and options.learns_subwords and not tokenizers else text
    initial = tokenizers or _learn_tokenizers(text, chunks, options)
    counters = [CountingVocab() for _ in initial.columns]
    counting, statistics = initial.with_vocabs(counters), CorpusStatistics()
    fixed = initial.columns[:2] if tokenizers and not (extend or again) else ()
    characters = {side: Counter[str]() for side, each in enumerate(fixed) if _may_lack_characters(each)}
    alignments = AlignmentReader(text, counting) if text.alignment_paths else None
    is_new = not (again or options.legacy)
    for chunk in chunks:
        if is_new:
            require_language_tags(chunk, initial)
        pairs, keep = _write_provisional_ids(chunk, counting, counters, options.max_seq_len, statistics, files)
        if alignments:
            files[LINKS].write(alignments.links(chunk, pairs, keep).tobytes())
        for column, seen in characters.items():
            seen.update("".join(chunk.columns[column]))
    if alignments:
        alignments.finish()
    for column, seen in characters.items():
        require_known_script(f"The {('source', 'target')[column]} of {text}", seen, fixed[column])
    if not statistics.kept:
        raise _nothing_left(text, statistics)
    if is_new and not options.has_chosen_max_seq_len:
        statistics.require_most_fit(options.max_seq_len)
    if is_new and options.input_format != "text":
        statistics.require_aligned()
    if not again and not (tokenizers and options.legacy):
        initial = _with_languages(text, initial)
    statistics.log("Training data")

    counts = [counter.counts() for counter in counters]
    vocabs = _choose_vocabs(counts, options, initial, grow=extend or not tokenizers, extend=extend)
    source, target, *factors = tables = list(map(CountingVocab.final_ids, counters, vocabs))
    _log_vocabs(vocabs, counts, tables)
    advice = " With --params or --like, --extend-vocab adds the missing tokens." if tokenizers and not extend else ""
    for side, vocab, counter in zip(("source", "target"), vocabs, counts, strict=False):
        warn_of_unknown_tokens(f"The {side} of the training data", counter, vocab, advice)
        if not (tokenizers or options.source_vocab or options.target_vocab):
            warn_of_rare_tokens(f"The {side} of the training data", counter)
    unknown = [_unknown_tokens(*side) for side in zip(counts, (source, target), vocabs, strict=False)]
    index = _rewrite(files, [source, *factors], [target], unknown)
    return Encoded(initial.with_vocabs(vocabs), index, statistics.length_ratio)


def has_language_codes(tokenizers: TokenizerSet) -> bool:
    """Says whether a model reads its languages as tokens."""
    return bool(tokenizers.source.tags) or any(frame.language is not None for frame in tokenizers.frames())


def _with_languages(text: ParallelText, tokenizers: TokenizerSet) -> TokenizerSet:
    """Returns tokenizers that remember the languages of a text that has been read."""
    found = tokenizers.with_prompt(text.languages_for(tokenizers.prompt))
    # The languages of a pipe show too late to be encoded.
    if tokenizers.source.pretrained and has_language_codes(tokenizers) and found.prompt != tokenizers.prompt:
        if all(old == new for old, new in zip(languages_of(tokenizers), languages_of(found), strict=True) if old):
            return tokenizers
        raise InputError(
            f"{text}: this is {direction(languages_of(found))}, but the model is set to "
            f"{direction(languages_of(tokenizers))}. Name the languages with --source-lang and --target-lang."
        )
    if any(languages_of(found)):
        logger.info("The model translates %s.", direction(languages_of(found)))
    return found


def _unknown_tokens(counts: Counter[str], table: np.ndarray, vocab: Vocab) -> np.ndarray:
    """Returns for each provisional id its token if `vocab` lacks it, or else None."""
    return np.where(table == vocab.special.unk, np.array(list(counts), object), np.array(None))


def _may_lack_characters(tokenizer: Tokenizer) -> bool:
    """A vocabulary of words lacks words, whatever their characters, and gets a warning about those."""
    return isinstance(tokenizer, SentencePieceTokenizer) or (tokenizer.pretrained and not tokenizer.knows_all_text)


def _adopt(tokenizers: TokenizerSet, options: CorpusOptions, *, extend: bool) -> TokenizerSet:
    """Returns another model's tokenizers for this corpus, or refuses options that they cannot serve."""
    normalizes = tokenizers.normalizes and not options.no_unicode_normalization
    tokenizers = replace(tokenizers, normalizes=normalizes).with_prompt(options).with_new_languages()
    if (options.source_vocab or options.target_vocab) and not extend:  # subwords must fit those from the start
        nothing = [Counter[str]() for _ in tokenizers.columns]
        tokenizers = tokenizers.with_vocabs(_choose_vocabs(nothing, options, tokenizers, grow=False, extend=False))
    tokenizers.frames()  # a missing language must not wait for the whole corpus
    for wanted, side in zip(options.max_seq_len, tokenizers.columns, strict=False):
        if side.max_tokens and wanted > side.max_tokens:
            raise InputError(
                f"--max-seq-len {wanted} exceeds the {side.max_tokens} tokens that the model has positions for."
            )
    if extend and tokenizers.source.knows_all_text:
        logger.info("--extend-vocab adds nothing: the model reads bytes, so no text is unknown to it.")
    return tokenizers.extensible() if extend else tokenizers


def _learn_tokenizers(text: ParallelText, chunks: Iterable[TextChunk], options: CorpusOptions) -> TokenizerSet:
    """Returns tokenizers as --subwords asks for them, whose vocabularies are still to be filled."""

    factors, verbatim = tuple(WordTokenizer() for _ in range(text.factors)), options.no_unicode_normalization
    words = TokenizerSet(WordTokenizer(), WordTokenizer(), factors, normalizes=not verbatim)
    words = words.with_prompt(options).with_tags(text.tags)
    if options.byte_fallback and not any(each.tokenizer is SentencePieceTokenizer for each in options.subwords):
        logger.warning("--byte-fallback has no effect without --subwords bpe:N, unigram:N or char.")

    def learn(subwords: Subwords, lines: Iterable[str]) -> Tokenizer:
        if subwords.tokenizer is not SentencePieceTokenizer:
            return subwords.learn(lines)
        return SentencePieceTokenizer.learn(subwords, lines, byte_fallback=options.byte_fallback, verbatim=verbatim)

    def lines(*sides: int) -> Iterator[str]:
        columns = ((words.prefixed(chunk.columns[0]), chunk.columns[1]) for chunk in chunks)
        pairs = (pair for both in columns for pair in zip(*both, strict=True) if all(map(str.strip, pair)))
        first = next(pairs, None)
        if first is None:
            raise _nothing_left(text, CorpusStatistics())
        yield from (pair[side] for pair in itertools.chain([first], pairs) for side in sides)

    if len(options.subwords) == 2:
        source, target = learn(options.subwords[0], lines(0)), learn(options.subwords[1], lines(1))
    else:
        source = target = learn(options.subwords[0], lines(0, 1))
    return replace(words, source=source, target=target).with_tags(text.tags)


def _nothing_left(text: ParallelText, statistics: CorpusStatistics) -> InputError:
    too_long = statistics.too_long.count
    reason = f"{too_long} are longer than --max-seq-len" if too_long else "it is empty, or each pair has a blank side"
    return InputError(f"No pair of {text} is left to train on: {reason}.")


def _write_provisional_ids(
    chunk: TextChunk,
    tokenizers: TokenizerSet,
    counters: Sequence[CountingVocab],
    max_lengths: tuple[int, int],
    statistics: CorpusStatistics,
    files: Mapping[str, BinaryIO],
) -> tuple[Pairs, np.ndarray]:
    """Encodes a chunk, drops its blank and over-long pairs, and counts and writes the tokens of the others.

    Returns all its pairs, and a mask of those that are kept.
    """
    sources, targets, *factors = chunk.columns
    with chunk.naming_origin():
        source = tokenizers.encode_source(sources, *factors, line_numbers=chunk.line_numbers)
    target = tokenizers.encode_target(targets)
    keep = statistics.select(source.lengths, target.lengths, max_lengths, chunk)
    source_ids, target_ids = (side.ids.compress(keep.repeat(side.lengths), axis=0) for side in (source, target))
    for counter, ids in zip(counters, [source_ids[:, 0], target_ids[:, 0], *source_ids.T[1:]], strict=True):
        counter.count(ids)
    files[SOURCE_IDS].write(source_ids.tobytes())
    files[TARGET_IDS].write(target_ids.tobytes())
    files[LENGTHS].write(np.stack([source.lengths, target.lengths], axis=1)[keep].tobytes())
    return Pairs(source, target), keep


def _choose_vocabs(
    counts: list[Counter[str]], options: CorpusOptions, initial: TokenizerSet, *, grow: bool, extend: bool
) -> list[Vocab]:
    """Returns the vocabularies of source, target and factors.

    The counted tokens are added to the tokenizers' own vocabularies if `grow`, and to those from files if `extend`.
    """
    paths = ((options.source_vocab, initial.source), (options.target_vocab, initial.target))
    given = [Vocab.from_json(read_bytes(path), path, side.special) if path else None for path, side in paths]
    own_counts = counts
    if options.shared_vocab:
        given = [given[0] or given[1], given[1] or given[0]]
        counts = [counts[0] + counts[1]] * 2 + counts[2:]
    vocabs = []
    for number, tokenizer in enumerate(initial.columns):
        from_file = given[number] if number < 2 else None
        limits = (options.num_words[number], options.word_min_count[number]) if number < 2 else (0, 1)
        vocab = from_file or tokenizer.vocab
        if extend if from_file else grow:
            vocab = vocab.extended(counts[number], *limits)
            for side in (0, 1) if options.shared_vocab and number < 2 else (number,):
                if isinstance(subwords := initial.columns[side], SentencePieceTokenizer):
                    vocab = subwords.completed(vocab, +own_counts[side], limited=limits != (0, 1))
        vocabs.append(vocab)
    if options.shared_vocab and vocabs[0] != vocabs[1]:
        raise InputError("A shared vocabulary is asked for, but the given source and target vocabularies differ.")
    return vocabs


def _log_vocabs(vocabs: list[Vocab], counts: list[Counter[str]], tables: list[np.ndarray]) -> None:
    names = ["source", "target", *(f"source factor {number}" for number in range(1, len(vocabs) - 1))]
    for name, vocab, counter, table in zip(names, vocabs, counts, tables, strict=True):
        unknown = 100 * np.average(table == vocab.special.unk, weights=list(counter.values()))
        logger.info("Vocabulary of the %s: %d entries; %.2f%% of the tokens are unknown.", name, len(vocab), unknown)


def _rewrite(
    files: Mapping[str, BinaryIO],
    source_tables: list[np.ndarray],
    target_tables: list[np.ndarray],
    unknown: list[np.ndarray],
) -> np.ndarray:
    """Puts the final ids in place, block by block, and returns the corpus's index. The `unknown` tokens are kept."""
    is_unknown = [np.not_equal(each, np.array(None)) for each in unknown]

    def rewrite_next(file: BinaryIO, tokens: int, tables: list[np.ndarray], side: int) -> tuple[bytes, list[str]]:
        provisional = np.frombuffer(file.read(4 * tokens * len(tables)), "<i4").reshape(tokens, len(tables))
        final = np.stack([table[provisional[:, column]] for column, table in enumerate(tables)], axis=1).tobytes()
        file.seek(-len(final), io.SEEK_CUR)
        file.write(final)
        words = provisional[:, 0]
        return final, unknown[side][words[is_unknown[side][words]]].tolist()

    for file in files.values():
        file.seek(0)
    index = [[0, 0, 0, 0]]
    while lengths := files[LENGTHS].read(8 * BLOCK_PAIRS):
        source_tokens, target_tokens = np.frombuffer(lengths, "<i4").reshape(-1, 2).sum(axis=0).tolist()
        source, source_unknown = rewrite_next(files[SOURCE_IDS], source_tokens, source_tables, 0)
        target, target_unknown = rewrite_next(files[TARGET_IDS], target_tokens, target_tables, 1)
        files[SPELLINGS].write(spellings_line(len(index) - 1, source_unknown, target_unknown))
        index[-1][3] = zlib.crc32(source + target + lengths + files[LINKS].read(8 * target_tokens))
        index.append([*(files[name].tell() for name in ARRAY_NAMES), 0])
    return np.array(index, "<i8")
