"""Each kind of part can be added by one plugin file, and used through the commands."""

import json

import pytest

from sockeye_lite.data_io import READERS
from sockeye_lite.formats import FORMATS
from sockeye_lite.inference import SCORE_PROCESSORS
from sockeye_lite.tokenization import TOKENIZERS
from tests.toy import ROOT, call, isolate_plugins, outcome, read_lines, refusal, weights_of, write_lines

NO_FILES = {"source": None, "target": None}


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    isolate_plugins(monkeypatch, READERS, FORMATS, SCORE_PROCESSORS, TOKENIZERS)


def plugin(name):
    return ROOT / "examples" / "plugins" / f"{name}.py"


def output_of(command, *arguments):
    result = call(command, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_a_tokenizer_with_its_own_special_ids(toy, tmp_path, monkeypatch):
    model, own = tmp_path / "model", ["--plugin", plugin("tokenizer")]
    text = ["-s", toy.source, "-t", toy.target]
    output_of("prepare-data", *own, *text, "--subwords", "letter-pairs", "-o", tmp_path / "data")
    recipe = {**toy.LEARNS, **NO_FILES, "prepared_data": tmp_path / "data", "word_dropout": 0.01}
    for limit in ({"max_checkpoints": 1}, {"max_checkpoints": "none"}):
        output_of("train", *own, *toy.flags(model, **recipe, **limit))
    assert list(json.loads((model / "vocab.trg.0.json").read_text()))[:3] == ["[END]", "[UNKNOWN]", "[START]"]

    lines = output_of("translate", *own, "-m", model, "-i", toy.val_source, "--output-type", "json_with_attention")
    results = list(map(json.loads, lines))
    assert results[0]["source_tokens"] == [" " + letter for letter in read_lines(toy.val_source)[0].split()]
    assert sum(each["translation"] == line for each, line in zip(results, read_lines(toy.val_target), strict=True)) > 35
    outputs = write_lines(tmp_path / "outputs", [each["translation"] for each in results])
    scores = output_of("score", *own, "-m", model, "-s", toy.val_source, "-t", outputs)
    assert list(map(float, scores)) == pytest.approx([each["score"] for each in results], abs=1e-4)

    monkeypatch.delitem(TOKENIZERS._parts, "letter-pairs")
    assert "--plugin" in refusal(call("translate", "-m", model, "-i", toy.val_source))


def test_a_corpus_reader(toy, tmp_path):
    pairs = zip(read_lines(toy.source), read_lines(toy.target), strict=True)
    corpus = write_lines(tmp_path / "corpus", map(" ||| ".join, pairs))
    assert "column 2" in refusal(call("train", *toy.flags(tmp_path / "own", **NO_FILES, parallel=corpus)))
    output_of("train", *toy.flags(tmp_path / "own", **NO_FILES, parallel=corpus, plugin=plugin("corpus_reader")))
    toy.train(tmp_path / "plain")
    assert outcome(tmp_path / "own") == outcome(tmp_path / "plain")


@pytest.mark.parametrize("name", ["npz", "sockeye-lite"])
def test_a_model_format(toy, reverser, tmp_path, name):
    own, exported = ["--plugin", plugin("model_format")], tmp_path / "exported"
    output_of("export", *own, "-m", reverser, "--format", name, "-o", exported)
    flags = ["-i", toy.val_source, "--output-type", "translation_with_score"]
    assert output_of("translate", *own, "-m", exported, *flags) == output_of("translate", "-m", reverser, *flags)
    output_of("train", *own, *toy.flags(tmp_path / "child", params=exported, max_updates=0))
    for key, array in weights_of(reverser, "params.best").items():
        assert (weights_of(tmp_path / "child")[key] == array).all()


@pytest.mark.parametrize("search", [["-b", 1], ["-b", 4], ["--sample", "-b", 1]])
def test_a_score_processor_on_few_candidates_or_on_all(toy, reverser, monkeypatch, search):
    flags = ["-m", reverser, "-i", toy.val_source, *search]
    avoiding = ["--plugin", plugin("score_processor"), "--score-processors", "avoid", "--avoid-tokens", "a", "b"]
    plain, avoided = output_of("translate", *flags), output_of("translate", *flags, *avoiding)
    assert {"a", "b"} <= set(" ".join(plain).split()) and not {"a", "b"} & set(" ".join(avoided).split())
    monkeypatch.delattr(SCORE_PROCESSORS["avoid"], "max_lowered")
    assert output_of("translate", *flags, *avoiding) == avoided
