import pytest

from sockeye_lite import InputError
from tests.corpus_files import segmented, tmx_of, trados, xliff_1, xliff_1_of, xliff_2_of

SALT = "<source>salt</source><target>Salz</target>"


def test_the_target_language_need_not_be_named(read):
    content = xliff_1_of(f'<trans-unit id="1">{SALT}</trans-unit>', 'source-language="en"')
    assert read(content) == read(content, source_lang="en", target_lang="de") == [("salt", "Salz")]
    assert read(content, source_lang="de", target_lang="en") == [("Salz", "salt")]


def test_only_finished_translations_are_kept(read, caplog):
    body = f"""<group><trans-unit>{SALT}<alt-trans><source>x</source><target>y</target></alt-trans></trans-unit></group>
        <trans-unit><source>a</source></trans-unit>
        <trans-unit><source>b</source><target state="new">b</target></trans-unit>
        <trans-unit><source>c</source><target state="needs-review-translation">d</target></trans-unit>
        <group translate="no"><trans-unit>{SALT}</trans-unit></group>"""
    assert read(xliff_1_of(body)) == [("salt", "Salz")]
    assert "2 untranslated (first at line 3), 1 in need of review (first at line 5), 1 not to be" in caplog.text


def test_each_segment_of_version_2_is_a_pair(read):
    body = f"<unit><segment>{SALT}</segment><ignorable>{SALT}</ignorable><segment>{SALT}</segment></unit>"
    assert read(xliff_2_of(body)) == [("salt", "Salz")] * 2


def test_a_file_with_two_target_languages_needs_a_flag(read):
    french = '<file source-language="en" target-language="fr"><body><trans-unit><source>salt</source><target>sel'
    content = xliff_1([("salt", "Salz")]).replace("</xliff>", french + "</target></trans-unit></body></file></xliff>")
    assert read(content, target_lang="fr") == [("salt", "sel")]
    with pytest.raises(InputError, match="found are en, de, fr"):
        read(content)


def test_inline_codes_are_removed_alike_in_all_formats(read):
    in_tmx = "A <bpt>&lt;b&gt;</bpt>do<hi>g</hi><ept>&lt;/b&gt;</ept>s <ph>{1}</ph> runs.<ph/>It\n  &lt;i&gt;%s<ph/>."
    in_1 = 'A <g id="1">do<mrk>g</mrk></g>s <x id="2"/> runs.<x/>It\t&lt;i&gt;%s<bx/>.'
    in_2 = 'A <pc id="1">do<sm/>g<em/></pc>s <ph id="2"/> runs.<ph/>It <![CDATA[<i>]]>%s<sc/>.'
    assert read(
        tmx_of([{"en": in_tmx, "de": "x"}]),
        xliff_1_of(f"<trans-unit><source>{in_1}</source><target>x</target></trans-unit>"),
        xliff_2_of(f"<unit><segment><source>{in_2}</source><target>x</target></segment></unit>"),
    ) == 3 * [("A dogs runs. It <i>%s.", "x")]


def test_each_marked_segment_is_a_pair(read):
    assert read(xliff_1_of(segmented("abcd", ["A", "", None, "D"]))) == [("a", "A"), ("d", "D")]
    whole = segmented("ab", after="<target>A B</target>")
    assert read(xliff_1_of(whole)) == [("a b", "A B")]


def test_the_state_that_trados_gives_a_segment_counts(read, caplog):
    states = ['conf="RejectedTranslation"', 'conf="Draft"', 'conf="ApprovedSignOff" locked="true"', 'conf="Translated"']
    assert read(xliff_1_of(segmented("abcd", "ABCd", after=trados(*states)))) == [("c", "C"), ("d", "d")]
    assert "1 rejected (first at line 2), 1 in need of review" in caplog.text


def test_a_models_target_counts_once_its_state_has_moved_on(read):
    def unit(text, state):
        segment = f'<segment state="{state}" subState="sockeye-lite:mt">'
        return f"<unit>{segment}<source>a</source><target>{text}</target></segment></unit>"

    assert read(xliff_2_of(unit("b", "translated") + unit("c", "reviewed"))) == [("a", "c")]


def test_a_run_that_began_under_the_first_rules_reads_the_same_pairs(read):
    unit = segmented("ab", ["A", ""], after=trados('conf="Draft"'))
    machine = '<segment state="translated" subState="sockeye-lite:mt"><source>c</source><target>C</target></segment>'
    copies = "".join(
        f"<segment {each}><source>d</source><target>d</target></segment>" for each in ("", 'state="initial"')
    )
    contents = xliff_1_of(unit), xliff_2_of(f"<unit>{machine}{copies}</unit>")
    assert read(*contents, legacy=True) == [("a b", "A"), ("c", "C"), ("d", "d")]
