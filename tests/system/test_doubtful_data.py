"""Data that would train a wrong model, or flatter one, is mended or refused."""

import dataclasses
import stat

import pytest

from sockeye_lite import InputError
from sockeye_lite.training.run_data import RunDataOptions, load_run_data
from tests.toy import call, metrics_of, outcome, refusal, reversal_pairs, write_lines

SOURCES, TARGETS = zip(*dict(zip(*reversal_pairs(330, seed=11), strict=True)).items(), strict=True)


def files(folder, sources=SOURCES, targets=TARGETS, prefix=""):
    sides = {f"{prefix}source": sources, f"{prefix}target": targets}
    return {name: write_lines(folder / name, lines) for name, lines in sides.items()}


def prepare(folder, *flags, **sides):
    source, target = files(folder, **sides).values()
    return call("prepare-data", "-s", source, "-t", target, "-o", folder / "data", *flags)


def load(resumed=None, **options):
    """Returns the data of a new run, or of one that resumes with the data `resumed`."""
    earlier = {"resumed": resumed.tokenizers, "recipe": resumed.recipe} if resumed else {"resumed": None}
    return load_run_data(RunDataOptions(**options), parent=None, extend=False, **earlier)


def training_pairs(data):
    (corpus,) = data.corpora
    blocks = (corpus.texts(corpus.block(number)) for number in range(corpus.blocks))
    return [pair for sides in blocks for pair in zip(*sides, strict=True)]


@pytest.mark.parametrize(
    ("missing", "last", "evidence"), [(20, "a", "from about line 1, lengths"), (-5, "", "text on the last line")]
)
def test_a_missing_line_is_refused_even_if_the_counts_agree(tmp_path, missing, last, evidence):
    targets = [*TARGETS[:missing], *TARGETS[missing + 1 :], last]
    assert evidence in refusal(prepare(tmp_path, targets=targets))
    assert not (tmp_path / "data").exists()
    assert prepare(tmp_path, "--input-format", "text", targets=targets).returncode == 0


def test_lengths_that_follow_a_pattern_are_no_shift(tmp_path):
    assert prepare(tmp_path, sources=["a", "a b c"] * 60, targets=["a b c", "a"] * 60).returncode == 0


def test_a_limit_that_drops_much_of_the_data_must_be_the_users(toy, tmp_path):
    lines = [*(" ".join([line] * 60) for line in SOURCES[:90]), *SOURCES[90:120]]
    assert "90 of the 120 training pairs are longer" in refusal(prepare(tmp_path, sources=lines, targets=lines))
    assert prepare(tmp_path, "--max-seq-len", 99, sources=lines, targets=lines).returncode == 0
    flags = toy.flags(tmp_path / "run", **files(tmp_path, lines, lines), max_updates=1)
    assert "Raise --max-seq-len" in refusal(call("train", *flags))
    assert call("train", *flags, "--max-seq-len", 99).returncode == 0


def test_validation_pairs_leave_training_also_when_it_resumes(toy, tmp_path):
    options = files(tmp_path) | files(tmp_path, SOURCES[:30], TARGETS[:30], "validation_")
    toy.train(tmp_path / "whole", **options, max_updates=None, max_num_epochs=1)
    assert metrics_of(tmp_path / "whole")[-1]["samples"] == len(SOURCES) - 30
    for updates in (4, "none"):
        toy.train(tmp_path / "resumed", **options, max_updates=updates, max_num_epochs=1)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "whole")
    assert training_pairs(load(**options)) == list(zip(SOURCES[30:], TARGETS[30:], strict=True))


def test_validating_on_the_training_data_is_refused(toy, tmp_path):
    flags = toy.flags(tmp_path / "run", validation_source=toy.source, validation_target=toy.target)
    assert "learning them by heart" in refusal(call("train", *flags))


def test_each_variant_is_trained_on_and_counts_as_right(tmp_path):
    lexicon = write_lines(tmp_path / "lexicon", [f"w{number}\t/a{number}/, /b{number}/" for number in range(100)])
    data = load(parallel=lexicon, validation_split=10)
    validation, trained = data.validation_sets["val"], training_pairs(data)
    unseen = {int(word[1:]) for word in validation.sources}
    assert trained == [(f"w{n}", f"/{letter}{n}/") for n in range(100) if n not in unseen for letter in "ab"]
    given = load(parallel=write_lines(tmp_path / "other", ["x\t/y/"]), validation_parallel=lexicon)
    for held in (validation, given.validation_sets["val"]):
        for number, word in enumerate(held.sources):
            assert sorted(held.accepted(number)) == [f"/a{word[1:]}/", f"/b{word[1:]}/"]


def test_held_out_sources_are_as_the_user_wrote_them(tmp_path):
    held = load(**files(tmp_path), source_prefix="turn it:", num_words=6).validation_sets["val"]
    assert set(zip(held.sources, held.references, strict=True)) <= set(zip(SOURCES, TARGETS, strict=True))


def test_prepared_data_is_no_more_readable_than_its_text(tmp_path):
    source, target = files(tmp_path).values()
    target.chmod(0o600)
    call("prepare-data", "-s", source, "-t", target, "-o", tmp_path / "data")
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [tmp_path / "data", *(tmp_path / "data").iterdir()]}
    assert modes == {0o700, 0o600}


def test_a_run_that_began_under_the_first_rules_resumes_on_its_data(tmp_path):
    tables = {
        "a": ["en\tde", "vase(2)\t/ves/, /vaz/", "dog\t/dog/"],
        "b": ["de\ten", "Katze\tcat"],
        "c": ['{"fr": "chien", "en": "dog"}'],
        "d": ["source_lang\ttarget_lang\tsource_string\ttarget_string", "en\tde\tdog\tHund"],
    }
    paths = [write_lines(tmp_path / name, lines) for name, lines in tables.items()]
    options = {"parallel": paths, "validation_parallel": paths[0]}
    begun = load(**options, legacy=True)
    resumed = load(
        dataclasses.replace(begun, recipe={"subwords": "extensible", "split": None, "legacy": True}), **options
    )
    expected = [tuple(line.split("\t")) for line in [*tables["a"][1:], "Katze\tcat", "dog\tchien", "en\tde"]]
    assert training_pairs(resumed) == expected
    assert load(resumed, **options).fingerprints == resumed.fingerprints == begun.fingerprints
    with pytest.raises(InputError):
        load(**options)
