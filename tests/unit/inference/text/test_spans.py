"""Which spans and sentences a line has."""

import string

import pytest

from sockeye_lite.inference.text.accelerators import find_accelerator
from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.numbers import find_numbers
from sockeye_lite.inference.text.sentences import Splitter, gap_between
from sockeye_lite.inference.text.spans import find_spans, fixed_in_order, protected_spans
from sockeye_lite.tokenization.tokenizer import WordTokenizer
from sockeye_lite.tokenization.vocab import Vocab

ENTRIES = [*string.printable, *"äß有个狗猫。", "the", "then", "close", "spaces"]
TOKENIZER = WordTokenizer(Vocab().extended(dict.fromkeys(ENTRIES, 1)))
ALPHABET = Alphabet(TOKENIZER)


def spans_of(line, patterns=(), terms=None):
    return protected_spans(line, find_spans(line, patterns, terms and Glossary(terms)), bool, ALPHABET)


def marked(text):
    """Returns a text without its «marks», and the marked parts."""
    return text.replace("«", "").replace("»", ""), [part.split("»")[0] for part in text.split("«")[1:]]


@pytest.mark.parametrize(
    "text",
    [
        "A dog, a well-known one (really), isn't here.",
        "Pay «1,234.50» by «12/31/2024» at «10:30», or «5».",
        "The «3»rd «4»-year-old has «B12», «4x4», «F-16», «v1.2.3», «ISO-8859-1» and «3D»-printed «AB-123-XY».",
        "It is «-5» or «+3» - «7» degrees, «$250» or «1 250 000», «5»km and «6»pm in the «1980»s, pages «10-12»",
        "Open «C:\\new\\table.txt», «C:\\Program Files\\a.exe» or «\\\\host\\new» now.«\\n»Then «/usr/bin» or «~/a».",
        "Run «c:\\program files\\viewer\\a.exe» or «C:\\temp» and «D:\\b»",
        "See «docs/park.md» and «setup.py», but and/or it.Then e.g. stays",
        "«:folder» and «$t(common.settings)» in «%PRODUCTNAME» or «$(ARG1)» for «$1» at «[X12X]», note:this",
        "«{n, plural, one {# a} other {# {b}}}» and «{0,choice,0#a|1<b}» on «{d, date, ::yMMM}»",
        'A «[»green park«](docs/a_(1).md "T")» or «![»dog«](a.png)» «[»b«][1]» but [this] and a[i](x)',
        "Run «`make clean`» or «`` a`b ``», `this' and `that'",
        "«**»Bold«**», «_»thin«_» and «~~»gone«~~» but a * b * c",
        "Find «&&» Replace",
        "The numbers are «1, 2, 3, 4, 5, 6, 7, 8» and «9», «10».",
        "有«3»个狗",
        "Set «max_len» with «--beam-size».",
        "See «https://example.org/a_(1)?x=1&y=%20#z». Or («www.example.org»), or «a.b+c@example.co.uk».",
        "«%s» «%1$d» «%-10.3lf» «%(name)s» «%%» «%.*s» a «%m» «%@» «%1» «%<PRIu64>» a «% d» «%dms» «%s:%d» «%Y-%m-%d»",
        "«100»% sure, «5» % of it, a «50»%ige one",
        "«{0}» «{}» «{{name}}» «{{ a.b }}» a «{x:>{w}}» «${HOME}» «%{n}» «$PATH» «{% if x %}» but { not this }",
        "«<a href=\"x>y\" title='%s'>»a«</a>»«<br/>»«<!-- no -->» «&amp;» «<0>»b«</0>» «{\\an8}» but a < b > c",
        "«<b>»«http://a.org»«</b>»",
        "Hi «👩‍👩‍👧» «👍🏽🇩🇪» «1️⃣»!",
        "It says «Привет мир» in a «café» for «5€» «→» now",
        "The dog\u2019s \u201cbo\u00adne\u201d is \ufb01ne\u2026 Ä",
    ],
)
def test_spans(text):
    line, wanted = marked(text)
    assert [span.text for span in spans_of(line)] == wanted


def test_unknown_characters_get_plain_substitutes():
    assert ALPHABET.respell("dog\u2019s \u201cbo\u00adne\u201d \ufb01ne\u2026 Ä\u2060") == 'dog\'s "bone" fine... ä'


def test_own_patterns_swallow_what_they_overlap():
    spans = spans_of("Run <code>ls -l 5</code> in Acme Cloud 7", ["<code>.*?</code>", "Acme Cloud", "x*"])
    assert [span.text for span in spans] == ["<code>ls -l 5</code>", "Acme Cloud", "7"]


def test_the_longest_whole_term_counts_and_syntax_goes_first():
    terms = {"dog": "Köter", "hot dog": "Hotdog", "Apple": "Apple Inc.", "MP3 player": "Spieler", "狗": "Hund"}
    line = "Dog, dogs, hot  dog, apple, Apple, MP3 player, {dog} 猫狗猫"
    assert [span.text for span in spans_of(line, terms=terms)] == [
        *("Köter", "Hotdog", "Apple Inc.", "Spieler", "{dog}", "Hund")
    ]


