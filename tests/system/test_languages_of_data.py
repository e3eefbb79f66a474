"""A model takes its languages from its files, and all files have one direction."""

import pytest

from sockeye_lite.formats import load_model
from tests.corpus_files import WRITERS
from tests.pretrained import FOLDER
from tests.toy import call, outcome, refusal, reversal_pairs, write_lines

SOURCES, TARGETS = reversal_pairs(60, seed=7)
PAIRS = list(zip(SOURCES, TARGETS, strict=True))
NO_FILES = dict.fromkeys(["source", "target", "validation_source", "validation_target"])


def named(folder, source, target):
    return {
        "source": write_lines(folder / f"train.{source}", SOURCES),
        "target": write_lines(folder / f"train.{target}", TARGETS),
    }


def train(toy, output, **options):
    return call("train", *toy.flags(output, **NO_FILES | {"max_updates": 1} | options))


def languages(result, folder):
    assert result.returncode == 0, result.stderr
    prompt = load_model(folder).tokenizers.prompt
    return prompt.source_lang, prompt.target_lang


@pytest.fixture(scope="module")
def english_to_german(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    assert languages(train(toy, folder / "model", **named(folder, "en", "de")), folder / "model") == ("en", "de")
    return folder / "model"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\n".join(["English\tfr", *map("\t".join, PAIRS)]), ("en", "fr")),
        (WRITERS["xliff-2"](PAIRS), ("en", "de")),
        (WRITERS["po"](PAIRS), (None, "de")),
        ("\n".join(map("\t".join, PAIRS)), (None, None)),
    ],
    ids=range(4),
)
def test_a_model_remembers_the_languages_in_a_file(toy, tmp_path, content, expected):
    result = train(toy, tmp_path / "model", parallel=write_lines(tmp_path / "ice_train.tsv", [content]))
    assert languages(result, tmp_path / "model") == expected


def test_prepared_data_passes_on_the_languages_that_its_folders_share(toy, tmp_path):
    for name, like in (("de", []), ("nl", ["--like", tmp_path / "de"])):
        source, target = named(tmp_path, name, "en").values()
        assert call("prepare-data", "-s", source, "-t", target, "-o", tmp_path / name, *like).returncode == 0
    for name, folders, expected in (("one", ["de"], ("de", "en")), ("both", ["de", "nl"], (None, "en"))):
        result = train(toy, tmp_path / name, prepared_data=[tmp_path / each for each in folders])
        assert languages(result, tmp_path / name) == expected


def test_swapped_files_are_refused(toy, tmp_path, english_to_german):
    files = named(tmp_path, "en", "de")
    swapped = {"source": files["target"], "target": files["source"]}
    for options in (
        files | {f"validation_{side}": path for side, path in swapped.items()},
        swapped | {"source_lang": "en", "target_lang": "de"},
        swapped | {"params": english_to_german},
    ):
        assert "this is de to en, but the model is for en to de" in refusal(train(toy, tmp_path / "model", **options))
    result = train(toy, tmp_path / "model", **swapped, params=english_to_german, source_lang="de", target_lang="en")
    assert languages(result, tmp_path / "model") == ("de", "en")


def test_a_child_has_the_languages_of_its_own_files(toy, tmp_path, english_to_german):
    for names, expected in ((("es", "hch"), ("es", "hch")), (("src", "trg"), ("en", "de"))):
        result = train(toy, tmp_path / names[0], **named(tmp_path, *names), params=english_to_german)
        assert languages(result, tmp_path / names[0]) == expected


def test_the_files_choose_the_codes_of_a_multilingual_parent(tmp_path):
    source, target = named(tmp_path, "de", "en").values()
    flags = ["--params", FOLDER / "nllb", "-s", source, "-t", target, "--max-updates", 1, "--threads", 1]
    for name, given in (("named", []), ("flags", ["--source-lang", "deu_Latn", "--target-lang", "eng_Latn"])):
        result = call("train", *flags, *given, "--decode-and-evaluate", 0, "-o", tmp_path / name)
        assert result.returncode == 0, result.stderr
    assert outcome(tmp_path / "named") == outcome(tmp_path / "flags")


def test_tables_in_both_directions_train_and_resume_as_one(toy, tmp_path):
    first = write_lines(tmp_path / "a.tsv", ["en\tde", *map("\t".join, PAIRS[:30])])
    second = write_lines(tmp_path / "b.tsv", ["de\ten", *(f"{target}\t{source}" for source, target in PAIRS[30:])])
    train(toy, tmp_path / "expected", **named(tmp_path, "en", "de"), max_updates=8)
    for updates in (4, 8):
        assert train(toy, tmp_path / "model", parallel=[first, second], max_updates=updates).returncode == 0
    assert outcome(tmp_path / "model") == outcome(tmp_path / "expected")
