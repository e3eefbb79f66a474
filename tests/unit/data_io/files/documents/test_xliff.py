import pytest

from sockeye_lite import InputError
from tests.corpus_files import segmented, trados, xliff_1_of, xliff_2_of

NEW = 'state="needs-review-translation" state-qualifier="mt-suggestion"'
INLINE = '{} <g id="1" x=">">{}</g> &amp; <bpt id="2">&lt;b></bpt>{}<ept id="2">&lt;/b></ept> <x id="3"/>'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "\n  <source>öl</source>\n  <note>n</note>",
            f"\n  <source>öl</source>\n  <target {NEW}>ÖL</target>\n  <note>n</note>",
        ),
        ("<source>a</source><target xml:lang='de' />", f"<source>a</source><target xml:lang='de'  {NEW}>A</target>"),
        ('<source>a</source><target state="new">a</target>', f"<source>a</source><target {NEW}>A</target>"),
        (
            f"<source>{INLINE.format(*'abc')}</source>",
            f"<source>{INLINE.format(*'abc')}</source><target {NEW}>{INLINE.format(*'ABC')}</target>",
        ),
        (
            "<source>a</source><seg-source><mrk>a</mrk></seg-source><target><mrk/></target>",
            f"<source>a</source><seg-source><mrk>a</mrk></seg-source><target {NEW}><mrk>A</mrk></target>",
        ),
        (
            "<source><![CDATA[<g1>a]]><x/></source>",
            f"<source><![CDATA[<g1>a]]><x/></source><target {NEW}>&lt;g1&gt;A<x/></target>",
        ),
    ],
)
def test_version_1_gets_a_target_and_nothing_else(translated, before, after):
    others = (
        '<!-- c --><trans-unit id="k"><source>a</source><target state="new">mine</target></trans-unit>'
        '<group translate="no"><trans-unit id="n"><source>a</source></trans-unit></group>'
    )
    before, after = (xliff_1_of(f"{others}<trans-unit id='1'>{each}</trans-unit>") for each in (before, after))
    assert translated(before) == after
    assert translated(after) == after and translated.lines == []


def test_version_2_gets_a_target_a_state_and_the_language(translated):
    text = '<pc id="1">{}</pc> <ph id="2"/> <mrk id="3" translate="no">Name</mrk>'
    source, target = f"<source>{text.format('a')}</source>", f"<target>{text.format('A')}</target>"
    before = xliff_2_of(f'<unit id="1"><segment state="initial">{source}</segment></unit>', 'srcLang="en"')
    marked = '<segment state="translated" subState="sockeye-lite:mt">'
    assert translated(before, "deu_Latn") == xliff_2_of(f'<unit id="1">{marked}{source}{target}</segment></unit>')


def test_the_output_declares_utf_8(translated):
    content = '<?xml version="1.0" encoding="UTF-16"?>' + xliff_1_of("<trans-unit><source>é</source></trans-unit>")
    output = translated(content.encode("utf-16"))
    assert output.startswith('<?xml version="1.0" encoding="UTF-8"?>') and ">É</target>" in output


def unit(name, source, target=None, marks=""):
    target = "" if target is None else f"<target{marks and ' ' + marks}>{target}</target>"
    return f'\n  <trans-unit id="{name}"><source>{source}</source>{target}</trans-unit>'


@pytest.mark.parametrize(
    ("languages", "model", "message"),
    [
        ('source-language="en" target-language="fr"', ("en", "de"), "into French .*model translates into German"),
        ('source-language="ja" target-language="de"', ("en", "de"), "from Japanese .*model translates from English"),
        ('source-language="en" target-language="fr"', ("", ""), "parts for German .* and for French"),
    ],
)
def test_every_file_must_have_the_models_languages(translated, languages, model, message):
    content = xliff_1_of(unit(1, "a")).replace("</xliff>", f"<file {languages}>{unit(1, 'b')}</file></xliff>")
    with pytest.raises(InputError, match=message):
        translated(content, model[1], source=model[0])


