"""`--time-budget` on a machine whose clock the tests set."""

import time
import weakref

import pytest

from sockeye_lite import train
from sockeye_lite.config.plan import Duration
from sockeye_lite.core import safe_yaml
from sockeye_lite.data_io import ParallelSampleIter
from sockeye_lite.training.extensions.validation import Validation
from tests.system.test_auto import entries, sentence_pairs
from tests.toy import call, metrics_of, outcome, refusal, write_lines


class Clock:
    """An update takes `pace(seconds)` seconds, and all else no time."""

    seconds = 0
    pace = staticmethod(lambda _: 1)


@pytest.fixture
def clock(monkeypatch):
    clock, next_batch = Clock(), ParallelSampleIter.next_batch

    def slow_batch(batches):
        clock.seconds += clock.pace(clock.seconds)
        return next_batch(batches)

    monkeypatch.setattr(time, "perf_counter", lambda: clock.seconds)
    monkeypatch.setattr(ParallelSampleIter, "next_batch", slow_batch)
    return clock


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("lexicon") / "words.tsv", map("\t".join, entries(100, 1)))


@pytest.fixture
def budgeted(toy, tmp_path):
    def run(budget, extensions=(), name="run", **more):
        options = {"max_updates": None, "checkpoint_interval": 1000, "batch_size": 200, "time_budget": budget}
        schedule = {"learning_rate_scheduler_type": "linear-decay", "learning_rate_warmup": 5, "max_num_epochs": None}
        config = write_lines(tmp_path / "mine.yaml", ["max-updates: 500"])  # the budget overrides it
        return toy.train(tmp_path / name, extensions, config=config, **options | schedule | more)

    return run


def assert_args_repeat_it(folder):
    train.run({"config": folder / "args.yaml", "output": folder.with_name("again")})
    assert outcome(folder.with_name("again")) == outcome(folder)


@pytest.mark.parametrize("later", [1, 3, 0.4])
def test_it_is_kept_if_the_machine_changes_its_speed_halfway(budgeted, clock, tmp_path, later):
    clock.pace = lambda seconds: 1 if seconds < 50 else later
    trainer = budgeted("100s")
    assert 95 <= clock.seconds <= 102 and trainer.model.lr_scheduler(trainer.progress.updates) < 0.0003
    assert_args_repeat_it(tmp_path / "run")


def test_it_leaves_room_for_a_model_that_translates_slowly(budgeted, clock, monkeypatch, tmp_path):
    translate, translators, alive = Validation.translate, weakref.WeakSet(), []

    def slowly(validation, translator, numbers, **options):
        clock.seconds += len(numbers)
        translators.add(translator)
        return translate(validation, translator, numbers, **options)

    monkeypatch.setattr(Validation, "translate", slowly)
    budgeted("150s", [lambda _: alive.extend(translators)], decode_and_evaluate=0)
    assert 143 <= clock.seconds <= 153 and not alive
    assert_args_repeat_it(tmp_path / "run")


def test_a_resumed_run_keeps_its_decisions_and_its_budget(budgeted, clock, tmp_path):
    def stop(trainer):
        if trainer.progress.updates == 45:
            raise KeyboardInterrupt

    clock.pace = lambda seconds: 1 if seconds < 20 else 2
    with pytest.raises(KeyboardInterrupt):
        budgeted("150s", [stop], save_interval=1)
    before, clock.pace = safe_yaml.load_mapping(tmp_path / "run" / "args.yaml")["length-history"], lambda _: 1
    history = budgeted("150s").limits.length_history
    assert 1 < len(before) < len(history) and list(history[: len(before)]) == before and 143 <= clock.seconds <= 154
    assert_args_repeat_it(tmp_path / "run")


