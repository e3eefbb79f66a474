"""Limits, intervals, seeds, validation, extensions and the examples."""

import argparse
import subprocess
import sys

import numpy as np
import pytest

from sockeye_lite import constants, train
from sockeye_lite.core.backend import mx
from sockeye_lite.data_io import ParallelSampleIter, read_corpus
from sockeye_lite.inference import Translator
from sockeye_lite.metrics import METRICS
from sockeye_lite.model import ModelConfig
from sockeye_lite.training import Limits, Priority, Trainer
from tests.toy import ROOT, SIZES, call, metrics_of, read_lines, refusal, spawn, weights_of, write_lines

SENTENCES = {"batch_type": "sentence", "batch_size": 300, "no_bucketing": True}  # five updates per epoch
STALLED = {"initial_learning_rate": 0, "max_num_checkpoint_not_improved": 2, "checkpoint_interval": 2}


@pytest.mark.parametrize(
    ("options", "updates"),
    [
        ({"max_num_epochs": 2}, [4, 8, 10]),
        ({"max_samples": 1000}, [4]),
        ({"max_checkpoints": 2}, [4, 8]),
        ({"max_seconds": 1e-9}, [1]),
        ({"max_updates": 6, "validate_first": True}, [0, 4, 6]),
        ({"max_updates": 6, "checkpoint_interval": "0.4epochs"}, [2, 4, 6]),
        ({"max_updates": 6, "checkpoint_interval": "4000tokens"}, [3, 5, 6]),
        ({"max_updates": 3, "checkpoint_interval": "0.000001s"}, [1, 2, 3]),
        ({"learning_rate_scheduler_type": "fixed-step", "learning_rate_schedule": "0.01:2,0.001:3"}, [4, 5]),
        (STALLED, [2, 4, 6]),
        ({**STALLED, "min_updates": 7}, [2, 4, 6, 8]),
        ({**STALLED, "min_num_epochs": 2}, [2, 4, 6, 8, 10]),
        ({**STALLED, "min_samples": 2000}, [2, 4, 6, 8]),
    ],
)
def test_limits_and_intervals_place_the_checkpoints(toy, tmp_path, options, updates):
    toy.train(tmp_path, **{**SENTENCES, "max_updates": None, "transformer_model_size": 8, **options})
    assert [row["updates"] for row in metrics_of(tmp_path)] == updates


def test_training_time_is_summed_over_restarts(toy, tmp_path):
    seconds = toy.train(tmp_path).progress.seconds
    assert toy.train(tmp_path, max_updates="none", max_seconds=seconds).progress.updates == 12


def test_each_seed_changes_only_its_own_stream(toy, tmp_path):
    def streams(name, **seed):
        """The first weights, the batches, and the loss of fixed weights on one fixed batch under dropout."""
        model = toy.train(tmp_path / name, max_updates=0, **seed).model
        weights, order = model.params["output.weight"].tolist(), model.train_iter.next_batch().source.ids.tolist()
        model.set_params(weights_of(tmp_path / "plain"))
        model.train_iter.next_batch = lambda: read_corpus(toy.source, toy.target).block(0)
        return {"init": weights, "data": order, "model": model.update().loss}

    plain = streams("plain")
    for name in plain:
        changed = streams(name, **{f"{name}_seed": 99})
        assert [stream for stream in plain if changed[stream] != plain[stream]] == [name]


@pytest.mark.parametrize("metric", METRICS)
def test_the_best_checkpoint_follows_the_optimized_metric(toy, tmp_path, metric):
    decoding = {"decode_and_evaluate": 8, "decode_beam_size": 1}
    toy.train(tmp_path, optimized_metric=metric, initial_learning_rate=0.05, checkpoint_interval=3, **decoding)
    values = {row["number"]: row[f"{metric}-val"] for row in metrics_of(tmp_path)}
    best = (min if metric == "perplexity" else max)(values.values())
    winners = [(tmp_path / f"params.{number:05d}").read_bytes() for number, value in values.items() if value == best]
    assert (tmp_path / "params.best").read_bytes() in winners


def test_the_moving_average_is_what_is_validated_and_kept(toy, tmp_path):
    toy.train(tmp_path / "plain")
    toy.train(tmp_path / "averaged", ema_decay=0.8)
    np.testing.assert_equal(weights_of(tmp_path / "averaged"), weights_of(tmp_path / "plain"))
    references = read_lines(toy.val_target)
    scores = Translator.load(tmp_path / "averaged" / "params.00003", threads=1).score(
        read_lines(toy.val_source), references
    )
    perplexity = np.exp(sum(scores) / sum(len(line.split()) + 1 for line in references))
    assert metrics_of(tmp_path / "averaged")[-1]["perplexity-val"] == pytest.approx(perplexity, rel=1e-5)
    assert metrics_of(tmp_path / "plain")[-1]["perplexity-val"] != pytest.approx(perplexity, rel=1e-3)


def test_monitor_sets_are_measured_under_their_names(toy, tmp_path):
    toy.train(tmp_path, monitor=[f"same={toy.val_source},{toy.val_target}", f"copy={toy.val_source},{toy.val_source}"])
    assert all(
        row["perplexity-val"] == row["perplexity-same"] != row["perplexity-copy"] for row in metrics_of(tmp_path)
    )


def test_a_dry_run_estimates_and_writes_nothing(toy, tmp_path):
    result = call("train", *toy.flags(tmp_path / "run", dry_run=True, **SENTENCES))
    assert "updates per epoch: 5\n" in result.stdout and "estimated seconds per epoch" in result.stdout
    assert not (tmp_path / "run").exists()
    size = sum(array.size for array in toy.train(tmp_path / "run").model.params.values())
    assert f"parameters: {size}\n" in result.stdout


