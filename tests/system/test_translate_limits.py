"""Translating and scoring with extreme, idle or damaged settings, with source factors, and after a fork."""

import shutil
import subprocess
import sys

import pytest

from sockeye_lite import InputError
from sockeye_lite.cli import score, translate
from sockeye_lite.core.options import flags_by_name
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.columns import Column
from sockeye_lite.inference import SCORE_PROCESSORS, Translator
from tests.toy import ROOT, call, isolate_plugins, read_lines, refusal, write_lines

LINES = ["a b c", "j d"]
HUGE = "9" * 20


@pytest.fixture
def run(reverser, tmp_path):
    """Runs translate or score on LINES."""
    path = write_lines(tmp_path / "input", LINES)
    files = {"translate": ("-i", path), "score": ("-s", path, "-t", path)}
    return lambda command, *flags: call(command, "-m", reverser, *files[command], "--threads", 1, *flags)


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("temperature", [1e-3, 1e-30])
@pytest.mark.parametrize("sample", [0, 3])
def test_a_cold_sample_is_the_best_token_that_is_allowed(reverser, members, temperature, sample):
    options = {"threads": 1, "beam_size": 1, "min_output_length": 6}
    greedy = Translator.load(reverser, **options).translate(LINES)
    translator = Translator.load([reverser] * members, sample=sample, softmax_temperature=temperature, **options)
    assert translator.translate(LINES) == greedy
    assert all(len(line.split()) >= 6 and "<" not in line for line in greedy)


@pytest.mark.parametrize("value", [HUGE, "1e308", "1e-320", "-" + HUGE])
@pytest.mark.parametrize("command", [translate, score])
def test_an_absurd_number_is_refused_by_name_or_does_no_harm(run, command, value):
    name, groups = command.__name__.rpartition(".")[2], [each for each in command.groups() if each is not DeviceOptions]
    numeric = [each.flag for each in flags_by_name(groups).values() if each.item_type in (int, float, Column)]
    assert len(numeric) >= 5
    for flag in numeric:
        result = run(name, f"{flag}={value}")
        if result.returncode:
            assert flag in refusal(result)
        elif name == "translate":
            assert result.stdout.splitlines() == ["c b a", "d j"], flag
        else:
            assert [0 < float(line) < 1000 for line in result.stdout.splitlines()] == [True, True], flag


def test_the_largest_values_still_work(run):
    assert "at most 20," in refusal(run("translate", "--length-penalty-alpha", 200))
    assert run("translate", "-b", 1, "--length-penalty-alpha", 20, "--max-output-length", HUGE).stdout == "c b a\nd j\n"
    assert run("translate", "-b", 2048, "--max-output-length", 3).stdout == "c b a\nd j\n"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("beam_size: 0", "--beam-size must be at least 1"), ("beem_size: 2", "Did you mean beam-size")],
)
def test_a_bad_stored_setting_is_traced_to_its_file(reverser, tmp_path, setting, cause):
    config = shutil.copytree(reverser, tmp_path / "model") / "config"
    config.write_text(config.read_text().replace("beam_size: 5", setting))
    message = refusal(call("translate", "-m", config.parent / "params.best", "-i", config))
    assert f"{config}, under 'decoding'" in message and cause in message
    training = ("-s", config, "-t", config, "-o", tmp_path / "child", "--params", config.parent)
    assert f"{config}, under 'decoding'" in refusal(call("train", *training))


@pytest.mark.parametrize(
    ("command", "flag", "idle", "active"),
    [
        ("translate", "--seed 2", "", "--sample"),
        ("translate", "--seed 2", "--sample 1", "--sample 2"),
        ("translate", "--beam-rule transformers", "-b 1", ""),
        ("translate", "--bucket-width 2", "--max-output-length 9", ""),
        ("translate", "--max-output-length-num-stds 3", "--max-output-length 9", ""),
        ("translate", "--length-penalty-beta 5", "--length-penalty-alpha 0", ""),
        ("translate", "--length-penalty-alpha 0.5", "-b 1", "-b 1 --output-type score"),
        ("translate", "--softmax-temperature 2", "-b 1", "-b 1 --sample"),
        ("translate", "--nbest-size 2", "--output-type benchmark", ""),
        ("translate", "--strip-unknown-words", "--output-type score", ""),
        ("score", "--length-penalty-beta 5", "--length-penalty-alpha 0", ""),
    ],
)
def test_a_flag_without_effect_is_warned_of(run, command, flag, idle, active):
    result = run(command, *flag.split(), *idle.split())
    assert result.returncode == 0 and result.stderr.count(f"warning: {flag.split()[0]} has no effect") == 1
    assert "no effect" not in run(command, *flag.split(), *active.split()).stderr


