"""`--config auto`, through the commands."""

import random
import subprocess

import pytest

from sockeye_lite import train
from sockeye_lite.core import safe_yaml
from sockeye_lite.inference import Translator
from tests.toy import call, command_line, outcome, refusal, write_lines

SOUNDS = dict(zip("abcdefgh", ["æ", "p", "t͡s", "t", "ɛ", "f", "k", "x"], strict=True))


def entries(count, seed):
    generator = random.Random(seed)
    words = ["".join(generator.choices("abcdefgh", k=generator.randint(3, 6))) for _ in range(count)]
    return [(word, " ".join(map(SOUNDS.get, word))) for word in words]


def sentence_pairs(count):
    def sentence(seed):
        return " ".join(word for word, _ in entries(7, seed))

    return [(sentence(seed), sentence(1000 + seed).upper()) for seed in range(1, count + 1)]


@pytest.fixture(scope="module")
def lexicon(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("lexicon") / "words.tsv", map("\t".join, entries(300, 1)))


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("sentences") / "pairs.tsv", map("\t".join, sentence_pairs(119)))


def auto(data, output, *flags):
    result = call("train", "--config", "auto", "--parallel", data, "-o", output, "--threads", 1, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr, safe_yaml.load_mapping(output / "args.yaml")


def test_it_learns_a_lexicon_and_says_what_it_chose(lexicon, tmp_path):
    log, _ = auto(lexicon, tmp_path, "--max-updates", 100, "--ensemble-size", 2)
    assert "300 pairs of words. It is read as letters and written as the tokens between spaces" in log
    assert "warning" not in log
    words, sounds = zip(*entries(50, 2), strict=True)
    assert sum(map(str.__eq__, Translator.load(tmp_path, threads=1).translate(words), sounds)) >= 45


def test_a_sentence_model_handles_text_and_its_args_train_it_again(sentences, tmp_path):
    log, args = auto(sentences, tmp_path / "first", "--max-updates", 2)
    assert "pairs of sentences" in log and args["byte-fallback"] == "true"
    assert call("train", "--config", tmp_path / "first" / "args.yaml", "-o", tmp_path / "again").returncode == 0
    assert outcome(tmp_path / "again") == outcome(tmp_path / "first")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--encoder", "rnn"], {"decoder": "rnn", "num-layers": "1", "no-bucketing": "false"}),
        (["--decoder", "cnn", "--cnn-num-hidden", 48], {"encoder": "cnn", "num-embed": "48"}),
        (["--transformer-model-size", 36, "--dropout", 0], {"num-embed": "36", "transformer-dropout-prepost": "0.0"}),
        (["--optimizer", "adam", "--subwords", "char", "none"], {"weight-decay": "0.0", "byte-fallback": "false"}),
        (["--weight-decay", 0, "--softmax-samples", "none"], {"parameter-groups": []}),
        (["--freeze", "^embedding"], {"parameter-groups": []}),
        (["--batch-type", "sentence", "--learning-rate-scheduler-type", "constant"], {"batch-type": "sentence"}),
    ],
)
def test_the_users_flags_win_and_the_rest_fits_them(sentences, tmp_path, flags, expected):
    log, args = auto(sentences, tmp_path, "--max-updates", 1, "--ensemble-size", 1, *flags)
    assert {name: args[name] for name in expected} == expected
    assert "no effect" not in log


def test_prepared_data_and_a_pipe_give_the_same_model_as_the_file(lexicon, tmp_path):
    flags = ["--max-updates", 2, "--ensemble-size", 1]
    auto(lexicon, tmp_path / "file", *flags)
    call("prepare-data", "--parallel", lexicon, "--subwords", "letters", "none", "-o", tmp_path / "data")
    common = ["--config", "auto", "--threads", 1, *flags]
    assert call("train", *common, "-d", tmp_path / "data", "-o", tmp_path / "prepared").returncode == 0
    piped = command_line("train", *common, "--parallel", "-", "-o", tmp_path / "piped")
    subprocess.run(piped, input=lexicon.read_bytes(), check=True, timeout=120, capture_output=True)
    assert outcome(tmp_path / "file") == outcome(tmp_path / "prepared") == outcome(tmp_path / "piped")


def test_with_a_parent_it_is_adapt(toy, reverser, tmp_path):
    for name in ("auto", "adapt"):
        options = {"config": name, "params": reverser, "source": toy.val_source, "target": toy.val_target}
        train.run({**options, "output": tmp_path / name, "threads": 1, "max_updates": 3})
    assert outcome(tmp_path / "auto") == outcome(tmp_path / "adapt")


def test_an_empty_corpus_is_refused_as_under_any_preset(tmp_path):
    empty = write_lines(tmp_path / "empty", ["", " "])
    assert "No pair" in refusal(call("train", "--config", "auto", "-s", empty, "-t", empty, "-o", tmp_path / "out"))


def test_the_log_gives_the_expected_time(toy, tmp_path):
    (line,) = [line for line in call("train", *toy.flags(tmp_path)).stderr.splitlines() if "Expected time" in line]
    assert "for an epoch" in line and "for the whole run" in line