def test_each_marked_segment_is_translated_by_itself(translated):
    sources = ["Picture:", "a black dog"]
    output = translated(xliff_1_of(segmented(sources)))
    assert output == xliff_1_of(segmented(sources, ["PICTURE:", "A BLACK DOG"], f" {NEW}"))
    assert translated.lines == sources


@pytest.mark.parametrize("targets", [["", "mine", ""], [None, "mine", None]])
def test_the_open_segments_of_a_partly_translated_unit_are_filled(translated, targets):
    output = translated(xliff_1_of(segmented("abc", targets)))
    assert output == xliff_1_of(segmented("abc", ["A", "mine", "C"], f" {NEW}"))


def test_a_locked_segment_is_left_and_trados_sees_a_draft(translated):
    before = segmented("abc", ["", "", "c"], after=trados('locked="true"', "", 'conf="Translated"'))
    states = trados('locked="true"', 'conf="Draft" origin="mt"', 'conf="Translated"')
    locked = '<trans-unit id="m" m:locked="true"><source>d</source></trans-unit>'
    assert translated(xliff_1_of(before + locked)) == xliff_1_of(
        segmented("abc", ["", "B", "c"], f" {NEW}", states) + locked
    )


def test_a_protected_span_of_version_2_is_left_also_across_segments(translated):
    def content(a, b):
        first = f'{a} <sm id="m" translate="no"/>Acme &amp; <pc id="1">Sons</pc>'
        return first, f'Ltd<em startRef="m"/> {b}'

    segments = "".join(f"<segment><source>{each}</source></segment>" for each in content("a", "b"))
    output = translated(xliff_2_of(f'<unit id="1">{segments}</unit>'))
    assert all(f"<target>{each}</target>" in output for each in content("A", "B"))


def test_a_copy_in_a_segment_without_a_state_is_translated(translated):
    output = translated(xliff_2_of("<unit><segment><source>a</source><target>a</target></segment></unit>"))
    assert "<target>A</target>" in output


def test_a_segment_gets_no_target_if_the_model_gives_nothing(translated):
    assert translated(xliff_1_of(unit(1, "a")), model=lambda _: "") == xliff_1_of(unit(1, "a"))


@pytest.mark.parametrize(("length", "limit"), [(200_000, "100,000 characters"), (6_000_000, "4 MiB")])
def test_an_endless_unit_is_refused(translated, length, limit):
    with pytest.raises(InputError, match=f"line 3: .*limit of {limit}"):
        translated(xliff_1_of(unit(1, "a" * length)))


def test_the_targets_in_the_output_stay_and_new_units_join_them(translated):
    kept = [unit(1, "a", "mine"), unit(3, "c", "corrected", NEW), unit(9, "gone", "weg")]
    old = kept[0] + kept[1] + unit(4, "old", "OLD", NEW) + unit(5, "e") + kept[2]
    new = "".join(unit(number, source) for number, source in enumerate("zabcde"))
    made = {source: unit(number, source, source.upper(), NEW) for number, source in enumerate("zabcde")}
    expected = made["z"] + kept[0] + made["b"] + kept[1] + made["d"] + made["e"] + kept[2]
    assert translated(xliff_1_of(new), onto=xliff_1_of(old)) == xliff_1_of(expected)


def test_a_models_output_for_another_file_is_replaced(translated):
    content = xliff_2_of("<unit><segment><source>a</source></segment></unit>")
    assert translated(content, onto=xliff_1_of(unit(1, "b", "B", NEW))) == translated(content)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (unit(1, "changed"), "has another source or translation"),
        (unit(1, "a", "theirs"), "has another source or translation"),
        (f'<group id="g">{unit(2, "b")}</group>', "lacks the file or group"),
    ],
)
def test_files_that_disagree_are_not_merged(translated, body, problem):
    with pytest.raises(InputError, match=problem):
        translated(xliff_1_of(body), onto=xliff_1_of(unit(1, "a", "mine")))
