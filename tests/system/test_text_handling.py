"""Real text through the commands and `Translator`, with toy models and imported ones."""

import itertools
import json
import random
import re
import shutil
import subprocess

import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from tests.pretrained import FAMILIES, FOLDER, languages
from tests.toy import call, refusal, write_lines

WORDS = ["sun", "moon", "tree", "lake", "road", "hill", "bird", "fish"]
STRINGS = [
    "%s: the cat %d and %5.2f: %m\n",
    "The <b>old <i>cat</i></b> 🐈 has %lu%% of {count}. See https://example.org/a_1, or %s.",
    "THE CAT 48213 AND %2$s OF %1$d",
    "the cat XK42 a@example.org",
]
SPAN = re.compile(r"%[\d$.l]*[a-z%]|</?\w>|🐈|\{count}|https://example.org/a_1|48213|XK42|a@example.org")


def translate(model, lines, folder, *flags):
    return call("translate", "-m", model, "-i", write_lines(folder / "input", lines), "--threads", 1, "-q", *flags)


@pytest.fixture(scope="module")
def tagged(toy, tmp_path_factory):
    """A model of subwords that copies a sentence after <2low>, and writes it in capitals after <2up>."""
    folder, generator, pairs = tmp_path_factory.mktemp("tagged"), random.Random(1), []
    for _ in range(2000):
        text = " ".join(generator.choices([*WORDS, "somersault"], k=generator.randint(1, 4))) + generator.choice(
            ["", "."]
        )
        pairs.append(generator.choice([f"<2up> {text}\t{text.upper()}", f"<2low> {text}\t{text}"]))
    files = dict.fromkeys(("source", "target", "validation_source", "validation_target"))
    toy.train(folder / "model", **toy.LEARNS, **files, parallel=write_lines(folder / "tsv", pairs), subwords="bpe:70")
    return folder / "model"


def test_it_is_on_unless_the_model_or_a_flag_turns_it_off(toy, reverser, tmp_path):
    def copies(model, *flags):
        return translate(model, ["2048"], tmp_path, *flags).stdout == "2048\n"

    toy.train(tmp_path / "off", max_updates=1, decode_text_handling=False)
    toy.train(tmp_path / "child", max_updates=1, params=tmp_path / "off")
    toy.train(tmp_path / "on", max_updates=1, params=tmp_path / "off", decode_text_handling=True)
    assert [copies(model) for model in (reverser, *(tmp_path / name for name in ("off", "child", "on")))] == [
        *(True, False, False, True)
    ]
    assert copies(tmp_path / "off", "--text-handling") and copies(tmp_path / "off", "--protect", "x")
    assert not copies(reverser, "--text-handling", "no")


def test_sentences_spans_capitals_and_soft_hyphens(reverser, tmp_path):
    lines = ["a b c\td e f", "a <b>b c</b> d", "a b 48213 c d", "A B C", "a\u00ad b c", "", "a b j c"]
    result = translate(reverser, lines, tmp_path, "--protect", "j")
    assert result.stdout.splitlines()[:2] == ["c b a\tf e d", "d <b>c b</b> a"]
    assert result.stdout.splitlines()[3:] == ["C B A", "c b a", "", "c j b a"]
    assert result.stdout.splitlines()[2].split().count("48213") == 1


def test_plain_sentences_are_translated_as_without_it(reverser, toy):
    translator, lines = Translator.load(reverser, threads=1), toy.val_source.read_text().splitlines()
    off, on = (translator.translate_nbest(lines, nbest_size=3, attention=True, text_handling=each) for each in (0, 1))
    for first, second in zip(itertools.chain(*off), itertools.chain(*on), strict=True):
        assert (first.text, first.score, first.tokens) == (second.text, second.score, second.tokens)
        np.testing.assert_array_equal(first.attention, second.attention)


def test_a_line_has_the_tokens_attention_and_score_of_its_sentences(reverser):
    translator = Translator.load(reverser, text_handling=True, threads=1)
    (line,), (first,), (second,), (copy,) = translator.translate_nbest(
        ["a b\tc d e", "a b", "c d e", "7"], attention=True
    )
    assert (line.tokens, line.source_tokens) == (list("baedc"), list("abcde"))
    np.testing.assert_array_equal(line.attention[2:, 2:], second.attention)
    assert not line.attention[:2, 2:].any()
    assert line.score == pytest.approx((3 * first.score + 4 * second.score) / 6)
    assert (copy.text, copy.score, copy.tokens, copy.attention.shape) == ("7", 0, [], (0, 0))


