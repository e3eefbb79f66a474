"""--softmax-samples, on a vocabulary that is much larger than a batch's share of it."""

import math
import random

import numpy as np
import pytest

from sockeye_lite import constants as C
from sockeye_lite.data_io import read_corpus
from sockeye_lite.model.heads import SampledVocab, sampling_weights
from sockeye_lite.tokenization.sentences import Sentences
from tests.toy import assert_close, metrics_of, outcome, weights_of, write_lines

WORDS = [f"w{number}" for number in range(400)]
SIZE = len(WORDS) + 4
SGD = {"optimizer": "sgd", "initial_learning_rate": 0.1, "dropout": 0, "dtype": "float32"}


@pytest.fixture(scope="module")
def copying(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("copying"), random.Random(1)
    train, val = (
        write_lines(folder / name, [" ".join(generator.choices(WORDS, k=3)) for _ in range(count)])
        for name, count in (("train", 3000), ("val", 50))
    )
    files = {"source": train, "target": train, "validation_source": val, "validation_target": val}
    return {**files, "weight_tying": True, "weight_tying_type": "src_trg_softmax", "softmax_samples": 20}


@pytest.mark.parametrize("weights", [None, np.linspace(1, 30, SIZE)])
def test_a_sample_holds_the_labels_and_estimates_the_softmax_without_bias(copying, weights):
    batch = read_corpus(copying["source"], copying["target"]).block(0).take(np.arange(20))
    labels, exponentials = np.append(batch.target.ids, C.EOS_ID), np.random.default_rng(0).exponential(size=SIZE)
    estimates = []
    for seed in range(300):
        sampled = SampledVocab.draw(batch, SIZE, C.EOS_ID, 20, seed, weights)
        np.testing.assert_array_equal(sampled.ids[sampled.index_of(labels)], labels)
        assert len(set(labels)) + 20 <= len(sampled.ids) < SIZE / 2
        estimates.append(exponentials[sampled.ids] @ np.exp(sampled.log_weights))
    assert np.mean(estimates) == pytest.approx(exponentials.sum(), rel=0.02)


def test_drawing_by_frequency_estimates_a_skewed_softmax_more_closely(copying):
    batch = read_corpus(copying["source"], copying["target"]).block(0).take(np.arange(2))
    counts = 2000 // np.arange(1, SIZE + 1)  # Zipf's law
    weights = sampling_weights(Sentences.from_lists([np.arange(SIZE).repeat(counts)]), SIZE)

    def deviation(weights):
        samples = (SampledVocab.draw(batch, SIZE, C.EOS_ID, 20, seed, weights) for seed in range(100))
        return np.std([counts[each.ids] @ np.exp(each.log_weights) for each in samples])

    assert deviation(weights) < deviation(None) / 5


def test_the_training_perplexity_estimates_the_full_one(toy, copying, tmp_path):
    def first_step(name, samples):
        return toy.train(tmp_path / name, **{**copying, "softmax_samples": samples}, max_updates=1, weight_init="small")

    full, sampled = first_step("full", None).step, first_step("sampled", 20).step
    assert full.perplexity != sampled.perplexity
    assert math.log(sampled.perplexity) == pytest.approx(math.log(full.perplexity), abs=0.2)


def test_enough_samples_are_the_full_softmax(toy, copying, tmp_path):
    for samples in (None, 400):
        toy.train(tmp_path / str(samples), **{**copying, "softmax_samples": samples})
    assert outcome(tmp_path / "400") == outcome(tmp_path / "None")


@pytest.mark.parametrize("devices", [{"threads": 3}, {"kernels": "reference"}])
def test_contexts_and_kernels_make_the_same_updates(toy, copying, tmp_path, devices):
    toy.train(tmp_path / "plain", **copying, **SGD)
    toy.train(tmp_path / "other", **copying, **SGD, **devices)
    assert_close(weights_of(tmp_path / "plain"), weights_of(tmp_path / "other"), 1e-4)


@pytest.mark.parametrize("sampling", ["uniform", "frequency"])
def test_a_resumed_run_draws_the_same_words(toy, copying, tmp_path, sampling):
    toy.train(tmp_path / "unbroken", **copying, softmax_sampling=sampling)
    for limit in (4, 12):
        toy.train(tmp_path / "broken", **copying, softmax_sampling=sampling, max_updates=limit)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_it_learns_to_rank_the_whole_vocabulary(toy, copying, tmp_path):
    toy.train(
        tmp_path, **copying, **{**toy.LEARNS, "max_updates": 250}, transformer_positional_embedding_type="learned"
    )
    assert float(metrics_of(tmp_path)[-1]["accuracy-val"]) > 0.9
