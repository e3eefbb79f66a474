"""Text that does not suit the vocabulary gets a warning with the share and the likely cause."""

import itertools
import json

import pytest

from sockeye_lite.data_io.files.text import read_lines
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.tokenization import TokenizerSet
from tests.toy import call, outcome, refusal, reversal_pairs, write_lines
from tests.toy import read_lines as lines_of

WORDS = ["".join(letters) for letters in itertools.product("abcdef", repeat=3)]
NO_VALIDATION = {"validation_source": None, "validation_target": None}


def warnings(result):
    assert result.returncode == 0, result.stderr
    return [line for line in result.stderr.splitlines() if line.startswith("warning") and "unknown" in line]


@pytest.fixture
def new_words(tmp_path):
    sources, targets = reversal_pairs(60, seed=3, alphabet="jihxy")
    return {"source": write_lines(tmp_path / "new.src", sources), "target": write_lines(tmp_path / "new.trg", targets)}


def test_words_that_occur_once_call_for_subwords(toy, tmp_path):
    text = {"source": write_lines(tmp_path / "words", WORDS), "target": write_lines(tmp_path / "t", ["a"] * len(WORDS))}
    (warning,) = warnings(call("train", *toy.flags(tmp_path / "a", **text, **NO_VALIDATION, max_updates=0)))
    assert "source" in warning and "100.0%" in warning and "--subwords" in warning
    assert not warnings(
        call("train", *toy.flags(tmp_path / "b", **text, **NO_VALIDATION, max_updates=0, subwords="char"))
    )


def test_validation_data_and_a_child_are_checked(toy, tmp_path, reverser):
    upper = write_lines(tmp_path / "upper", map(str.upper, lines_of(toy.val_source)))
    (warning,) = warnings(call("train", *toy.flags(tmp_path / "a", validation_source=upper, max_updates=0)))
    assert f"source of {upper}" in warning and "100.0%" in warning and "lower-cased" in warning
    child = toy.flags(tmp_path / "b", params=reverser, source=toy.val_target, target=upper, max_updates=0)
    (warning,) = warnings(call("train", *child))
    assert "target of the training data" in warning and "lower-cased" in warning


def test_translate_and_score_check_their_input(toy, tmp_path, reverser):
    model = ["-m", reverser, "--threads", 1]
    raw = write_lines(tmp_path / "raw", ["A b c d."] * 40)
    assert not warnings(call("translate", *model, "-i", toy.val_source))
    (warning,) = warnings(call("translate", *model, "-i", raw))
    assert "50.0%" in warning and "capital letters" in warning and "text is raw" in warning
    fitting = ["-s", toy.val_source, "-t", toy.val_target]
    (warning,) = warnings(call("score", *model, *fitting, "-s", toy.val_source, "-t", raw))
    assert f"target of {toy.val_source} and {raw}: 50.0%" in warning


def test_prepared_data_extends_a_vocabulary_as_text_does(toy, tmp_path, reverser, new_words):
    def prepare(name, *flags):
        return call("prepare-data", "-s", new_words["source"], "-t", new_words["target"], "-o", tmp_path / name, *flags)

    def tune(name, **options):
        text = {"source": None, "target": None, "prepared_data": tmp_path / name}
        return call("train", *toy.flags(tmp_path / f"{name}-run", params=reverser, max_updates=2, **text | options))

    assert "--extend-vocab" in warnings(prepare("like", "--like", reverser))[0]
    assert not warnings(prepare("own")) and not warnings(prepare("extended", "--like", reverser, "--extend-vocab"))
    for name in ("like", "own"):
        assert "--like PARENT --extend-vocab" in refusal(tune(name, extend_vocab=True))
    assert "--like PARENT" in refusal(tune("own")) and tune("like").returncode == 0
    tune("text", prepared_data=None, **new_words)
    assert outcome(tmp_path / "like-run") == outcome(tmp_path / "text-run")
    tune("extended", extend_vocab=True)
    tune("grown", prepared_data=None, **new_words, extend_vocab=True)
    assert "x" in json.loads((tmp_path / "extended-run" / "vocab.trg.0.json").read_text())
    assert outcome(tmp_path / "extended-run") == outcome(tmp_path / "grown-run")
    assert "needs --like" in refusal(prepare("alone", "--extend-vocab"))


@pytest.mark.parametrize(
    ("trained", "causes"),
    [
        ("raw", {"tok": "text is lower-cased", "bpe": "text is split into subwords"}),
        ("tok", {"raw": "capital letters", "bpe": "text is split into subwords"}),
        ("bpe", {"raw": "text is raw", "tok": "text is not split"}),
    ],
)
def test_each_form_of_real_text_suits_only_its_own_vocabulary(shared_data, tmp_path, caplog, trained, causes):
    en, de = (shared_data / "multi30k" / f"train.{trained}.{language}.gz" for language in ("en", "de"))
    assert not warnings(call("prepare-data", "-s", en, "-t", de, "-o", tmp_path / "data"))
    tokenizer = TokenizerSet.load(tmp_path / "data").target
    for form in ("raw", "tok", "bpe"):
        caplog.clear()
        check = UnknownTokenCheck(form, tokenizer)
        check.add(read_lines(shared_data / "multi30k" / f"val.{form}.de.gz"))
        check.finish()
        assert causes[form] in caplog.text if form != trained else not caplog.text
