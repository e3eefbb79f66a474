import pytest

from tests.corpus_files import xliff_1_of, xliff_2_of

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
    assert translated.lines == ["<g0>a</g0> {g4} {g6}"]


def test_the_output_declares_utf_8_and_another_language_is_warned_of(translated, caplog):
    content = '<?xml version="1.0" encoding="UTF-16"?>' + xliff_1_of("<trans-unit><source>é</source></trans-unit>")
    output = translated(content.encode("utf-16"), "fr")
    assert output.startswith('<?xml version="1.0" encoding="UTF-8"?>') and ">É</target>" in output
    assert "meant for de, but the model translates into fr" in caplog.text