def test_a_larger_budget_continues_a_finished_run_and_warms_up_again(budgeted, clock):
    first = budgeted("30s").progress.updates
    assert budgeted("30s").progress.updates == budgeted("20s").progress.updates == first and clock.seconds <= 30
    trainer = budgeted("120s")
    rates = [trainer.model.lr_scheduler(update) for update in range(first, trainer.progress.updates + 1)]
    assert 113 <= clock.seconds <= 122 and rates[:5] == sorted(rates[:5]) and rates[6:] == sorted(rates[6:])[::-1]
    assert max(rates) > 0.9 * 0.003 > 10 * rates[-1]


@pytest.mark.parametrize("config", ["auto", "quick", "adapt"])
def test_each_preset_keeps_it(lexicon, reverser, toy, tmp_path, clock, config):
    data = {"params": reverser, "source": toy.val_source, "target": toy.val_target} if config == "adapt" else {}
    options = {"config": config, "time_budget": "40s", "threads": 1, "ensemble_size": 1, "batch_size": 64}
    train.run({**options, **(data or {"parallel": lexicon}), "output": tmp_path / "run", "checkpoint_interval": 1000})
    assert 35 <= clock.seconds <= 41
    assert_args_repeat_it(tmp_path / "run")


@pytest.mark.parametrize(("flags", "is_raised"), [([], True), (["--dropout", 0.01], False)])
def test_auto_regularizes_a_longer_run_more_unless_a_flag_did(lexicon, tmp_path, clock, flags, is_raised):
    def dropout(*more):
        assert call("train", "-o", tmp_path, *more).returncode == 0
        return float(safe_yaml.load_mapping(tmp_path / "args.yaml")["dropout"])

    before = dropout("--parallel", lexicon, "--ensemble-size", 1, "--threads", 1, "--time-budget", "12s", *flags)
    assert (dropout("--time-budget", "40s") > before) == is_raised


def test_auto_joins_pairs_once_a_longer_run_repeats_them(tmp_path, clock):
    def share(*flags):
        assert call("train", "-o", tmp_path / "run", *flags).returncode == 0
        return float(safe_yaml.load_mapping(tmp_path / "run" / "args.yaml")["concatenation"])

    pairs = write_lines(tmp_path / "pairs.tsv", map("\t".join, sentence_pairs(60)))
    assert share("--parallel", pairs, "--ensemble-size", 1, "--threads", 1, "--time-budget", "12s") == 0
    assert share("--time-budget", "60s") > 0


def test_each_fold_gets_it(lexicon, tmp_path, clock):
    config = write_lines(tmp_path / "mine.yaml", ["max-updates: 500", "ensemble-size: 1"])
    flags = ["--config", "auto", "--config", config, "--time-budget", "12s", "--parallel", lexicon, "--folds", 2]
    assert "no effect" not in call("cross-validate", *flags, "--threads", 1, "-o", tmp_path / "folds").stderr
    assert 4 < metrics_of(tmp_path / "folds" / "fold-2" / "model")[-1]["updates"] < 12
    assert (tmp_path / "folds" / "fold-2" / "result.json").exists()


def test_a_budget_that_cannot_act_says_so(toy, tmp_path):
    assert "--max-updates sets the length" in call("train", *toy.flags(tmp_path, time_budget="1m")).stderr
    assert "is used up" in call("train", "-o", tmp_path, "--time-budget", "0.001s").stderr
    assert "was not begun with --config auto" in refusal(call("train", "-o", tmp_path, "--config", "auto"))
    short = call("train", *toy.flags(tmp_path / "short", time_budget="0.01s", max_updates=None))
    assert "is short" in short.stderr and metrics_of(tmp_path / "short")[-1]["updates"] == 1


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("1.5h", 5400), ("1h30m", 5400), ("10 MIN", 600)]
)
def test_durations(text, seconds):
    assert Duration(text).seconds == seconds


@pytest.mark.parametrize("text", ["0", "-5m", "soon", "1h30", "10:00", "999d"])
def test_what_is_no_duration_is_refused(toy, tmp_path, text):
    assert "90s, 10m or 2h" in refusal(call("train", *toy.flags(tmp_path), f"--time-budget={text}"))
