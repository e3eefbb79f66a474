"""The pipeline around made-up models: a dictionary, and one that writes at random."""

import cProfile
import pstats
import random
import re
import string
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sockeye_lite.inference import Translation
from sockeye_lite.inference.options import HandlingOptions, SearchOptions
from sockeye_lite.inference.text.pipeline import Pipeline
from sockeye_lite.inference.text.sentence import to_capitals
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab


class Pieces(Tokenizer):
    """Its tokens are the words in `KNOWN` and single characters, each with the space before it."""

    KNOWN = re.compile(r" ?(?:(?:[Tt]he|red|dog|sees|Anna|white|street|and|cat)\b|\S)")

    def tokenize(self, line):
        return self.KNOWN.findall(" " + " ".join(line.split()))

    def detokenize(self, tokens):
        return "".join(tokens).strip()


def translate(lines, model, characters=string.printable, **options):
    """`model` takes source tokens, and returns pairs of a target token and the source token that it attends to."""
    entries = [*characters, "The", "the", "red", "dog", "sees", "Anna", "white", "street", "and", "cat"]
    pieces = Pieces(Vocab().extended({space + entry: 1 for entry in entries for space in ("", " ")}))

    def decode(sources, _keys, attention, _whole_beam):
        results = []
        for source_tokens in map(pieces.tokenize, sources):
            written = model(source_tokens)
            tokens, links = [token for token, _ in written], [link for _, link in written]
            weights = np.eye(len(source_tokens))[links] if attention else None
            results.append([Translation(pieces.detokenize(tokens), 1.0, tokens, source_tokens, weights)])
        return results

    pipeline = Pipeline(TokenizerSet(pieces, pieces), HandlingOptions(text_handling=True, **options))
    return [best.text for (best,) in pipeline.translate(dict(enumerate(lines, 1)), decode, SearchOptions(), False)]


FRENCH = {"The": "Le", "the": "le", "red": "rouge", "dog": "chien", "sees": "voit", "and": "et", "cat": "chat"}
FRENCH |= {"Anna": "Anna", "street": "Straße", ".": "."}


def french(source):
    """It puts `red` after its noun, and writes `x` for all that it does not know."""
    order = sorted(range(len(source)), key=lambda number: number + 1.5 * (source[number] == " red"))
    return [(source[n][: source[n][0] == " "] + FRENCH.get(source[n].strip(), "x"), n) for n in order]


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        (" The dog.  The cat.\tThe dog\n", " Le chien.  Le chat.\tLe chien\n"),
        ("The <b>red</b> <i>dog</i> sees Anna.", "Le <i>chien</i> <b>rouge</b> voit Anna."),
        ("The <b>red <i>dog</i></b> sees Anna.", "Le <b><i>chien</i> rouge</b> voit Anna."),
        ("<b>The dog. The</b> cat.", "<b>Le chien. Le</b> chat."),
        ("The dog 🐕 sees the cat 🐈.", "Le chien 🐕 voit le chat 🐈."),
        ("The {0} sees 48213 and Привет.", "Le {0} voit 48213 et Привет."),
        ("The d\u00adog sees https://a.org/b_1.", "Le chien voit https://a.org/b_1."),
        ("THE DOG SEES ANNA AND THE <b>STREET</b> %s.", "LE CHIEN VOIT ANNA ET LE <b>STRA\u1e9eE</b> %s."),
        ("%s: the dog: %m", "%s: le chien: %m"),
        ("The dog sees -5 and $250 and C:\\new\\t.txt", "Le chien voit -5 et $250 et C:\\new\\t.txt"),
        ('"The dog. The cat." (The dog. Anna.)', '"Le chien. Le chat." (Le chien. Anna.)'),
        ("The d&#111;g &amp; the cat", "Le chien &amp; le chat"),
        (
            "The [red dog](a/b.md) sees **the cat** and `the dog`",
            "Le [chien rouge](a/b.md) voit **le chat** et `the dog`",
        ),
        ("The red d&og", "&Le chien rouge"),
        ("The _cat && the dog...", "Le _chat && le chien..."),
        ("{n, plural, offset:1 one {# dog} other {# cat}}", "{n, plural, offset:1 one {# chien} other {# chat}}"),
        (
            "Anna sees {g, select, a {the {n, plural, =0 {cat} other {# dog}}} other {the {name}}}.",
            "Anna voit {g, select, a {le {n, plural, =0 {chat} other {# chien}}} other {le {name}}}.",
        ),
        ("The {0,choice,0#cat|1#dog|1<{0} cat}", "Le {0,choice,0#chat|1#chien|1<{0} chat}"),
        ("2048", "2048"),
        ("  ", ""),
    ],
)
def test_spans_land_where_the_attention_points(line, wanted):
    assert translate([line], french) == [wanted]


