"""The end of a run: what it chooses on the validation pairs, the confidence, and the pairs that were held out."""

import json
import random
import shutil

import numpy as np
import pytest

import sockeye_lite
from sockeye_lite.core import safe_yaml
from sockeye_lite.inference import Translation
from sockeye_lite.inference.confidence import calibrate, judged
from sockeye_lite.inference.hypotheses import Evidence
from sockeye_lite.training import ending, saved_state
from sockeye_lite.training.choosing import Chooser, Trial
from tests.pretrained import FOLDER
from tests.toy import call, outcome, read_lines, reversal_pairs, weights_of, write_lines

NO_VALIDATION = {"validation_source": None, "validation_target": None}


def decoding(folder):
    return safe_yaml.load_mapping(folder / "config")["decoding"]


def outputs(texts):
    return [Translation(text, 0, [], []) for text in texts]


@pytest.mark.parametrize(("right_at", "chosen"), [(1.5, 1.5), (0.2, 0.2), (1, None)])
def test_the_length_penalty_moves_only_for_a_clear_gain(right_at, chosen):
    references = reversal_pairs(120, 1, longest=30)[0]

    def translate(trial):
        excess = trial.search.get("length_penalty_alpha", 1) - right_at
        return outputs((line + " x" * len(line))[: round(len(line) * (1 + excess / 2))] for line in references)

    chooser = Chooser(Trial({}, [], translate(Trial({}, []))), translate, [[each] for each in references], False, 9)
    chooser.choose_length_penalty(1)
    chooser.choose_beam_size(5)
    assert chooser.best.search == ({"length_penalty_alpha": chosen} if chosen else {})


def test_lucky_lines_take_the_length_penalty_no_further():
    references = reversal_pairs(600, 1, longest=30)[0]

    def translate(trial):
        alpha = trial.search.get("length_penalty_alpha", 1)
        short = {1: range(600), 1.25: (0, 12, 24), 1.5: (0, 12), 1.8: (0,), 2.2: ()}[alpha]
        return outputs(line[:-2] if number in short else line for number, line in enumerate(references))

    chooser = Chooser(Trial({}, [], translate(Trial({}, []))), translate, [[each] for each in references], False, 9)
    chooser.choose_length_penalty(1)
    assert chooser.best.search == {"length_penalty_alpha": 1.25}


@pytest.mark.parametrize("loops", [True, False])
def test_a_repetition_penalty_is_chosen_only_against_loops(loops):
    references = reversal_pairs(120, 1, longest=30)[0]
    first = Trial({}, [], outputs(line + " a b" * 9 * loops for line in references))
    chooser = Chooser(first, lambda _: outputs(references), [[each] for each in references], False, 9)
    chooser.choose_repetition_penalty()
    assert chooser.best.search == ({"repetition_penalty": 1.3} if loops else {})


def test_a_lucky_line_changes_no_default():
    words = [f"w{number}" for number in range(120)]
    first = Trial({}, [], outputs(["x", *words[1:]]))
    chooser = Chooser(first, lambda _: outputs(words), [[word] for word in words], True, 9)
    chooser.choose_beam_size(5)
    assert chooser.best.search == {}


@pytest.fixture
def choosy(toy, monkeypatch):
    """Options with which the last checkpoint is far better than the one that is called the best."""
    monkeypatch.setattr(ending, "_FEWEST_TO_CHOOSE", 20)
    monkeypatch.setattr(ending, "_PAIRS_PER_LINE", 1)
    monkeypatch.setattr("sockeye_lite.training.history.best_first", lambda checkpoints, _: list(checkpoints))
    return {**toy.LEARNS, "max_updates": 250, "checkpoint_interval": 50, "choose_weights": True}


def test_the_chosen_weights_are_the_model_and_their_loss_is_repaired(toy, tmp_path, choosy):
    log = call("train", *toy.flags(tmp_path, **choosy)).stderr
    whole = outcome(tmp_path)
    assert "favour params.0000" in log and whole[0]["params.best"] != whole[0]["params.00001"]
    scores = sockeye_lite.load(tmp_path, threads=1).evaluate((toy.val_source, toy.val_target))
    assert f"word accuracy {scores['exact-match']:.1f}%" in log

    config = (tmp_path / "config").read_bytes()
    assert "favour" not in call("train", "-o", tmp_path).stderr and outcome(tmp_path) == whole
    for lost in ("params.best", "config"):
        (tmp_path / lost).unlink()
        assert "favour" in call("train", "-o", tmp_path).stderr
        assert outcome(tmp_path) == whole and (tmp_path / "config").read_bytes() == config


