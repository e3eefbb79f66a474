"""The search, against a plain statement of the rules of transformers' `generate()`, on a seeded toy model."""

import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from sockeye_lite.formats.huggingface.generation import from_generation_config
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import builtin_processors
from sockeye_lite.inference.search import search
from sockeye_lite.tokenization.vocab import SpecialIds

VOCAB_SIZE, EOS, SENTENCES = 24, 3, 3


def logits_after(sentence, ids):
    """A few tokens are favoured, so that outputs repeat themselves and end."""
    logits = 2 * np.random.default_rng([sentence, len(ids), *ids]).normal(size=VOCAB_SIZE)
    logits[[0, EOS, 4, 5, 6]] += 2.5
    return logits


def log_softmax(scores):
    return scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)


class ToyDecoder:
    vocab_size, alignment = VOCAB_SIZE, None

    def __init__(self, sentences, special):
        self.sentences, self.special, self.ks, self._previous = sentences, special, [], None

    def logits(self, active):
        if active.length:  # a real decoder finds its state by the parents
            np.testing.assert_array_equal(self._previous[active.parents], active.ids[:, :-1])
        self._previous = active.ids
        rows = zip(active.row_sentences, active.ids.tolist(), strict=True)
        return np.array([logits_after(self.sentences[sentence], ids) for sentence, ids in rows])

    def log_probabilities(self, active):
        return log_softmax(self.logits(active))

    def top_k(self, active, k):
        self.ks.append(k)
        scores = self.log_probabilities(active)
        ids = np.argsort(-scores, axis=1)[:, :k]
        return np.take_along_axis(scores, ids, axis=1), ids, scores[:, EOS]


def run_search(options, start=2, sentences=range(SENTENCES)):
    decoder = ToyDecoder(sentences, SpecialIds(bos=start))
    processors = builtin_processors(options, SimpleNamespace(special=decoder.special, vocab=range(VOCAB_SIZE)))
    return search(decoder, processors, np.full(len(sentences), options.max_output_length), options, sentences), decoder


def next_scores(sentence, ids, config):
    scores = logits_after(sentence, ids)
    scores = log_softmax(scores) if config["num_beams"] > 1 else scores
    for token in set(ids):
        scores[token] *= config.get("repetition_penalty", 1) ** (1 if scores[token] < 0 else -1)
    size, forced_first = config.get("no_repeat_ngram_size", 0), config.get("forced_bos_token_id")
    ngrams = [ids[start : start + size] for start in range(len(ids) - size + 1)] if size else []
    for *context, last in ngrams + [word for word in config.get("bad_words_ids", []) if word != [EOS]]:
        if not context or ids[-len(context) :] == context:
            scores[last] = -math.inf
    scores[config.get("suppress_tokens", [])] = -math.inf
    if len(ids) == 1 + (forced_first is not None):
        scores[config.get("begin_suppress_tokens", [])] = -math.inf
    if len(ids) < config.get("min_length", 0):
        scores[EOS] = -math.inf
    forced = {1: forced_first, config["max_length"] - 1: config.get("forced_eos_token_id")}.get(len(ids))
    if forced is not None:
        scores = np.where(np.arange(VOCAB_SIZE) == forced, 0, -math.inf)
    return log_softmax(scores) if config.get("renormalize_logits") else scores


def generate(sentence, start, config):
    """Returns the score and the ids of each finished hypothesis, the best first."""
    beams, penalty, stopping = config["num_beams"], config.get("length_penalty", 1), config.get("early_stopping")
    running, finished, longest = [(0, [start])], [], config["max_length"] - 1
    for length in range(1, longest + 1):
        candidates = [
            (total + score, [*ids, token])
            for total, ids in running
            for token, score in enumerate(next_scores(sentence, ids, config))
            if score > -math.inf
        ]
        running = []
        for rank, (total, ids) in enumerate(sorted(candidates, reverse=True)[: 2 * beams]):
            if ids[-1] != EOS and length < longest:
                running.append((total, ids))
            elif rank < beams:
                finished.append((total / length**penalty, [token for token in ids[1:] if token != EOS]))
        running, finished = running[:beams], sorted(finished, reverse=True)[:beams]
        if len(finished) == beams and running:
            at_best = running[0][0] / (longest if stopping == "never" and penalty > 0 else length) ** penalty
            if beams == 1 or stopping is True or at_best <= finished[-1][0]:
                break
    return finished


def random_config(generator):
    choices = {
        "length_penalty": [-1.0, 0.0, 0.6, 2.0],
        "early_stopping": [True, "never"],
        "min_length": [2, 5, 20],
        "no_repeat_ngram_size": [1, 2, 3],
        "repetition_penalty": [0.7, 1.5],
        "renormalize_logits": [True],
        "forced_bos_token_id": [0, 7],
        "forced_eos_token_id": [EOS],
        "bad_words_ids": [[[0]], [[EOS], [4, 5], [5, 5, 6], [2, 6]]],
        "suppress_tokens": [[5, 9]],
        "begin_suppress_tokens": [[4, EOS]],
    }
    config = {key: generator.choice(values) for key, values in choices.items() if generator.random() < 0.4}
    return config | {"num_beams": generator.randint(1, 4), "max_length": generator.randint(3, 12), "eos_token_id": EOS}


@pytest.mark.parametrize("start", [0, 2, EOS], ids=["starts with pad", "starts with bos", "starts with eos"])
def test_a_generation_config_gives_the_output_of_generate(start):
    generator = random.Random(start)
    for _ in range(100):
        config = random_config(generator)
        options = SearchOptions(**from_generation_config(config, "config"), nbest_size=config["num_beams"])
        for sentence, found in enumerate(run_search(options, start)[0]):
            scores, ids = zip(*generate(sentence, start, config), strict=True)
            assert [each.ids for each in found] == list(ids), config
            if config["num_beams"] > 1:
                assert [-each.nll / options.penalty(each.length) for each in found] == pytest.approx(scores), config


def test_bans_keep_the_top_k_operator_and_need_few_graphs():
    options = SearchOptions(
        beam_size=2, min_output_length=12, max_output_length=12, no_repeat_ngram_size=1, suppress_tokens=(5,)
    )
    _, decoder = run_search(options)
    assert len(decoder.ks) == 13 and set(decoder.ks) == {2 + 8, 2 + 16}


def test_sampling_among_ranked_candidates_draws_what_the_whole_vocabulary_gives(monkeypatch):
    options = SearchOptions(beam_size=3, nbest_size=3, sample=4, max_output_length=9, no_repeat_ngram_size=2)
    ranked, decoder = run_search(options)
    monkeypatch.setattr("sockeye_lite.inference.search._MAX_RANKED_SAMPLE", 0)
    whole, other = run_search(options)
    assert ranked == whole and decoder.ks and not other.ks


def test_the_ban_of_special_tokens_changes_no_other_score():
    options = SearchOptions(beam_size=1, max_output_length=6, renormalize_logits=True, suppress_tokens=(5,))
    for sentence, (found,) in enumerate(run_search(options)[0]):
        ids, config = [2, *found.ids, EOS], {"num_beams": 1, "max_length": 99, "suppress_tokens": [5]}
        steps = [log_softmax(next_scores(sentence, ids[:end], config))[ids[end]] for end in range(1, len(ids))]
        at_limit = len(found.ids) == 6  # there </s> has the model's own score
        steps[-1] = log_softmax(logits_after(sentence, ids[:-1]))[EOS] if at_limit else steps[-1]
        assert not {0, 2, 5} & set(found.ids) and found.nll == pytest.approx(-sum(steps))