def test_flags_of_parts_that_are_not_in_use_are_warned_of(run, reverser, monkeypatch, caplog):
    isolate_plugins(monkeypatch, SCORE_PROCESSORS)
    avoid = ("--plugin", ROOT / "examples" / "plugins" / "score_processor.py", "--avoid-tokens", "a")
    assert "--avoid-tokens has no effect" in run("translate", *avoid).stderr
    assert "warning" not in run("translate", *avoid, "--score-processors", "avoid").stderr
    assert "--ensemble-mode has no effect with one model" in run("translate", "--ensemble-mode", "linear").stderr
    assert "--parallel-header has no effect" in run("score", "--parallel-header").stderr
    translator = Translator.load(reverser, threads=1, seed=2)
    caplog.clear()
    translator.translate(LINES, sample=0)
    assert not caplog.messages
    assert translator.translate(LINES) == translator.translate(LINES)
    assert caplog.messages == ["--seed has no effect without --sample."]


def test_factors_come_from_files_or_with_the_words(toy, tmp_path):
    factors = {
        name: write_lines(tmp_path / name, [line.upper().replace("A", "A|B") for line in read_lines(path)])
        for name, path in (("source_factors", toy.source), ("validation_source_factors", toy.val_source))
    }
    toy.train(model := tmp_path / "model", source_factors_combine="sum", **factors)
    words, output = write_lines(tmp_path / "words", ["b c d", "", "j d"]), write_lines(tmp_path / "output", ["kept"])

    def with_factors(lines, *flags):
        factor = write_lines(tmp_path / "factor", lines)
        return call("translate", "-m", model, "-i", words, "--output-type", "score", "--input-factors", factor, *flags)

    joined = write_lines(tmp_path / "joined", ["b|B c|C d|J", "", "j|J d|D"])
    expected = call("translate", "-m", model, "-i", joined, "--output-type", "score").stdout
    assert with_factors(["B C J", "", "J D"], "--chunk-size", 2).stdout == expected
    with_bar, unknown = (with_factors([f"B C {value}", "", "J D"]).stdout for value in ("A|B", "?"))
    assert len({with_bar, unknown, expected}) == 3
    assert "line 3: 0 values" in refusal(with_factors(["B C J"], "-o", output, "--chunk-size", 2))
    assert "not parallel" in refusal(with_factors(["B C J", "", "J D", "A"], "-o", output))
    assert "takes 1 --input-factors, but 2" in refusal(with_factors(["B C J", "", "J D"], words, "-o", output))
    assert "is an input too" in refusal(with_factors(["B C J", "", "J D"], "-o", tmp_path / "factor"))
    assert read_lines(output) == ["kept"]
    scores = call("score", "-m", model, "-s", words, "-t", words, "-sf", tmp_path / "factor").stdout
    assert scores == call("score", "-m", model, "-s", joined, "-t", words).stdout != ""
    with pytest.raises(InputError, match="one line for each of the 2 sources"):
        Translator.load(model, threads=1).translate(["a", "b"], factors=[["A"]])


FORKING = """
import os, signal, sys, threading
from sockeye_lite import RunError
from sockeye_lite.inference import SCORE_PROCESSORS, ScoreProcessor, Translator

def in_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if check() else 1)
    assert os.waitpid(child, 0)[1] == 0

def works():
    lines = translator.translate(["a b c"] * 4)
    return lines == ["c b a"] * 4 and 0 < translator.score(["a b c"], ["c b a"])[0] < 2

def refuses():
    try:
        works()
    except RunError as error:
        return "Fork between calls" in str(error)

for options in ({}, {"device_ids": [0]}, {"device_ids": [0], "kernels": "reference"}):
    translator = Translator.load(sys.argv[1], threads=2, **options)
    assert works()
    in_child(lambda: works() and not in_child(works))

inside, forked = threading.Event(), threading.Event()

@SCORE_PROCESSORS.register("wait")
class Wait(ScoreProcessor):
    def __call__(self, *_):
        inside.set()
        forked.wait(60)

threading.Thread(target=lambda: translator.translate(["a"], score_processors=["wait"])).start()
assert inside.wait(60)
in_child(refuses)
forked.set()
assert works()
"""


def test_a_forked_child_translates_or_says_why_not(reverser):
    result = subprocess.run([sys.executable, "-c", FORKING, reverser], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
