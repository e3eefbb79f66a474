import pytest

from sockeye_lite import InputError
from tests.corpus_files import po, po_header

ENTRIES = r"""# A comment
#: main.c:1
msgctxt "kitchen"
msgid "salt"
msgstr "Salz"

#,fuzzy,c-format
#| msgid "vinegar"
msgid "oil"
msgstr "Essig"

msgid "rice"
msgstr ""
msgid ""
"two\n"
"\"lines\""
msgstr "zwei\tZeilen\\n\n"

#~ msgid "old"
#~ msgstr "alt"
# The end
"""
PLURAL = '\nmsgid "a file"\nmsgid_plural "%d files"\n'


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_only_current_translations_are_kept(read, caplog, line_end):
    assert read(ENTRIES.replace("\n", line_end)) == [("salt", "Salz"), ('two "lines"', "zwei Zeilen\\n")]
    assert "1 fuzzy (first at line 7), 1 untranslated (first at line 12), 1 obsolete (first at line 19)" in caplog.text


@pytest.mark.parametrize(
    ("rule", "forms", "expected"),
    [
        ("nplurals=2; plural=n != 1;", "ab", "ab"),
        ("nplurals=1; plural=0;", "a", "aa"),
        ("nplurals=4; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : 3;", "abcd", "bd"),
        ("nplurals=2; plural=exit();", "ab", "ab"),
    ],
)
def test_the_plural_rule_says_which_forms_translate_singular_and_plural(read, rule, forms, expected):
    content = po_header("xx", rule) + PLURAL + "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms))
    assert read(content) == list(zip(["a file", "%d files"], expected, strict=True))


def test_the_header_gives_the_encoding_and_the_target_language(read):
    content = po([("oil", "Öl")]).replace("UTF-8", "ISO-8859-1").encode("latin-1")
    assert read(content) == read(content, source_lang="en") == [("oil", "Öl")]
    assert read(content, source_lang="de", target_lang="en") == [("Öl", "oil")]
    with pytest.raises(InputError, match="found are de"):
        read(content, target_lang="fr")


@pytest.mark.parametrize(
    ("end", "message"),
    [
        ('msgid "a"\nmsgstr "cut', "line 10: .*not valid"),
        ('msgid "a"\n', "line 9: .*cut off"),
        ('msgid "a"\nmsgid "b"\nmsgstr "c"', "line 9: .*no valid PO entry"),
    ],
)
def test_damage_is_refused_with_its_line(read, end, message):
    with pytest.raises(InputError, match=message):
        read(po([("oil", "Öl")]) + end)


def test_a_template_has_no_pairs(read):
    with pytest.raises(InputError, match=r"no pair.*1 untranslated"):
        read(po([("oil", "")]))