def test_intact_spans_stay_where_the_model_put_them_unless_their_order_counts():
    def swap(source):
        middle = source.index(" sees")
        return [(source[n], n) for n in (*range(middle + 1, len(source)), middle, *range(middle))]

    lines = ["%1$s sees %2$d", "<b>Anna</b> and the dog sees the <i>red</i> cat", "%s sees %d"]
    wanted = ["%2$d sees %1$s", "the <i>red</i> cat sees <b>Anna</b> and the dog", "%s sees %d"]
    assert translate(lines, swap) == wanted


def test_turkish_capitals_keep_their_dots():
    assert [to_capitals("iyi ılık", language) for language in ("tr", "de")] == ["İYİ ILIK", "IYI ILIK"]  # noqa: RUF001


def test_an_apostrophe_does_not_quote_the_syntax_of_a_message():
    def elide(source):
        return [(" l'" if token == " the" else token.strip(), n) for n, token in enumerate(source)]

    lines = ["{n, select, other {the {a}}}", "{0,choice,0#the dog}", "{n, select, other {the dog}}"]
    wanted = ["{n, select, other {l''{a}}}", "{0,choice,0#l''dog}", "{n, select, other {l'dog}}"]
    assert translate(lines, elide) == wanted


def test_a_number_stands_as_the_model_writes_it_unless_its_value_is_lost():
    def convert(source):
        changes = {",": ".", " 6": " 18", " 9": " 4"}
        return [(changes.get(token, token), n) for n, token in enumerate(source)]

    lines = ["the 1,750 dog", "the 6 pm dog", "the 975 dog", "the 3 dog"]
    assert translate(lines, convert) == ["the 1.750 dog", "the 18 pm dog", "the 975 dog", "the 3 dog"]


def test_a_model_that_converts_digits_may_do_so():
    def convert(source):
        return [(token.translate(str.maketrans("१२३", "123")), n) for n, token in enumerate(source)]

    assert translate(["Anna sees १२ cat", "Anna sees १९ cat"], convert, string.printable + "१२३") == [
        *("Anna sees 12 cat", "Anna sees 19 cat")
    ]


@pytest.mark.parametrize(
    "item", ["{} ", "{}, ", "<b>{}</b> dog ", "%s and {} ", "[{}](a) ", "{{a,select,b{{{} ", '"{}. ']
)
def test_the_work_grows_with_the_length_of_a_line_and_not_with_its_square(item):
    def calls(count):
        profile = cProfile.Profile()
        profile.runcall(translate, ["The " + "".join(map(item.format, range(1000, 1000 + count)))], french)
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(400) < 5.5 * calls(100)


def test_a_term_with_unknown_characters_gets_its_translation(tmp_path):
    (tmp_path / "terms").write_text("Łódź\tLodsch\nC++\tCee\nAcme™\tAcme®\n", encoding="utf-8")
    outputs = translate(
        ["The dog sees Łódź and C++ and Acme™."],
        french,
        string.ascii_letters + ".0123456789",
        glossary=tmp_path / "terms",
    )
    assert outputs == ["Le chien voit Lodsch et Cee et Acme®."]


