import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.xml import FORBIDDEN, read_elements
from tests.corpus_files import tmx, tmx_of

SALT = [("salt", "Salz")]
THREE = tmx_of([{"FR-fr": "sel", "de_DE": "Salz", "en-US": "salt"}, {"en-US": "oil", "fr": "huile"}], "EN-US")


def test_the_header_names_the_source_in_any_order_and_case(read):
    assert read(tmx([("salt & oil", "Salz & Öl")])) == [("salt & oil", "Salz & Öl")]
    assert read(tmx(SALT).replace("xml:lang", "lang").replace("1.4", "1.1")) == SALT


@pytest.mark.parametrize("code", ["de", "DE-de", "de_DE", "deu", "deu_Latn", "ger"])
def test_any_code_of_a_language_chooses_it(read, caplog, code):
    assert read(THREE, target_lang=code) == read(THREE, source_lang="en_XX", target_lang=code) == SALT
    assert "from en-US to de_DE. Pairs kept: 1. Skipped: 1 without both languages (first at line 3)." in caplog.text


def test_one_flag_turns_two_languages_round(read):
    assert read(tmx(SALT), source_lang="de") == read(tmx(SALT), target_lang="en") == [("Salz", "salt")]


@pytest.mark.parametrize(
    ("content", "options", "found"),
    [
        (THREE, {}, "FR-fr, de_DE, en-US, fr"),
        (THREE, {"target_lang": "it"}, "FR-fr, de_DE, en-US, fr"),
        (THREE, {"target_lang": "de-CH"}, "FR-fr, de_DE, en-US, fr"),
        (tmx(SALT), {"source_lang": "it"}, "DE-de, en"),
        (tmx(SALT).replace('srclang="en"', 'srclang="*all*"'), {}, "DE-de, en"),
        (tmx_of([{"en": "a", "de": "b"}] * 5000 + [{"en": "a", "fr": "c"}]), {}, "en, de, fr"),
    ],
    ids=range(6),
)
def test_an_unclear_direction_names_the_languages_and_flags(read, content, options, found):
    with pytest.raises(InputError, match=f"found are {found}\\. .*--source-lang and --target-lang"):
        read(content, **options)


def test_regions_and_scripts_of_one_language(read):
    assert read(tmx_of([{"en-US": "a", "de-DE": "b"}, {"en-GB": "c", "de-AT": "d"}], "en-US")) == [
        ("a", "b"),
        ("c", "d"),
    ]
    assert read(tmx_of([{"en-GB": "colour", "en-US": "color"}], "en-US")) == [("color", "colour")]
    chinese = tmx_of([{"en": "book", "zh-CN": "书", "zh-TW": "書"}])
    assert read(chinese, target_lang="zho_Hant") == [("book", "書")]
    with pytest.raises(InputError, match=r"zh could be zh-CN or zh-TW.*--target-lang"):
        read(chinese)


def test_later_corpora_follow_the_direction_of_the_first(read):
    assert read(tmx(SALT), tmx(SALT).replace('srclang="en"', 'srclang="de"'), THREE) == SALT * 3


def test_notes_and_properties_are_not_text(read):
    assert read(tmx(SALT).replace("<seg>", '<note>n</note><prop type="x">p</prop><seg><!-- c -->')) == SALT


@pytest.mark.parametrize(
    ("declared", "saved"),
    [
        ("UTF-16", "utf-16"),
        ("UTF-16", "utf-8"),
        ("ISO-8859-7", "iso-8859-7"),
        ("Shift_JIS", "shift_jis"),
    ],
)
def test_encodings_and_an_ordinary_doctype(read, declared, saved):
    prolog = f'<?xml version="1.0" encoding="{declared}"?>\r\n<!-- x -->\r\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\r\n'
    assert read((prolog + tmx([("salt", "αλατι")])).encode(saved)) == [("salt", "αλατι")]


def test_no_other_file_is_opened(read, tmp_path):
    (tmp_path / "own.dtd").write_text('<!ENTITY e "text">')
    for doctype in (f'SYSTEM "{tmp_path}/own.dtd"', f'[<!ENTITY e SYSTEM "{tmp_path}/own.dtd">]'):
        with pytest.raises(InputError, match="entity 'e' is refused"):
            read(f"<!DOCTYPE tmx {doctype}>" + tmx_of([{"en": "&e;", "de": "b"}]))


BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'<!DOCTYPE x [<!ENTITY e0 "ha">{BOMB}]>' + tmx_of([{"en": "&e12;", "de": "b"}]), "entity 'e0' is refused"),
        (tmx_of([{"en": "<hi>" * 100_000, "de": "b"}]), "line 2: .*100 levels"),
        (tmx_of([{"en": "a" * 5_000_000, "de": "b"}]), "limit of 4 MiB"),
        (tmx_of([{"en": "a" * 1_000_001, "de": "b"}]), "limit of 1,000,000"),
        ("\n\n" + tmx_of([{"en": "a & b", "de": "b"}]), "line 4: not well-formed"),
        (tmx(SALT)[:-9], "ends too early"),
        (tmx([("oil", "Öl")]).encode("latin-1"), "line 2: not valid UTF-8"),
        (tmx([]), "no entries"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("character", ["&#x1E;", "&#0;", "\x1e", "&#xD83D;&#xDE00;", "\uffff"])
def test_a_character_that_xml_forbids_costs_one_unit(read, caplog, character):
    assert read(tmx_of([{"en": f"a{character}b", "de": "c"}, {"en": "&#xE9;&#10;d", "de": "e"}])) == [("é d", "e")]
    assert "1 with a control character (first at line 2)" in caplog.text


def test_such_a_character_is_found_wherever_a_block_ends():
    content = "<tu>a&#x1E;&amp;b</tu>"
    for cut in range(1, len(content)):
        (unit,) = read_elements("file", [content[:cut], content[cut:]], ["tu"])
        assert unit.plain_text() == f"a{FORBIDDEN * 6}&b"
