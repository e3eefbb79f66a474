"""One model for several languages, from files that name them. Its German reverses a line, and its French copies it."""

import re

import pytest

import sockeye_lite
from tests.serving import serving
from tests.toy import ToyTask, call, metrics_of, outcome, refusal, reversal_pairs, write_lines

NO_VALIDATION = {"validation_source": None, "validation_target": None}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, (sources, reversed_) = tmp_path_factory.mktemp("languages"), reversal_pairs(1200, 1, longest=4)
    lines = {"a.en": sources, "a.de": reversed_, "b.en": sources[:300], "b.fr": sources[:300]}
    paths = [write_lines(folder / name, each) for name, each in lines.items()]
    return {"source": paths[::2], "target": paths[1::2], **NO_VALIDATION}


@pytest.fixture(scope="module")
def trained(toy, files):
    folder = files["source"][0].with_name("model")
    return folder, call("train", *toy.flags(folder, **ToyTask.LEARNS | files | {"max_updates": 375})).stderr


def test_each_language_is_balanced_and_scored(trained):
    folder, log = trained
    assert "from en to de is seen 1 times" in log and "from en to fr is seen 2 times" in log
    assert re.search(r"From en to de: word accuracy \S+ From en to fr: word accuracy", log)
    assert {"perplexity-en_de", "perplexity-en_fr"} <= metrics_of(folder)[-1].keys()


def test_a_flag_a_tag_or_a_catalogue_chooses_the_language(trained, tmp_path):
    model, source = trained[0], write_lines(tmp_path / "in", ["a b c"])
    assert "Give --target-lang" in refusal(call("translate", "-m", model, "-i", source))
    assert "Its codes are de, fr" in refusal(call("translate", "-m", model, "-i", source, "--target-lang", "es"))
    assert call("translate", "-m", model, "-i", source, "--target-lang", "de-AT").stdout == "c b a\n"
    assert sockeye_lite.load(model, threads=1).translate(["<2fr> a b c", "<2de> a b c"]) == ["a b c", "c b a"]

    (folder := tmp_path / "po").mkdir()
    for code in ("de", "fr", "es"):
        write_lines(
            folder / f"{code}.po", ['msgid ""', f'msgstr "Language: {code}\\n"', "", 'msgid "a b c"', 'msgstr ""']
        )
    assert call("translate", "-m", model, "-i", folder, "-o", folder).returncode == 0
    lasts = [(folder / f"{code}.po").read_text().splitlines()[-1] for code in ("de", "fr", "es")]
    assert lasts == ['msgstr "c b a"', 'msgstr "a b c"', 'msgstr ""']


def test_the_server_offers_each_language_with_its_own_memory(trained, tmp_path):
    memory = write_lines(tmp_path / "memory.tsv", ["en\tfr", "a b\toui"])
    with serving("-m", trained[0], "--memory", memory) as client:
        assert [client.translate("a b", target=code) for code in ("de", "fr")] == ["b a", "oui"]


def test_a_child_may_keep_one_language_or_add_one(toy, trained, files, tmp_path):
    spanish = write_lines(tmp_path / "b.es", files["target"][1].read_text().splitlines())
    common = {**NO_VALIDATION, "params": trained[0], "max_updates": 0, "extend_vocab": True}
    toy.train(tmp_path / "one", source=files["source"][0], target=files["target"][0], **common)
    toy.train(tmp_path / "more", source=files["source"], target=[files["target"][0], spanish], **common)
    assert sockeye_lite.load(tmp_path / "one", threads=1).translate("a b c") == "c b a"
    assert list(sockeye_lite.load(tmp_path / "more").translator.tokenizers.source.tags) == ["de", "fr", "es"]


@pytest.mark.parametrize("subwords", ["none", "char"])
def test_such_a_run_resumes_exactly_and_validates_on_files_that_name_a_language(toy, files, tmp_path, subwords):
    sides = zip(("validation_source", "validation_target"), ("en", "fr"), strict=True)
    options = files | {name: write_lines(tmp_path / f"val.{code}", ["j j j j j"]) for name, code in sides}
    for name, updates in (("whole", 8), ("broken", 4), ("broken", 8)):
        toy.train(tmp_path / name, **options, subwords=subwords, max_updates=updates, source_prefix="a")
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
