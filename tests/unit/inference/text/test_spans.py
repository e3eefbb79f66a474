"""Which spans and sentences a line has."""

import string

import pytest

from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.sentences import find_sentences
from sockeye_lite.inference.text.spans import find_spans, fixed_in_order
from sockeye_lite.tokenization.vocab import Vocab
from sockeye_lite.tokenization.words import WordTokenizer

ALPHABET = Alphabet(WordTokenizer(Vocab().extended(dict.fromkeys(string.printable + "äß有个狗猫。", 1))))


def spans_of(line, patterns=(), terms=None):
    return find_spans(line, ALPHABET, patterns, terms and Glossary(terms))


def marked(text):
    """Returns a text without its «marks», and the marked parts."""
    return text.replace("«", "").replace("»", ""), [part.split("»")[0] for part in text.split("«")[1:]]


@pytest.mark.parametrize(
    "text",
    [
        "A dog, a well-known one (really), isn't here.",
        "Pay «1,234.50» by «12/31/2024» at «10:30», or «5».",
        "The «3»rd «4»-year-old has «B12», «4x4», «F-16», «v1.2.3», «ISO-8859-1» and «3D»-printed «AB-123-XY».",
        "有«3»个狗",
        "Set «max_len» with «--beam-size».",
        "See «https://example.org/a_(1)?x=1&y=%20#z». Or («www.example.org»), or «a.b+c@example.co.uk».",
        "«%s» «%1$d» «%-10.3lf» «%(name)s» «%%» «%.*s» «%m» «%@» «%1» «%<PRIu64>» «% d» «%dms» «%s:%d» «%Y-%m-%d»",
        "«100»% sure, «5» % of it, a «50»%ige one",
        "«{0}» «{}» «{{name}}» «{{ a.b }}» «{x:>{w}}» «${HOME}» «%{n}» «$PATH» «{% if x %}» but { not this }",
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
    spans = spans_of("%s %1$d %(a)s {} {0} {:d} %% %5d %1 <b>a</b> <br> </i> 7")
    assert [span.text for span in fixed_in_order(spans)] == ["%s", "{}", "{:d}", "%5d", "<br>", "</i>"]


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", " «Mr. Smith runs.»  «Does he?»\t«Yes, see setup.py or http://a.org/b.C now.» "),
        ("de", "«Am 3. Mai kam er z. B. nicht.» «Gut.»"),
        ("zh", "«有狗。»«有猫。»"),
        ("en", "%s: «cannot open %s»: %m\n- «try again»\n"),
        ("en", "<p><i>«A dog.» 🐕 «<b>A</b> cat»</i></p><p>«It is <b>big</b>»</p>"),
        ("en", "<b>\n«A</b> dog <i>runs»\n</i>"),
        ("en", "2048 %s, <b>5</b> 🐕!"),
    ],
)
def test_sentences(language, text):
    line, wanted = marked(text)
    assert [line[start:end] for start, end in find_sentences(line, spans_of(line), language)] == wanted
