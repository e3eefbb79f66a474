import io
import re

import pytest
from babel.messages.pofile import read_po

from sockeye_lite import InputError
from sockeye_lite.data_io.files.po import machine_comment
from tests.corpus_files import po, po_header

KEPT = '\n#, fuzzy\nmsgid "oil"\nmsgstr "Essig"\n\nmsgid "a"\nmsgstr ""\n"b"\n\n#~ msgid "old"\n#~ msgstr ""\n'
ENTRY = '\n# mine\n{}#: main.c:1\n#, c-format\nmsgctxt "c"\nmsgid ""\n" say \\"%s\\"\\n"\n"\\tnow\\n"\nmsgstr ""\n{}'
PLURAL = '\n{}msgid "one file"\nmsgid_plural "%d files"\n'


def mark(*translations):
    return machine_comment(translations) + "\n"


def messages(text):
    """The translations by their sources, as Babel reads them."""
    return {each.id: each.string for each in read_po(io.StringIO(text)) if each.id}


def template(*sources):
    return po_header("") + "".join(f'\nmsgid "{source}"\nmsgstr ""\n' for source in sources)


def test_only_missing_translations_are_added(translated):
    after = po_header() + ENTRY.format(mark(' SAY "%s"\n\tNOW\n'), '" SAY \\"%s\\"\\n"\n"\\tNOW\\n"\n') + KEPT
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
    assert output.endswith(
        PLURAL.format(mark(*forms)) + "".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms))
    )


def test_another_encoding_becomes_utf_8(translated):
    content = po_header(charset="ISO-8859-1") + '\nmsgid "é"\nmsgstr ""\n'
    assert translated(content.encode("latin-1")) == po_header() + f'\n{mark("É")}msgid "é"\nmsgstr "É"\n'


def test_a_sentence_that_is_wrapped_is_translated_whole(translated):
    output = translated(po_header() + 'msgid "a dog\\nruns on.\\n  -v  more"\nmsgstr ""')
    assert translated.lines == ["a dog runs on.", "-v", "more"]
    assert output.endswith('msgstr ""\n"A DOG\\n"\n"RUNS ON.\\n"\n"  -V  MORE"')


def test_an_entry_whose_format_may_be_broken_is_fuzzy(translated, caplog):
    output = translated(po_header() + '#, c-format\nmsgid "all"\nmsgstr ""\n', model=lambda _: "100 %")
    assert "#, fuzzy, c-format\n" in output and "'all' is marked fuzzy" in caplog.text


def test_each_plural_form_is_translated_with_a_number_that_takes_it(translated):
    def polish(line):
        return {"2 files": "2 pliki", "5 files": "5 plików", "one file": "jeden plik"}.get(line, "%d plikach")

    content = po_header("") + PLURAL.format("") + 'msgstr[0] ""\nmsgstr[1] ""\n'
    assert [*messages(translated(content, "pl", polish)).values()] == [("jeden plik", "%d pliki", "%d plików")]


@pytest.mark.parametrize("language", ["de", ""])
@pytest.mark.parametrize(
    "header", ["# Title\n#, fuzzy\n" + po_header("", "nplurals=INTEGER; plural=EXPRESSION;", "CHARSET"), ""]
)
def test_babel_compiles_a_translated_template(translated, header, language):
    catalogue = read_po(io.StringIO(translated(header + '\nmsgid "a"\nmsgstr ""\n', language)))
    assert not catalogue.fuzzy and catalogue["a"].string == "A" and not catalogue["a"].fuzzy
    assert (catalogue.locale_identifier or "", catalogue.num_plurals) == (language, 2)


def test_an_entry_stays_empty_if_the_model_gives_nothing(translated):
    content = po([("a", ""), ("b\tc", "")])
    assert translated(content, model=lambda line: "X" if line == "b" else "") == content


def test_escaped_bytes_are_decoded_and_control_codes_kept(translated):
    output = translated(template(r"\033[1mcaf\303" + '"\n"' + r"\251\x1b[0m a\a\\033"))
    assert output.endswith('msgstr "\\033[1mCAFÉ\\033[0m A\\a\\\\033"\n')


def test_escaped_bytes_of_another_encoding_keep_their_meaning(translated):
    content = po_header(charset="ISO-8859-1") + '\nmsgid "caf\\351"\nmsgstr ""\n\nmsgid "\\\\351"\nmsgstr "\\xe4"\n'
    assert messages(translated(content)) == {"café": "CAFÉ", "\\351": "ä"}


@pytest.mark.parametrize(("named", "own"), [("fr", "de"), ("French", "de"), ("zh_TW", "zh"), ("sr@latin", "srp_Cyrl")])
def test_a_catalogue_of_another_language_is_refused(translated, named, own):
    with pytest.raises(InputError, match=r"is to be translated into .*, but the model translates into"):
        translated(po_header(named) + '\nmsgid "a"\nmsgstr ""\n', own)


@pytest.mark.parametrize(
    ("name", "named", "written"), [("a.po", "de_AT", "de_AT"), ("a.po", "LANGUAGE", "de_DE"), ("a.pot", "en", "de_DE")]
)
def test_a_region_or_a_templates_language_is_no_mismatch(translated, name, named, written):
    output = translated(po_header(named) + '\nmsgid "a"\nmsgstr ""\n', "de_DE", name=name)
    assert output.startswith(po_header(written)) and messages(output) == {"a": "A"}


def test_what_people_wrote_in_the_output_stays(translated):
    old = "# By Ann\n" + po([("salt", "Salz"), ("gone", "weg")]) + '\n#, fuzzy\nmsgid "oil"\nmsgstr "Essig"\n'
    rest = '\n# Ask Bo\nmsgid "rice"\nmsgstr ""\n\n#~ msgid "tea"\n#~ msgstr "Tee"\n'
    new = f'\n# Ask Bo\n{mark("RICE")}msgid "rice"\nmsgstr "RICE"\n\nmsgid "tea"\nmsgstr "Tee"\n'
    output = translated(template("jam", "oil", "rice", "salt", "tea"), onto=old + rest)
    assert output == old + new + f'\n{mark("JAM")}msgid "jam"\nmsgstr "JAM"\n'


def test_a_second_run_redoes_only_what_nobody_corrected(translated):
    first = translated(template("a", "b", "c"), "de")
    assert translated(template("a", "b", "c"), "de", onto=first) == first
    second = translated(template("a", "b"), "de", lambda _: "new", onto=first.replace('"B"', '"mine"'))
    assert messages(second) == {"a": "new", "b": "mine"}
    unsure = re.sub(r" \(checksum \w+\)", "", first)
    assert translated(template("a"), "de", lambda _: "new", onto=unsure) == unsure


@pytest.mark.parametrize(
    ("content", "problem"),
    [(po([("salt", "Sole")]), "line 7 has another translation"), (po_header("fr") + "\n", "not in French")],
)
def test_catalogues_that_disagree_are_not_merged(translated, content, problem):
    with pytest.raises(InputError, match=problem):
        translated(content, onto=po([("salt", "Salz")]))
