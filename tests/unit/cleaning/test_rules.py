import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sockeye_lite.cleaning.rules import MIN_PAIRS, Rules
from tests.toy_languages import corrections, lexicon, meanings, say, translations, transliterations


def reasons(pairs):
    """Returns the first reason of each pair, by the rules that the pairs themselves teach."""
    sources, targets = zip(*pairs, strict=True)
    findings = Rules(sources, targets).find(sources, targets)
    return [next((name for name, found in findings.items() if found[n]), "") for n in range(len(pairs))]


GOOD = {
    **{language: translations(300, language) for language in ("second", "cyrillic", "han", "thai")},
    "from han": [pair[::-1] for pair in translations(300, "han")],
    "lexicon": lexicon(),
    "transliteration": transliterations(),
    "corrections": corrections(300),
    "headlines": [(say("first", each), say("first", each[:3]).rstrip(".")) for each in meanings(300)],
    "restoring case": [(source.lower().rstrip("."), source) for source, _ in translations(300)],
    "two target scripts": translations(200) + translations(100, "cyrillic", seed=1),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_corpus_loses_nothing(name):
    assert set(reasons(GOOD[name])) == {""}


@pytest.mark.parametrize("language", ["second", "han", "thai"])
def test_each_kind_of_noise_is_named_although_a_quarter_of_the_corpus_is_noise(language):
    cut = "length-ratio" if language == "thai" else "truncated"  # it has no full stop to miss
    spoilers = {
        "copy": lambda each: (say("first", each), say("first", each).upper().replace(".", " !")),
        "swapped": lambda each: (say(language, each), say("first", each)),
        "script": lambda each: (say("first", each), say("cyrillic", each)),
        "language": lambda each: (say("first", each), say("first", each[::-1])),
        cut: lambda each: (say("first", each), say(language, each[:3]).rstrip(".。")),
    }
    noise = [(name, spoil(each)) for name, spoil in spoilers.items() for each in meanings(20, name)]
    found = reasons(GOOD[language] + [pair for _, pair in noise])
    assert found == [""] * 300 + [name for name, _ in noise]


def test_a_lexicon_loses_its_swapped_and_absurd_entries():
    good = lexicon()
    word, phonemes = max(good, key=lambda pair: len(pair[1]))
    assert reasons([*good, (phonemes, word), (word, " ".join([phonemes] * 5))])[-2:] == ["swapped", "length-ratio"]


def test_within_one_language_only_scripts_and_lengths_count():
    (meaning,) = meanings(1, seed=5)
    bad = [(say("first", meaning), say("cyrillic", meaning)), (say("first", meaning), say("first", meaning * 4))]
    assert reasons(corrections(300) + bad) == [""] * 300 + ["script", "length-ratio"]


def test_names_and_numbers_may_be_copied():
    assert set(reasons([*GOOD["second"], ("1984", "1984"), ("Wuxi", "Wuxi"), ("...", "...")])) == {""}


def test_a_long_word_for_a_short_one_is_no_fault_among_sentences():
    assert set(reasons([*GOOD["second"], ("Pat", "Ruselinumeki")])) == {""}


def test_labels_may_be_spelled_out_end_in_a_full_stop_or_be_loanwords():
    def label(language, meaning):
        return say(language, meaning).rstrip(".")

    labels = [
        (label("first", each[: 1 + n % 4]), label("second", each[: 1 + n % 4])) for n, each in enumerate(meanings(300))
    ]
    (long,) = meanings(1, seed=4)
    cases = [
        ("", label("first", long[:1]), label("second", long[:3])),
        ("", label("first", long[:2]), say("second", long[:4])),
        ("", label("first", long[:3]), label("first", long[:3])),
        ("copy", label("first", long), label("first", long)),
        ("length-ratio", label("first", long[:1]), label("second", long)),
    ]
    found = reasons([*labels, *GOOD["second"][:100], *(case[1:] for case in cases)])
    assert found == [""] * 400 + [case[0] for case in cases]


def test_japanese_may_use_any_of_its_scripts_and_mix_in_latin():
    mixed = [(source, target[:4] + "USB" + target[4:]) for source, target in translations(20, "han", seed=1)]
    assert "script" not in reasons(
        [*GOOD["han"], *mixed, ("Computer", "コンピュータ"), ("Wow", "すごい"), ("USB", "USB口")]
    )


@settings(max_examples=20)
@given(st.lists(st.tuples(*[st.text(min_size=1, max_size=8)] * 2), min_size=1, max_size=4))
def test_any_text_is_judged_without_a_numerical_fault(pairs):
    with np.errstate(all="raise"):
        assert len(reasons(pairs * MIN_PAIRS)) == len(pairs) * MIN_PAIRS


def test_real_software_strings_are_hardly_ever_dropped_for_their_length(shared_data):
    with gzip.open(shared_data / "software/de/vlc-l10n.tsv.gz", "rt", encoding="utf-8") as file:
        pairs = [line.rstrip("\n").split("\t") for line in file]
    found = reasons([["Cut", "Ausschneiden"], *pairs])
    assert not found[0] and found.count("truncated") + found.count("length-ratio") < 0.001 * len(pairs)


@pytest.mark.parametrize("language", ["fre", "ice", "ita", "rum"])
def test_real_lexicons_lose_next_to_nothing(shared_data, language):
    lines = (shared_data / "pronunciation" / f"{language}_train.tsv").read_text(encoding="utf-8").splitlines()
    assert np.mean([bool(each) for each in reasons([line.split("\t") for line in lines])]) < 0.005
