"""Replay: a sample of general data is mixed into a fine-tuning corpus, so that the model keeps its old domain."""

import dataclasses
from collections.abc import Iterator

from sockeye_lite.core.sampling import fixed_sample
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import CorpusOptions, corpus_in_memory
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks

# So few pairs fit one shuffling window together with the new ones, and take little time and memory to encode.
MAX_PAIRS = 100_000
_EPOCHS = 32  # the sample lasts this long without a repeat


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
