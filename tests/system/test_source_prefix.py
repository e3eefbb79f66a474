"""--source-prefix and the languages, for a model that is trained from scratch and for imported ones."""

import numpy as np
import pytest

from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER
from tests.toy import as_flags, call, outcome, read_lines, refusal, write_lines

PREFIX = "turn rôund:"


@pytest.mark.parametrize("subwords", ["none", "bpe:40"])
def test_training_with_a_prefix_equals_training_on_prefixed_files(toy, tmp_path, subwords):
    by_hand = {
        name: write_lines(tmp_path / name, [f"{PREFIX} {line}" for line in read_lines(path)])
        for name, path in (("source", toy.source), ("validation_source", toy.val_source))
    }
    toy.train(tmp_path / "by-hand", subwords=subwords, max_updates=4, **by_hand)
    toy.train(tmp_path / "flag", subwords=subwords, max_updates=4, source_prefix="turn ro\u0302und: ", source_lang="en")
    assert outcome(tmp_path / "flag") == outcome(tmp_path / "by-hand")

    lines, targets = ["a b c", "d e"], ["c b a", "e d"]
    wanted = Translator.load(tmp_path / "by-hand", threads=1).score([f"{PREFIX} {line}" for line in lines], targets)
    assert Translator.load(tmp_path / "flag", threads=1).score(lines, targets) == wanted
    assert Translator.load(tmp_path / "by-hand", source_prefix=PREFIX, threads=1).score(lines, targets) == wanted
    assert Translator.load(tmp_path / "flag", source_prefix="", threads=1).score(lines, targets) != wanted
    assert load_model(tmp_path / "flag").tokenizers.prompt.source_lang == "en"
    assert "--source-prefix was" in refusal(
        call("train", *toy.flags(tmp_path / "flag", subwords=subwords, source_prefix="x", source_lang="en"))
    )


def test_a_prefix_of_invalid_bytes_is_refused():
    assert "--source-prefix is not valid UTF-8" in refusal(
        call("translate", "-m", FOLDER / "t5", "--source-prefix", "\udcff")
    )


@pytest.mark.parametrize("name", ["t5", "bart", "byt5"])
def test_the_prefix_of_an_imported_model_gives_the_ids_of_the_joined_text(name):
    def scores(lines, **prompt):
        return Translator.load(FOLDER / name, threads=1, **prompt).score(lines, ["die Katze"])

    assert scores(["the cat"], source_prefix="old: ") == scores(["old: the cat"]) != scores(["the cat"])


def test_each_piece_of_a_long_line_gets_the_prefix_and_a_blank_line_none(reverser):
    translator = Translator.load(reverser, source_prefix="j i", max_input_len=5, threads=1)
    pieces = Translator.load(reverser, threads=1).translate(["j i a b c", "j i d e"])
    assert translator.translate(["a b c d e", " "]) == [" ".join(pieces), ""]
    ((best,),) = translator.translate_nbest(["a b c"], attention=True)
    ((by_hand,),) = Translator.load(reverser, threads=1).translate_nbest(["j i a b c"], attention=True)
    assert best.source_tokens == ["a", "b", "c"]
    np.testing.assert_array_equal(best.attention, by_hand.attention[:, 2:])


def test_each_piece_of_a_long_line_keeps_its_language_tag():
    translator = Translator.load(FOLDER / "marian-separate", threads=1)
    limit = 1 + len(translator.translate_nbest([">>nld<< the cat"])[0][0].source_tokens)
    (piece,) = translator.translate([">>nld<< the cat"])
    assert translator.translate([">>nld<< the cat the cat"], max_input_len=limit) == [f"{piece} {piece}"]


def test_the_pieces_of_a_model_that_writes_bytes_are_joined_by_a_space():
    translator = Translator.load(FOLDER / "byt5", source_prefix="old", threads=1)
    (piece,) = translator.translate(["the-cat."])
    assert translator.translate(["the-cat.the-cat."], max_input_len=12) == [f"{piece} {piece}"]


def test_a_prefix_or_language_that_cannot_work_is_not_passed_over(reverser, toy, tmp_path):
    flags = ["-m", reverser, "-i", write_lines(tmp_path / "input", ["a b"]), "--threads", 1]
    assert "leaves no room" in refusal(call("translate", *flags, "--source-prefix", "a b", "--max-input-len", 2))
    assert "does not know all tokens" in refusal(call("translate", *flags, "--source-prefix", "zebra"))
    assert "--target-lang de has no effect" in call("translate", *flags, "--target-lang", "de").stderr
    with_factors = toy.flags(tmp_path / "model", source_factors=toy.source, source_prefix="a")
    assert "--source-prefix has no source factors" in refusal(call("train", *with_factors))


def test_cross_validation_gives_each_fold_the_prefix_and_the_languages(toy, tmp_path):
    lines = write_lines(tmp_path / "lines", ["the cat", "the old door", "red river", "small bird"] * 2)
    options = {"source": lines, "target": lines, "params": FOLDER / "nllb", "output": tmp_path / "folds", "folds": 2}
    prompt = {"source_prefix": "null", "source_lang": "en", "target_lang": "de"}
    result = call("cross-validate", *as_flags(options | prompt), "--max-updates", 1, "--threads", 1)
    assert result.returncode == 0, result.stderr
    folds = [path.parent for path in (tmp_path / "folds").rglob("params.best")]
    assert [load_model(fold).tokenizers.prompt.given() for fold in folds] == [prompt] * 2