def test_a_flag_is_not_overruled(toy, tmp_path):
    flags = ["--decode-beam-size", 3, "--validation-split", 9, "--max-updates", 0, "--ensemble-size", 1]
    assert call("train", "-s", toy.val_source, "-t", toy.val_target, *flags, "-o", tmp_path).returncode == 0
    args = safe_yaml.load_mapping(tmp_path / "args.yaml")
    names = ("choose-beam-size", "held-out-training", "choose-length-penalty")
    assert [args[name] for name in names] == ["false", "0.0", "true"]


def test_a_small_corpus_learns_its_held_out_pairs_last_and_its_state_does_not(toy, tmp_path):
    chance = random.Random(1)
    sources = list(dict.fromkeys(reversal_pairs(150, 3)[0]))[:100]
    targets = [chance.choice("uvwxyz") for _ in sources]  # which can only be learned by heart
    data = {"source": write_lines(tmp_path / "s", sources), "target": write_lines(tmp_path / "t", targets)}
    options = {**toy.LEARNS, **data, **NO_VALIDATION, "max_updates": 200, "checkpoint_interval": 200}
    toy.train(tmp_path / "plain", **options)
    toy.train(tmp_path / "all", **options, held_out_training=0.3)
    right = [
        sum(map(str.__eq__, sockeye_lite.load(tmp_path / name, threads=1).translate(sources), targets))
        for name in ("plain", "all")
    ]
    assert right[0] <= 98 and right[1] == 100
    plain, learned = outcome(tmp_path / "plain"), outcome(tmp_path / "all")
    assert [name for name in plain[0] if plain[0][name] != learned[0][name]] == ["params.best"] and plain[1] == learned[
        1
    ]

    (tmp_path / "all" / "config").unlink()  # as if the run had been killed before its end
    toy.train(tmp_path / "all", **options, held_out_training=0.3)
    assert outcome(tmp_path / "all") == learned


def test_a_large_finished_run_keeps_only_its_weights_and_can_go_on(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_state, "_LARGE_WEIGHTS_BYTES", 0)
    toy.train(tmp_path, learning_rate_scheduler_type="linear-decay")
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "training_state").iterdir()}
    assert sizes["arrays"] < sizes["params"] / 10 and not (tmp_path / "training_state.previous").exists()
    assert np.array_equal(
        *(weights_of(tmp_path, name)["output.bias"] for name in ("params.00003", "training_state/params"))
    )
    assert toy.train(tmp_path, max_updates=16).progress.updates == 16


def test_a_calibration_recovers_the_chance_that_a_word_is_right():
    chance = np.random.default_rng(1)
    rivals = chance.exponential(3, 3000)

    def beam(gap):
        return [
            Translation(text, 0, [], [], evidence=Evidence(nll, 5, None)) for text, nll in (("a", 1), ("b", 1 + gap))
        ]

    truths = 1 / (1 + np.exp(0.5 - 0.5 * np.minimum(rivals, 6.9)))
    accepted = [["a" if chance.random() < each else "b"] for each in truths]
    calibration = calibrate([judged(beam(gap), (), True, True)[0] for gap in rivals], accepted, True)
    stated = [judged(beam(gap), calibration, True, True)[0].confidence for gap in rivals]
    assert stated == pytest.approx(truths, abs=0.04)


def confidences(model, source, *flags):
    result = call("translate", "-m", model, "-i", source, "--output-type", "json", "--threads", 1, *flags)
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_confident_outputs_are_more_often_right(toy, tmp_path):
    toy.train(
        tmp_path / "model", **toy.LEARNS | {"max_updates": 90, "checkpoint_interval": 90, "decode_and_evaluate": 40}
    )
    sources, targets = reversal_pairs(200, 9)
    results, _ = confidences(tmp_path / "model", write_lines(tmp_path / "new", sources))
    ranked = sorted(
        (each["confidence"], each["translation"] == target) for each, target in zip(results, targets, strict=True)
    )
    (low, low_right), (high, high_right) = np.mean(ranked[:100], axis=0), np.mean(ranked[100:], axis=0)
    assert low < high and low_right + 0.15 < high_right and abs(low + high - low_right - high_right) < 0.4


def test_no_confidence_is_invented(toy, reverser, tmp_path):
    assert all(0 < each["confidence"] <= 1 for each in confidences(reverser, toy.val_source)[0])
    toy.train(child := tmp_path / "child", params=reverser, **NO_VALIDATION, validation_split=5, max_updates=1)
    other, few = (
        shutil.copytree(reverser, tmp_path / "other"),
        write_lines(tmp_path / "few", read_lines(toy.val_source)[:3]),
    )
    for model, flags in ((child, []), (FOLDER / "t5", []), (reverser, ["-m", other])):
        results, log = confidences(model, few, *flags)
        assert [each["confidence"] for each in results] == [None] * 3 and "no confidence" in log