def test_a_term_replaces_its_translation(tmp_path):
    (tmp_path / "terms").write_text("dog\tbon toutou\nthe cat\tminou\nsees\tvoit\n", encoding="utf-8")
    lines = ["The red dog sees the cat.", "The cat sees Anna.", "dog", "THE DOG."]
    wanted = ["Le bon toutou rouge voit minou.", "Minou voit Anna.", "bon toutou", "LE BON TOUTOU."]
    assert translate(lines, french, glossary=tmp_path / "terms") == wanted


@pytest.mark.parametrize(
    ("output", "wanted"),
    [
        ("Eine weiße* weiße weiße .", "weiße"),
        ("Ein Mann ist weiß* .", "weiß"),
        ("ganz und gar weiß*", "ganz und gar weiß"),
        ("Ein* Weißer* .", "Weißer"),
    ],
)
def test_a_single_word_gives_a_word_or_two(output, wanted):
    def decode(*_):
        tokens = [" " * (word != ".") + word.strip("*") for word in output.split()]
        weights = np.array([[0.9 if "*" in word else 0.4] for word in output.split()])
        return [[Translation("".join(tokens).strip(), 1.0, tokens, [" white"], weights)]]

    pieces = Pieces(Vocab().extended({" white": 1}))
    pipeline = Pipeline(TokenizerSet(pieces, pieces), HandlingOptions(text_handling=True))
    assert pipeline.translate({1: "white"}, decode, SearchOptions(), False)[0][0].text == wanted


PRINTF = ["%s", "%d", "%5.2f", "%lu"]
ATOMS = [*PRINTF, "{0}", "{{name}}", "48213", "3.75", "XK42", "https://a.org/b?c=d", "me@b.org", "🐕", "Привет", "ACME"]
JUNK = [" %", "%", "s", "{", "}", "<", ">", "<b>", "</i>", " 13", "4", ".", " ", "-", " le", "<unk>", *PRINTF, "{0}"]


@st.composite
def marked_up_lines(draw):
    atoms = draw(st.lists(st.sampled_from(ATOMS), unique=True, max_size=6))
    words = draw(st.lists(st.sampled_from(["The", "red", "dog", "dog.", "cat,", "sees:", "<br/>", "DOG"]), max_size=8))
    parts = draw(st.permutations(atoms + words))
    for name in draw(st.lists(st.sampled_from("biup"), unique=True)):
        start = draw(st.integers(0, len(parts)))
        end = draw(st.integers(start, len(parts)))
        parts[start:end] = [f"<{name}>{' '.join(parts[start:end])}</{name}>"]
    return " ".join(parts), atoms


def ancestry(line):
    """Returns each element with its parent. It raises for tags that are not properly nested."""
    return sorted(
        (child.tag, parent.tag) for parent in ElementTree.fromstring(f"<r>{line}</r>").iter() for child in parent
    )


@settings(max_examples=400)
@given(marked_up_lines(), st.integers(0, 10**6), st.sampled_from([0, 0.05, 0.5]), st.booleans())
def test_spans_survive_any_model(sample, seed, noise, knows_symbols):
    (line, atoms), generator = sample, random.Random(seed)

    def babble(source):
        cut = generator.randrange(len(source))
        written = [(source[n], n) for n in (*range(cut, len(source)), *range(cut))]
        for _ in range(generator.randrange(1 + int(2 * noise * len(source) + 20 * noise))):
            place, token = generator.randrange(len(written) + 1), generator.choice(JUNK + 3 * source)
            written[place : place + generator.randrange(3)] = [(token, generator.randrange(len(source)))]
        return written if generator.random() > noise / 5 else []

    characters = string.printable + "🐕" if knows_symbols else string.ascii_letters + ".,:"
    (output,) = translate([line], babble, characters, protect=["ACME"])
    for atom in atoms:
        whole = r"(?<![\w])" * atom[0].isalnum() + re.escape(atom) + r"(?!\d)" * atom[-1].isdigit()
        whole += r"(?!\w)" * atom[-1].isalpha()
        assert len(re.findall(whole, output)) == 1, (atom, output)
    if set(atoms) & set(PRINTF):
        assert re.findall(r"%[\d.l]*.?", output) == re.findall(r"%[\d.l]*.?", line)
    if "<" in line:
        assert ancestry(output) == ancestry(line)