def create(toy, resume=False, state=None, params=None):
    corpus = read_corpus(toy.source, toy.target)
    config = ModelConfig.for_corpus(corpus, num_layers=1, **SIZES["transformer"])
    args = argparse.Namespace(
        no_bucketing=False, params=params, gradient_compression_type=None, gradient_compression_threshold=0.5
    )
    return train.create_training_model(config, args, [mx.cpu()], ParallelSampleIter(corpus), None, resume, state)


def test_a_state_beats_params_which_beat_fresh_weights(toy, tmp_path, caplog):
    caplog.set_level("INFO")
    toy.train(tmp_path / "run")
    fresh = create(toy)
    assert "freshly initialised" in caplog.text
    fresh.update()
    fresh.save_params_to_file(tmp_path / "bare")
    np.testing.assert_equal(create(toy, params=str(tmp_path / "bare")).params, fresh.params)
    assert "pretrained parameters" in caplog.text and "by position" in caplog.text
    resumed = create(toy, True, tmp_path / "run" / constants.TRAINING_STATE_DIRNAME, str(tmp_path / "bare"))
    np.testing.assert_equal(resumed.params, weights_of(tmp_path / "run"))
    assert "Resuming" in caplog.text


@pytest.mark.parametrize(
    ("kind", "threshold", "params"),
    [
        (None, 0.5, None),
        ("2bit", 0.5, {"type": "2bit", "threshold": 0.5}),
        ("2bit", "auto", {"type": "2bit", "threshold": "auto"}),
    ],
)
def test_compression_params(kind, threshold, params):
    args = argparse.Namespace(gradient_compression_type=kind, gradient_compression_threshold=threshold)
    assert train.gradient_compression_params(args) == params


def test_extensions_run_by_trigger_and_priority_and_may_stop_the_run(toy):
    trainer, calls = Trainer(create(toy), Limits(max_updates=50)), []
    trainer.extend(
        lambda trainer: calls.append(("late", trainer.progress.updates)),
        trigger=2,
        priority=Priority.DISPLAY,
        name="late",
    )
    trainer.extend(lambda trainer: calls.append(("early", trainer.progress.updates)), trigger="4 updates", name="early")
    trainer.extend(lambda trainer: trainer.request_stop("enough"), trigger=5, name="stop")
    trainer.run()
    assert calls == [("late", 2), ("early", 4), ("late", 4)]
    assert (trainer.stop_reason, trainer.history.checkpoints[-1].values["updates"]) == ("enough", 5)


def test_the_plugin_example_is_selected_by_yaml_and_resumes(toy, tmp_path):
    assert len(read_lines(ROOT / "examples/plugin.py")) < 40
    for limit in (4, 12):
        result = spawn(
            "train",
            "--config",
            "examples/plugin.yaml",
            *toy.flags(tmp_path, halve_every=4, max_updates=limit),
            cwd=ROOT,
        )
        assert result.returncode == 0 and "largest-gradient-norm=" in result.stderr, result.stderr
    rows = metrics_of(tmp_path)
    assert [row["learning-rate"] for row in rows] == [0.0015, 0.00075, 0.000375]
    assert rows[0]["largest-gradient-norm"] <= rows[-1]["largest-gradient-norm"] > rows[-1]["gradient-norm"]


def test_a_model_folder_never_imports_a_plugin(toy, tmp_path):
    source = [
        "from sockeye_lite.model import ENCODERS, Encoder, Linear",
        "@ENCODERS.register('bag')",
        "class Bag(Encoder):",
        "    def __init__(self, scope, side):",
        "        self.width, self.layer = 16, Linear(scope / 'layer', side.embedding_width, 16)",
        "    def __call__(self, embedded, source):",
        "        return self.layer(embedded, activation='relu')",
    ]
    plugin = write_lines(tmp_path / "bag.py", source)
    assert spawn("train", *toy.flags(tmp_path / "run", plugin=plugin), "--encoder", "bag").returncode == 0
    assert "--plugin" in refusal(call("translate", "-m", tmp_path / "run"))
    assert spawn("translate", "-m", tmp_path / "run", "--plugin", plugin, input="a b\n").stdout.count("\n") == 1


def test_the_python_example_learns(toy, tmp_path):
    command = [sys.executable, ROOT / "examples/train_from_python.py", toy.source, toy.target, tmp_path / "params"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=240).stdout
    before, after = (float(line.split()[-1]) for line in output.splitlines())
    assert after < before / 3
    assert "output.weight" in mx.nd.load(str(tmp_path / "params"))


@pytest.mark.parametrize("rates", ["0.5:0", "0:0.5"])
def test_word_dropout_trains_the_unknown_word_of_its_side(toy, tmp_path, rates):
    before, after = (toy.train(tmp_path / each, word_dropout=each).model.params for each in ("0", rates))
    moved = [
        not np.array_equal(before[name][constants.UNK_ID], after[name][constants.UNK_ID])
        for name in ("embedding.source.weight", "embedding.target.weight")
    ]
    assert moved == [float(rate) > 0 for rate in rates.split(":")]


def test_rotary_positions_refuse_heads_of_odd_size(toy, tmp_path):
    flags = toy.flags(tmp_path / "run", transformer_model_size=28, transformer_positional_embedding_type="rotary")
    assert "even size" in refusal(call("train", *flags))
