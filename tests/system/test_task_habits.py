"""Models that are trained with default text handling: translate gives what they learned, and what validation scored."""

import json
import random
import re
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sockeye_lite.core import safe_yaml
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import Habits
from sockeye_lite.training.extensions import validation
from tests.invented_tasks import CHANGES, invented_pairs
from tests.toy import as_flags, call, metrics_of, write_lines

SMALL = {
    "num_layers": 1,
    "transformer_model_size": 48,
    "transformer_attention_heads": 4,
    "transformer_feed_forward_num_hidden": 64,
    "dropout": 0,
    "batch_size": 400,
    "no_bucketing": True,
    "optimizer": "muon",
    "initial_learning_rate": 0.01,
    "learning_rate_scheduler_type": "linear-decay",
    "threads": 1,
}


def train(folder, pairs, held_out=60, updates=150, **options):
    """Returns the log of a run that validates on the first pairs."""
    files = {
        flag: write_lines(folder / f"{flag}.tsv", map("\t".join, some))
        for flag, some in (("parallel", pairs[held_out:]), ("validation_parallel", pairs[:held_out]))
    }
    flags = as_flags({**SMALL, **files, "max_updates": updates, "output": folder / "model", **options})
    result = call("train", *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def translate(folder, lines, *flags):
    source = write_lines(folder / "input", lines)
    return call("translate", "-m", folder / "model", "-i", source, "--threads", 1, "-q", *flags)


@settings(max_examples=2)
@given(st.lists(st.sampled_from(list(CHANGES)), unique=True, min_size=2, max_size=3))
@example(["spelled numbers", "lower case"])
@example(["features", "dropped words"])
def test_translate_gives_what_validation_scored(tmp_path_factory, changes):
    folder, pairs = tmp_path_factory.mktemp("task"), invented_pairs(changes, 700, 1)
    log = train(folder, pairs, subwords="bpe:150", byte_fallback=True)
    sources, references = zip(*pairs[:60], strict=True)
    outputs = write_lines(folder / "outputs", translate(folder, sources).stdout.splitlines())
    scores = json.loads(
        call("evaluate", "-r", write_lines(folder / "references", references), "-i", outputs, "--json").stdout
    )
    (row,) = metrics_of(folder / "model")
    for name in ("bleu", "chrf", "exact-match"):
        assert scores[name] == pytest.approx(row[f"{name}-val"], abs=0.01)
    assert scores["exact-match"] >= 90
    assert f"On 60 validation pairs, translate gives chrF {scores['chrf']:.1f}, BLEU {scores['bleu']:.1f}." in log
    assert len(re.findall(r"source: .*\n.*output: .*\n.*reference: ", log)) == 3 and "far below" not in log


def test_a_score_far_below_the_token_accuracy_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("sockeye_lite.inference.text.habits.habits_of", lambda *_: Habits(text_unit="sentences"))
    log = train(tmp_path, invented_pairs(["spelled numbers"], 700, 1), decode_and_evaluate=0)
    assert re.search(r"far below what a token accuracy of \S+ implies.* with --text-handling no, translate gives", log)


def test_the_closing_score_is_that_of_the_best_checkpoint(toy, tmp_path, monkeypatch):
    scored, score = [], validation.score_outputs
    monkeypatch.setattr(validation, "score_outputs", lambda *given: scored.append(given[2]) or score(*given))

    def worsen(trainer):
        trainer.report({"perplexity-val": trainer.progress.updates})

    worsen = type("Worsen", (validation.Extension,), {"__call__": staticmethod(worsen)})()
    toy.train(tmp_path / "model", [worsen], max_updates=60, checkpoint_interval=30, decode_and_evaluate=-1)
    first, last, closing = scored[:3]
    assert first == closing != last


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    """A folder with a model that names the letters of a word in lower case."""
    folder, generator = tmp_path_factory.mktemp("lexicon"), random.Random(1)
    words = dict.fromkeys("".join(generator.choices("acefimr", k=generator.randint(3, 5))) for _ in range(1200))
    log = train(folder, [(word, " ".join(word.upper())) for word in words], updates=200, subwords=["char", "none"])
    assert "translate gives word accuracy" in log
    return folder


@pytest.mark.parametrize("has_habits", [True, False])
def test_a_lexicon_reads_word_by_word_in_any_case_and_invents_nothing(lexicon, tmp_path, has_habits):
    shutil.copytree(lexicon / "model", tmp_path / "model")
    if not has_habits:  # as in the folders of earlier versions
        config = safe_yaml.load_mapping(tmp_path / "model" / "config")
        (tmp_path / "model" / "config").write_bytes(safe_yaml.dump({**config, "decoding": {}}))
    lines = ["cream", "Cream", "CREAM", "ice cream", "Ice-cream!", "café", "123", "ice 123 cream"]
    result = translate(tmp_path, lines)
    assert result.stdout.splitlines() == [
        *["C R E A M"] * 3, *["I C E C R E A M"] * 2, "C A F E", "", "I C E C R E A M"
    ]  # fmt: skip
    assert result.stderr.startswith("warning: No answer for '123' (line 7)")
    translator = Translator.load(tmp_path / "model", threads=1)
    assert translator.translates_words and translator.translate_nbest(["ice 123"])[0][0].unreadable == ("123",)


def test_the_script_of_the_translation_decides_on_the_gap_between_sentences(tmp_path):
    signs = iter(map(chr, range(0x4E00, 0x4F00)))
    chinese = {
        word: next(signs) for word in sorted({w for line, _ in invented_pairs([], 300, 1) for w in line[:-1].split()})
    }
    pairs = [(line, "".join(map(chinese.get, line[:-1].split())) * 2 + "。") for line, _ in invented_pairs([], 300, 1)]
    for direction, gaps in ((1, (" ", "")), (-1, ("", " "))):
        (folder := tmp_path / str(direction)).mkdir()
        train(folder, [pair[::direction] for pair in pairs], updates=40, subwords="bpe:120")
        one, other = (pair[::direction][0] for pair in pairs[:2])
        first, second, both = translate(folder, [one, other, one + gaps[0] + other]).stdout.splitlines()
        assert both == first + gaps[1] + second


def test_a_length_limit_that_binds_gives_way(tmp_path):
    long = " ".join(f"w{number}" for number in range(24))
    pairs = [(source, source.split()[0]) for source, _ in invented_pairs([], 800, 1)]
    pairs += [(source.replace(source.split()[1], "listed"), long) for source, _ in pairs[:24]]
    train(tmp_path, pairs, updates=250)
    assert translate(tmp_path, [pairs[-1][0]]).stdout.strip() == long
    assert len(translate(tmp_path, [pairs[-1][0]], "--max-output-length-num-stds", 2).stdout.split()) < 24
