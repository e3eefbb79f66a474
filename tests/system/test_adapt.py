"""--config adapt and --replay."""

import pytest
import yaml

from sockeye_lite.config import adapt
from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER
from tests.toy import as_flags, call, metrics_of, outcome, read_lines, refusal, reversal_pairs, write_lines


@pytest.fixture
def tune(reverser, tmp_path):
    """Teaches the model that reverses letters to copy digits."""
    digits = write_lines(tmp_path / "digits", reversal_pairs(200, seed=5, alphabet="012345", longest=4)[0])
    base = {"config": "adapt", "params": reverser, "source": digits, "target": digits, "threads": 1, "batch_size": 256}

    def tune(name, command="train", **options):
        return call(
            command, *as_flags({key: value for key, value in (base | options).items() if value}), "-o", tmp_path / name
        )

    return tune


def recorded(folder):
    return yaml.safe_load((folder / "args.yaml").read_text())


def accuracy(folder, sources, targets):
    outputs = Translator.load(folder, threads=1).translate(sources)
    return sum(map(str.__eq__, outputs, targets)) / len(targets)


def test_it_learns_a_new_domain_and_with_replay_keeps_the_old_one(toy, tune, tmp_path):
    assert tune("plain").returncode == tune("replayed", replay=[toy.source, toy.target]).returncode == 0
    digits, old = reversal_pairs(40, seed=6, alphabet="012345", longest=4)[0], (toy.val_source, toy.val_target)
    assert min(accuracy(tmp_path / name, digits, digits) for name in ("plain", "replayed")) > 0.7
    forgot, kept = (accuracy(tmp_path / name, *map(read_lines, old)) for name in ("plain", "replayed"))
    assert forgot < 0.5 and kept > 0.85


@pytest.mark.parametrize("share", [0.25, 0.8])
def test_replay_has_its_share_of_an_epochs_tokens(toy, tmp_path, share):
    new = {"source": toy.val_source, "target": toy.val_target, "max_updates": None, "max_num_epochs": 1}
    new["validation_target"] = toy.val_source  # no pair of the training data
    alone = toy.train(tmp_path / "alone", **new).progress.tokens
    mixed = toy.train(tmp_path / "mixed", **new, replay=[toy.source, toy.target], replay_share=share).progress.tokens
    assert 1 - alone / mixed == pytest.approx(share, abs=0.06)


def test_it_resumes_exactly_with_the_values_that_it_chose(toy, tune, tmp_path, monkeypatch):
    monkeypatch.setattr(adapt, "_EPOCHS", 1)
    replay = {"replay": [toy.source, toy.target]}
    tune("unbroken", **replay)
    tune("broken", **replay, max_checkpoints=1)
    monkeypatch.setattr(adapt, "_RATE", 1)
    assert "Going on after" in tune("broken", **replay, max_checkpoints="none").stderr
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_flags_win_and_the_schedule_follows_them(tune, tmp_path):
    assert "warning: --max" not in tune("run", max_num_epochs=4, initial_learning_rate=0.0007).stderr
    last, values = metrics_of(tmp_path / "run")[-1], recorded(tmp_path / "run")
    assert (last["epoch"], last["number"], values["initial-learning-rate"], values["max-updates"]) == (
        4,
        4,
        0.0007,
        None,
    )


def test_a_wider_parent_gets_a_lower_rate_and_adapters_a_higher_one(tune, tmp_path, monkeypatch):
    def rate(name, **options):
        assert (result := tune(name, params=FOLDER / "t5", max_updates=1, **options)).returncode == 0, result.stderr
        return recorded(tmp_path / name)["initial-learning-rate"]

    narrow, with_adapters = rate("narrow"), rate("adapters", lora_rank=2)
    monkeypatch.setattr(adapt, "_RATE_WIDTH", 2)
    monkeypatch.setattr(adapt, "_EPSILON_MAX_WIDTH", 2)
    assert rate("wide") < narrow < with_adapters
    assert [recorded(tmp_path / name)["adam-epsilon"] for name in ("narrow", "adapters", "wide")] == [1e-4, 1e-8, 1e-8]


def test_each_fold_of_a_cross_validation_is_fitted(tune, tmp_path, monkeypatch):
    monkeypatch.setattr(adapt, "_EPOCHS", 0.5)
    assert tune("folds", "cross-validate", folds=2).returncode == 0
    assert recorded(tmp_path / "folds" / "fold-2" / "model")["initial-learning-rate"] == adapt._RATE


def test_it_needs_a_parent(tune):
    assert "--params" in refusal(tune("run", params=None))
