import pytest

from tests.corpus_files import po_header

KEPT = '\n#, fuzzy\nmsgid "oil"\nmsgstr "Essig"\n\nmsgid "a"\nmsgstr ""\n"b"\n\n#~ msgid "old"\n#~ msgstr ""\n'
ENTRY = '\n# mine\n{}#: main.c:1\n#, c-format\nmsgctxt "c"\nmsgid ""\n" say \\"%s\\"\\n"\n"\\tnow\\n"\nmsgstr ""\n{}'
PLURAL = '\n{}msgid "one file"\nmsgid_plural "%d files"\n'
MARK = "# Machine translation\n"


def test_only_missing_translations_are_added(translated):
    after = po_header() + ENTRY.format(MARK, '" SAY \\"%s\\"\\n"\n"\\tNOW\\n"\n') + KEPT
    assert translated(po_header() + ENTRY.format("", "") + KEPT) == after
    assert translated.lines == ['say "%s"', "now"]
    assert translated(after) == after


@pytest.mark.parametrize(
    ("language", "rule", "forms"),
    [
        ("de", "nplurals=2; plural=(n != 1);", ["ONE FILE", "%d FILES"]),
        ("ja", "nplurals=1; plural=0;", ["%d FILES"]),
        ("ru", "nplurals=3; plural=", ["%d FILES"] * 3),  # the first form also counts 21 files
    ],
)
def test_a_template_gets_the_languages_header_and_plural_forms(translated, language, rule, forms):
    template = po_header("", "nplurals=INTEGER; plural=EXPRESSION;", "CHARSET")
    output = translated(template + PLURAL.format("") + 'msgstr[0] ""\nmsgstr[1] ""\n', language)
    assert output.startswith(po_header(language, rule).removesuffix('\\n"\n'))
    assert output.endswith(PLURAL.format(MARK) + "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms)))


def test_another_encoding_becomes_utf_8(translated):
    content = po_header(charset="ISO-8859-1") + '\nmsgid "é"\nmsgstr ""\n'
    assert translated(content.encode("latin-1")) == po_header() + f'\n{MARK}msgid "é"\nmsgstr "É"\n'


def test_a_sentence_that_is_wrapped_is_translated_whole(translated):
    output = translated(po_header() + 'msgid "a dog\\nruns on.\\n  -v  more"\nmsgstr ""')
    assert translated.lines == ["a dog runs on.", "-v", "more"]
    assert output.endswith('msgstr ""\n"A DOG\\n"\n"RUNS ON.\\n"\n"  -V  MORE"')


def test_an_entry_whose_format_may_be_broken_is_fuzzy(translated, caplog):
    output = translated(po_header() + '#, c-format\nmsgid "all"\nmsgstr ""\n', model=lambda _: "100 %")
    assert "#, fuzzy, c-format\n" in output and "line 6: marked fuzzy" in caplog.text
