import shutil
import subprocess

import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.po import machine_comment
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


def test_escaped_bytes_are_decoded(read):
    assert read(po_header() + 'msgid "caf\\303\\251"\nmsgstr "\\xc3\\x96l \\\\303"\n') == [("café", "Öl \\303")]


def test_a_models_translation_counts_once_it_is_corrected_or_approved(read, caplog):
    comments = {"a": machine_comment(["A"]), "b": machine_comment(["wrong"]), "c": "", "d": "# Machine translation"}
    entries = (f'\n{comment}\nmsgid "{text}"\nmsgstr "{text.upper()}"\n' for text, comment in comments.items())
    assert read(po_header() + "".join(entries)) == [("b", "B"), ("c", "C")]
    assert "2 machine-translated and not approved" in caplog.text


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
@pytest.mark.parametrize(("charset", "order"), [("UTF-8", "little"), ("ISO-8859-1", "big")])
def test_a_compiled_catalogue_has_the_same_pairs(read, charset, order):
    entries = PLURAL + 'msgstr[0] "Datei"\nmsgstr[1] "%d Dateien"\n\nmsgctxt "x"\nmsgid "oil"\nmsgstr "Öl"\n'
    entries += '\n#, c-format\nmsgid "%<PRIu64> kg"\nmsgstr "%<PRIu64> Kilo"\n'
    content = (po_header(charset=charset) + entries).encode(charset)
    command = [shutil.which("msgfmt"), f"--endianness={order}", "-o", "-", "-"]
    compiled = subprocess.run(command, input=content, capture_output=True, check=True, timeout=30).stdout
    assert read(compiled) == read(content) and len(read(content)) == 4
    with pytest.raises(InputError, match="found are de"):
        read(compiled, target_lang="fr")
    with pytest.raises(InputError, match="cut off"):
        read(compiled[:-9])


def test_a_run_that_began_under_the_first_rules_reads_the_same_pairs(read):
    content = po_header() + '# Machine translation\nmsgid "\\303\\251\\a\\\\1"\nmsgstr "a\\tb"\n'
    assert read(content, legacy=True) == [("\\303\\251\\a\\1", "a b")]
