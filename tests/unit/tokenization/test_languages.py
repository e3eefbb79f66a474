import pytest

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.languages import find_language, language_tag, languages_of_files, matches, with_script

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


@pytest.mark.parametrize(
    ("names", "codes"),
    [
        ("train.en train.de", "en de"),
        ("train.raw.en.gz news.de-en.de.tok", "en de"),
        ("hch-train.es hch-train.hch", "es hch"),
        ("a.zh-TW a.pt_BR", "zh-TW pt_BR"),
        ("en.txt french.txt", "en fr"),
        ("train_en.txt train_ja.txt", "en ja"),
        ("train.eng train.deu", "eng deu"),
    ],
)
def test_files_name_their_languages(names, codes):
    assert languages_of_files(*names.split()) == tuple(codes.split())


@pytest.mark.parametrize(
    "names",
    [
        *("train.src train.trg", "train.src train.de", "train.in train.out", "train.mt train.pe", "a.en a.tgt"),
        *("x.tsv y.tsv", "ice_train.tsv ice_dev.tsv", "src.en-de trg.en-de", "train.source train.target"),
        *("dev.txt val.txt", "train.lem train.tag", "train.from train.to", "63 62", "a.en b.tsv", "a.en a.csv"),
    ],
)
def test_other_names_are_no_languages(names):
    assert languages_of_files(*names.split()) == ("", "")


@pytest.mark.parametrize(
    ("code", "text", "expected"),
    [
        ("zh", "這是一隻貓。", "zh-Hant"),
        ("zh", "这是一只猫。", "zh"),
        ("zh", "中文 OK", "zh"),
        ("zh-CN", "這是一隻貓。", "zh-CN"),
        ("sr", "Ovo je mačka.", "sr-Latn"),
        ("sr", "Дођи Linux школу.", "sr"),
        ("ru", "a b c", "ru"),
    ],
)
def test_the_text_tells_the_script_of_a_bare_code(code, text, expected):
    assert with_script(code, [text]) == expected
