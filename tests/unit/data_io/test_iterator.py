import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.data_io import BatchOptions, ParallelSampleIter, iterator, read_corpus
from sockeye_lite.data_io.batching import split_evenly
from tests.toy import write_lines

length_pairs = st.lists(st.tuples(*[st.sampled_from([1, 2, 3, 11, 40])] * 2), min_size=1, max_size=40)
batchings = st.builds(
    BatchOptions, st.integers(1, 90), st.sampled_from(["word", "sentence"]), st.integers(1, 20), st.booleans()
)


def numbered_corpus(folder, lengths, first=0, like=None):
    """Each source begins with its own number."""
    sources = [" ".join([str(number)] + ["s"] * (size - 1)) for number, (size, _) in enumerate(lengths, first)]
    targets = [" ".join(["t"] * size) for _, size in lengths]
    return read_corpus(write_lines(folder / "src", sources), write_lines(folder / "trg", targets), like=like)


def numbers_in(corpus, batches):
    vocab = corpus.tokenizers.source_vocab
    return [[int(word) for word in vocab.decode(batch.source.ids[batch.source.starts, 0])] for batch in batches]


def resumed(original, corpus, options):
    state = json.loads(json.dumps(original.state_dict(), default=np.ndarray.tolist))
    copy = ParallelSampleIter(corpus, options)
    copy.load_state_dict({**state, "spent": np.array(state["spent"], np.uint8)})
    return copy


@given(length_pairs, batchings)
def test_each_pair_comes_once_per_epoch_in_batches_within_the_size(tmp_path, lengths, options):
    corpus = numbered_corpus(tmp_path, lengths)
    batches = ParallelSampleIter(corpus, options)
    for epoch in (1, 2):
        given_out = list(batches)
        assert sorted(np.concatenate(numbers_in(corpus, given_out))) == list(range(len(lengths)))
        assert batches.epochs == epoch
        for batch, numbers in zip(given_out, numbers_in(corpus, given_out), strict=True):
            assert batch.target.lengths.tolist() == [lengths[number][1] for number in numbers]
            assert (
                len(batch) == 1
                or (batch.target_tokens if options.batch_type == "word" else len(batch)) <= options.batch_size
            )


@given(length_pairs, batchings, st.integers(0, 60))
def test_resuming_at_any_cursor_gives_the_same_batches(tmp_path, lengths, options, cursor):
    corpus = numbered_corpus(tmp_path, lengths)
    original = ParallelSampleIter(corpus, options)
    for _ in range(cursor):
        original.next_batch()
    copy = resumed(original, corpus, options)
    assert copy.epochs == original.epochs
    assert numbers_in(corpus, [*copy, *copy]) == numbers_in(corpus, [*original, *original])


@given(length_pairs, st.lists(batchings, min_size=2, max_size=4))
def test_changing_the_batches_within_an_epoch_repeats_and_skips_nothing(tmp_path, lengths, changes):
    corpus = numbered_corpus(tmp_path, lengths)
    batches, seen = ParallelSampleIter(corpus, changes[0]), []
    for options in changes[1:]:
        if batches.epochs < 1:
            seen.append(batches.next_batch())
            batches = resumed(batches, corpus, options)
    seen += batches if batches.epochs < 1 else []
    assert sorted(np.concatenate(numbers_in(corpus, seen))) == list(range(len(lengths)))


def test_a_corpus_of_several_windows_behaves_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(iterator, "WINDOW_BLOCKS", 2)
    corpus, held_out = numbered_corpus(tmp_path, [(2, 3)] * 1300).hold_out(100)
    options = BatchOptions(300)
    batches = ParallelSampleIter(corpus, options)
    first = numbers_in(corpus, [held_out, *batches])
    assert sorted(np.concatenate(first)) == list(range(1300))
    early = numbers_in(corpus, [batches.next_batch() for _ in range(9)])
    assert early != first[1:10]
    assert numbers_in(corpus, resumed(batches, corpus, options)) == numbers_in(corpus, batches)


def test_weights_set_how_often_each_corpus_is_seen(tmp_path):
    both = numbered_corpus(tmp_path, [(2, 2)] * 500)
    corpora = [numbered_corpus(tmp_path, [(2, 2)] * size, first, like=both) for first, size in ((0, 100), (100, 400))]
    counts = Counter(np.concatenate(numbers_in(both, ParallelSampleIter(corpora, weights=[2.5, 0.25]))))
    assert Counter(count for number, count in counts.items() if number < 100) == {2: 50, 3: 50}
    assert Counter(count for number, count in counts.items() if number >= 100) == {1: 100}


def test_buckets_keep_lengths_apart(tmp_path):
    corpus = numbered_corpus(tmp_path, [(3, 3), (40, 40)] * 20)
    assert {len(set(batch.target.lengths)) for batch in ParallelSampleIter(corpus)} == {1}
    assert {
        len(set(batch.target.lengths)) for batch in ParallelSampleIter(corpus, BatchOptions(no_bucketing=True))
    } == {2}


@pytest.mark.parametrize(("pairs", "parts"), [(1, 3), (7, 2), (40, 3)])
def test_shares_cover_a_batch_evenly(tmp_path, pairs, parts):
    shares = split_evenly(numbered_corpus(tmp_path, [(3, 3)] * pairs).block(0), np.arange(pairs), parts)
    assert np.concatenate(shares).tolist() == list(range(pairs))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
