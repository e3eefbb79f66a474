"""A model folder's generation settings apply, and flags override them."""

import dataclasses

import pytest

from sockeye_lite import InputError
from sockeye_lite.formats import load_model
from sockeye_lite.formats.format import export_model
from sockeye_lite.formats.model_folder import ModelFolder
from sockeye_lite.inference import Translator
from tests.toy import call, reversal_pairs, write_lines

LINES = reversal_pairs(30, seed=4)[0]


@pytest.fixture(scope="module")
def translator(reverser):
    return Translator.load(reverser, threads=1)


@pytest.fixture(scope="module")
def ids(reverser):
    return dict(zip("abcd", load_model(reverser).tokenizers.target_vocab.encode("abcd"), strict=True))


def results(translator, lines=LINES, **options):
    return [(best.text, best.score) for best, *_ in translator.translate_nbest(lines, **options)]


def test_stored_settings_apply_until_flags_override_them(reverser, ids, tmp_path):
    generation = {
        "beam_rule": "transformers",
        "early_stopping": "true",
        "no_repeat_ngram_size": 1,
        "bad_words_ids": [f"{ids['c']} {ids['b']}"],
        "min_output_length": 4,
        "max_output_length": 4,
    }
    export_model(dataclasses.replace(load_model(reverser), generation=generation), tmp_path / "model", ModelFolder())

    def words(line, *flags):
        path = write_lines(tmp_path / "input", [line])
        result = call("translate", "-m", tmp_path / "model", "-i", path, "--threads", 1, *flags)
        assert result.returncode == 0 and "warning" not in result.stderr
        return result.stdout.split()

    assert len(set(words("a a d"))) == 4 and "c b" not in " ".join(words("a b c d"))
    assert words("a d a", "--no-repeat-ngram-size", 0, "--min-output-length", 0) == ["a", "d", "a"]
    assert len(words("a b c", "--max-output-length", 2)) == 2 and len(words("a b c", "--min-output-length", 6)) == 6
    assert words("e f g h i j", "--max-output-length-num-stds", 2) == list("jihgfe")


def test_forced_tokens_are_free_and_hidden_but_count_towards_the_length(translator, ids):
    ((best,),) = translator.translate_nbest(["a b c"], forced_tokens=[ids["c"]], attention=True)
    assert (best.text, best.attention.shape) == ("b a", (2, 3))
    assert best.score == pytest.approx(translator.score_tokens(["a b c"], ["c b a"])[0][1:].sum() / 4, abs=1e-5)
    with pytest.raises(InputError, match="forced_tokens has the id 99"):
        translator.translate(["a"], forced_tokens=[99])


@pytest.mark.parametrize("rule", ["sockeye", "transformers"])
def test_the_ways_of_ending_at_the_limit(translator, rule):
    costs = translator.score_tokens(["a b c d e"], ["e d c"])[0]
    for ending, score in (("scored", costs.sum() / 4), ("forced", costs[:3].sum() / 4), ("none", costs[:3].sum() / 3)):
        options = {"beam_rule": rule, "eos_at_limit": ending, "min_output_length": 3, "nbest_size": 5}
        (found,) = translator.translate_nbest(["a b c d e"], max_output_length_factor=0.5, **options)
        assert {each.text: each.score for each in found}["e d c"] == pytest.approx(score, abs=1e-5)


def test_leaving_tokens_out_of_the_softmax_equals_renormalizing(translator, ids):
    options = {"suppress_tokens": [ids["a"]], "renormalize_logits": True}
    texts, scores = zip(*results(translator, **options), strict=True)
    slow_texts, slow_scores = zip(*results(translator, no_repeat_ngram_size=99, **options), strict=True)
    assert texts == slow_texts and scores == pytest.approx(slow_scores, abs=1e-4)
    assert sum(scores) < sum(score for _, score in results(translator, suppress_tokens=[ids["a"]]))


@pytest.mark.parametrize(
    "options",
    [
        {"beam_rule": "transformers", "no_repeat_ngram_size": 1, "eos_at_limit": "none"},
        {"beam_rule": "transformers", "repetition_penalty": 3, "early_stopping": "never"},
        {"beam_size": 1, "repetition_penalty": 3, "renormalize_logits": True},
    ],
)
def test_no_result_depends_on_the_batch(translator, options):
    assert results(translator, **options) == results(translator, batch_size=1, **options) != results(translator)