def test_only_placeholders_without_a_position_and_lone_tags_are_fixed_in_order():
    spans = spans_of("%s %1$d %(a)s {} {0} and {:d} %% %5d %1 <b>a</b> <br> </i> 7")
    assert [span.text for span in fixed_in_order(spans)] == ["%s", "{}", "{:d}", "%5d", "<br>", "</i>"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", " «Mr. Smith runs.»  «Does he?»\t«Yes, see setup.py or http://a.org/b.C now.» "),
        ("de", "«Am 3. Mai kam er z. B. nicht.» «Gut.»"),
        ("en", "«At 11 a.m. Saturday it ends at 6 p.m.» «The dog is 19.» «Then M. Dupont came im 19. Jahrhundert.»"),
        ("en", '"«A dog runs.» «A cat sits.» «Yes.»" (“«One.» «Two.»”) «"Stop!" he said (twice).»'),
        ("en", "«He said, 'It's late.» «Go.»'"),
        ("zh", "「«有狗。»«有猫。»」"),
        ("zh", "«有狗。»«有猫。»"),
        ("en", "%s: «cannot open %s»: %m\n- «try again»\n"),
        ("en", "<p><i>«A dog.» 🐕 «<b>A</b> cat»</i></p><p>«It is <b>big</b>»</p>"),
        ("en", "<b>\n«A</b> dog <i>runs»\n</i>"),
        ("en", "2048 %s, <b>5</b> 🐕!"),
    ],
)
def test_sentences(language, text):
    line, wanted = marked(text)
    assert [line[start:end] for start, end in Splitter(language, TOKENIZER).find(line, spans_of(line))[0]] == wanted


@pytest.mark.parametrize(
    ("previous", "gap", "wanted"),
    [("morning.", "", " "), ("早上。", " ", ""), ("早上。", "", ""), ("a.", "  ", "  "), ("a.", "」「", "」 「"),
     ("早上。", "\t", "\t"), ("a.", "</p><p>", "</p><p>"), ("아침.", "", " ")],
)  # fmt: skip
def test_the_script_of_a_translation_decides_on_the_space_after_it(previous, gap, wanted):
    assert gap_between(previous, gap) == wanted


@pytest.mark.parametrize(
    ("source", "renderings", "others"),
    [
        ("1,750", ["1.750", "1750", "1 750", "१७५०"], ["1.75", "17.50", "750"]),
        ("3.5", ["3,5"], ["35", "3", "5.3"]),
        ("1,234.50", ["1.234,50", "1\u202f234,50"], ["1.234", "123450"]),
        ("6 pm", ["18 Uhr", "18:00", "18h00", "6 Uhr"], ["16 Uhr", "18:30"]),
        ("18:30", ["6:30 p.m.", "18.30"], ["6:30 a.m.", "18"]),
        ("-5", ["\u22125", "minus 5"], ["5"]),
        ("$250", ["250 $", "250 US-Dollar"], ["250", "250 €"]),
        ("50,000", ["5万"], ["5千", "5.000"]),
        ("2,000,000", ["2 Millionen"], ["2"]),
        ("12/31/2024", ["31.12.2024", "2024-12-31", "31. Dezember 2024"], ["Dezember 2024", "31.12.2023"]),
        ("10-12", ["10 bis 12", "10\u201312"], ["10"]),
        ("007", [], ["7"]),
    ],
)
def test_a_number_is_found_by_its_value(source, renderings, others):
    (number,) = find_numbers(source)
    assert [text for text in renderings + others if number.find_in(text, find_numbers(text))] == renderings


@pytest.mark.parametrize(
    ("label", "wanted"),
    [("Clo&se", "Close"), ("Save _As...", "Save As..."), ("Pr~eferences", "Preferences"), ("Re_load %s", "Reload %s"),
     ("No s_paces", "No spaces"), ("&1 A && B", "1 A && B"), ("開く(&O)...", "開く...")],
)  # fmt: skip
def test_an_accelerator_mark_is_no_part_of_its_label(label, wanted):
    assert find_accelerator(label, TOKENIZER).removed_from(label) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "R&D",
        "A b&w one",
        "A && B",
        "a &amp; b",
        "See http://a.org/?a&b",
        "About ~5",
        "In ~/a",
        "A _thin_ one",
        "MAX_LEN",
        "max_len",
    ],
)
def test_other_uses_of_those_characters_are_no_marks(text):
    assert find_accelerator(text, TOKENIZER) is None


@pytest.mark.parametrize(
    ("label", "translation", "wanted"),
    [
        ("Save &As", "Datei ablegen", "Datei &ablegen"),
        ("Clo&se %s", "%s &zu", "%s &zu"),
        ("&Open...", "開く...", "開く(&O)..."),
    ],
)
def test_one_mark_is_put_back(label, translation, wanted):
    assert find_accelerator(label, TOKENIZER).put_into(translation) == wanted