@pytest.mark.parametrize("options", [{"nbest_size": 3}, {"sample": 0, "softmax_temperature": 3, "nbest_size": 2}])
def test_no_result_depends_on_the_batch(reverser, options):
    translator = Translator.load(reverser, text_handling=True, threads=1, **options)
    lines = ["a b c\ta b c", *STRINGS, "a <b>b</b> 12 c", "abc"]
    alone = [translator.translate_nbest([line], first_line=number)[0] for number, line in enumerate(lines, 1)]
    together = translator.translate_nbest(lines)
    assert [[each.text for each in line] for line in together] == [[each.text for each in line] for line in alone]


def test_a_glossary(reverser, tmp_path):
    glossary = write_lines(tmp_path / "terms", ["\ufeffb\tBee hive\r", "", "d e\tdee"])
    result = translate(reverser, ["a b c", "c d e f", "b"], tmp_path, "--glossary", glossary)
    assert result.stdout.splitlines() == ["c Bee hive a", "f dee c", "Bee hive"]
    assert refusal(translate(reverser, ["a"], tmp_path, "--glossary", glossary, "-o", glossary))


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("terms.tsv", ['"b"\t"Bee, hive"']),
        ("terms.csv", ["source,target", 'b,"Bee, hive"']),
        ("t.csv", ["x;y", "b;Bee, hive"]),
    ],
)
def test_a_glossary_is_read_like_any_table(reverser, tmp_path, name, rows):
    glossary = write_lines(tmp_path / name, rows)
    assert translate(reverser, ["a b c"], tmp_path, "--glossary", glossary).stdout == "c Bee, hive a\n"


@pytest.mark.parametrize(
    ("terms", "flags", "message"),
    [
        (["a\tb", "a b"], [], "line 2: column 2 is missing"),
        (["a\tb", "a\tc"], [], "line 2: 'a' already has the translation 'b'"),
        ([], [], "has no terms"),
        (["a\tb"], ["--text-handling", "no"], "turned off"),
        (["a\tb"], ["--protect", "("], "a regular expression"),
    ],
)
def test_bad_settings_are_refused(reverser, tmp_path, terms, flags, message):
    glossary = write_lines(tmp_path / "terms", terms)
    assert message in refusal(translate(reverser, ["a"], tmp_path, "--glossary", glossary, *flags))


def test_a_model_with_source_factors_goes_without_it(toy, tmp_path):
    factors = {"source_factors": toy.source, "validation_source_factors": toy.val_source}
    flags = toy.flags(tmp_path / "m", **factors, source_factors_num_embed=4, max_updates=1, decode_text_handling=True)
    assert "--decode-text-handling has no effect with --source-factors" in call("train", *flags).stderr
    assert translate(tmp_path / "m", ["a|a"], tmp_path).returncode == 0
    assert "source factors" in refusal(translate(tmp_path / "m", ["a|a"], tmp_path, "--text-handling"))


def test_without_it_unknown_characters_get_a_warning(reverser, tmp_path):
    (warning,) = translate(reverser, ["a b", "a 🐕 b", "🐕 я"], tmp_path, "--text-handling", "no").stderr.splitlines()
    assert "3 character(s) that the model does not know, first in line 2: '🐕', 'я'" in warning
    handled = translate(reverser, ["a я b 🐕"], tmp_path)
    assert (handled.stdout.count("я"), handled.stdout.count("🐕"), handled.stderr) == (1, 1, "")


def test_a_long_line_is_cut_between_words_and_each_piece_gets_its_tag(tagged, tmp_path):
    text = "sun somersault tree. lake somersault hill bird somersault"
    tokenize = load_model(tagged).tokenizers.source.tokenize
    assert len(tokenize("somersault")) > 1
    for room in (0, 1):
        limit = len(tokenize("<2up> sun somersault tree.")) + room
        result = translate(tagged, ["<2up> sun", f"<2up> {text}", f"<2up> {text}"], tmp_path, "-n", limit)
        assert result.stdout.replace(".", "").splitlines()[1] == text.upper().replace(".", "")
        assert result.stderr == f"warning: Line 2 is the first that is cut into pieces of at most {limit} tokens.\n"


