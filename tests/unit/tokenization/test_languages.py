import pytest

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.languages import find_language, language_tag, matches

NLLB = [
    "arb_Arab",
    "arb_Latn",
    "ary_Arab",
    "pes_Arab",
    "prs_Arab",
    "swh_Latn",
    "lvs_Latn",
    "zho_Hans",
    "zho_Hant",
    "yue_Hant",
    "srp_Cyrl",
    "nob_Latn",
    "nno_Latn",
    "aka_Latn",
    "twi_Latn",
    "tgl_Latn",
    "kor_Hang",
    "pbt_Arab",
    "azj_Latn",
    "azb_Arab",
    "crh_Latn",
    "deu_Latn",
]


@pytest.mark.parametrize(
    "case",
    [
        "ar:arb_Arab",
        "ar-EG:arb_Arab",
        "fa:pes_Arab",
        "fa-AF:prs_Arab",
        "sw:swh_Latn",
        "lv:lvs_Latn",
        "zh:zho_Hans",
        "zh-CN:zho_Hans",
        "zh_TW:zho_Hant",
        "zh-HK:zho_Hant",
        "sr:srp_Cyrl",
        "no:nob_Latn",
        "nn:nno_Latn",
        "ak:aka_Latn",
        "tw:twi_Latn",
        "tl:tgl_Latn",
        "ko-KR:kor_Hang",
        "ps:pbt_Arab",
        "az:azj_Latn",
        "crh:crh_Latn",
        "DE-at:deu_Latn",
    ],
)
def test_a_usual_code_finds_the_usual_variety(case):
    wanted, code = case.split(":")
    assert find_language(wanted, NLLB, "--target-lang") == code


def test_the_codes_of_other_families_are_found():
    codes = ["de_DE", "en_XX", "ar_AR", "fr", "cmn_Hans", "cmn_Hant", "pt_BR", "pt_PT"]
    wanted = {"DE-at": "de_DE", "deu": "de_DE", "en-GB": "en_XX", "ar": "ar_AR", "fra": "fr", "zh-TW": "cmn_Hant"}
    assert {each: find_language(each, codes, "--target-lang") for each in wanted} == wanted
    with pytest.raises(InputError, match="--target-lang pt could be pt_BR, pt_PT"):
        find_language("pt", codes, "--target-lang")


@pytest.mark.parametrize(("wanted", "code"), [("sr-Latn", "srp_Cyrl"), ("sr@latin", "sr"), ("zh-TW", "zh_CN")])
def test_another_script_never_matches(wanted, code):
    assert not matches(wanted, code) and not matches(wanted, language_tag(code))
    with pytest.raises(InputError, match="is no language of this model"):
        find_language(wanted, [code], "--target-lang")