def test_each_sentence_gets_the_tag(tagged):
    translator = Translator.load(tagged, text_handling=True, threads=1)
    assert translator.translate(["<2up> sun moon.  tree lake."]) == ["SUN MOON.  TREE LAKE."]


def test_an_n_best_list_has_each_text_once_with_its_best_score(tagged, monkeypatch):
    translator = Translator.load(tagged, beam_size=8, threads=1)
    (entries,) = translator.translate_nbest(["<2low> sun moon"], nbest_size=8)
    kind = type(translator.tokenizers.target)
    monkeypatch.setattr(kind, "detokenize", lambda _, tokens: str(len(tokens)))  # many hypotheses now read alike
    best = {len(each.tokens): each.score for each in reversed(entries)}
    (distinct,) = translator.translate_nbest(["<2low> sun moon"], nbest_size=2)
    assert len(best) < len(entries)
    assert [each.score for each in distinct] == sorted(best.values())[:2]


@pytest.mark.parametrize("name", [*FAMILIES, "opus-mt"])
def test_spans_survive_imported_models_and_translation_models_have_it_on(name):
    is_on = load_model(FOLDER / name).generation.get("text_handling", False)
    assert is_on == (name in ("marian", "marian-separate", "opus-mt", "mbart50", "m2m100", "nllb"))
    prompt = {"target_lang": "de"} if name == "marian-separate" else languages(name)
    translator = Translator.load(FOLDER / name, text_handling=True, beam_size=2, threads=1, **prompt)
    for line, output in zip(STRINGS, translator.translate(STRINGS), strict=True):
        assert sorted(SPAN.findall(output)) == sorted(SPAN.findall(line))


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
def test_format_strings_pass_msgfmt(reverser):
    lines = [*STRINGS, "a %s b c %d d %.*s\n", "\n%c a '%s' b"]
    outputs = Translator.load(reverser, text_handling=True, threads=1).translate(lines)
    quoted = [[json.dumps(line, ensure_ascii=False) for line in side] for side in (lines, outputs)]
    catalogue = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    catalogue += "".join(
        f"\n#, c-format\nmsgid {line}\nmsgstr {output}\n" for line, output in zip(*quoted, strict=True)
    )
    command = ["msgfmt", "--check-format", "-o", "-", "-"]
    checked = subprocess.run(command, input=catalogue.encode(), capture_output=True, timeout=60)
    assert checked.returncode == 0, checked.stderr


@pytest.fixture(scope="module")
def t5_small():
    try:
        return Translator.load("hf:google-t5/t5-small", source_prefix="translate English to German:", threads=1)
    except InputError as error:
        pytest.skip(f"t5-small cannot be downloaded: {error}")


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("The tank holds 1,750 litres.", "Der Tank hält 1.750 Liter."),
        ("It closes at 6 pm.", "Es schließt um 18.00 Uhr."),
        ("I bought 3 apples. Austria is small.", "Ich habe 3 Äpfel gekauft. Österreich ist klein."),
        ("Welcome back, {{name}}!", "Herzlich willkommen, {{name}}!"),
        ("{count, plural, one {# file} other {# files}}", "{count, plural, one {# Datei} other {# Dateien}}"),
        ("Clo&se", "&Schließen"),
        ("Find && Replace", "Finden && Ersetzen"),
        ("A woman&#39;s dog runs.", "Der Hund einer Frau läuft."),
    ],
)
def test_a_published_model_keeps_what_it_gets_right(t5_small, line, wanted):
    assert t5_small.translate([line]) == [wanted]


def test_a_prompt_in_the_line_reaches_each_sentence_and_no_gap_is_hidden(t5_small):
    translator = Translator.load("hf:google-t5/t5-small", threads=1)
    prompted, copied = translator.translate(
        ["translate English to German: Oil is dear. A dog runs.", "The sign { is a brace."]
    )
    assert prompted == t5_small.translate(["Oil is dear. A dog runs."])[0] and prompted.startswith("Öl ")
    assert "<unk>" in copied
