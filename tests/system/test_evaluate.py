"""sockeye-lite-evaluate, and the scores that a run records."""

import functools
import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from sockeye_lite.metrics import ROUGE_TYPES, edit_distance, rouge_scorer, text_scores
from tests.corpus_files import WRITERS
from tests.toy import call, metrics_of, read_lines, refusal, spawn, write_lines

REFERENCES = ["the café opens at nine, they say.", "a b c d", "one two three four five"]
HYPOTHESES = ["the café opens at ten, they say.", "a  b c d", ""]


@pytest.fixture
def texts(tmp_path):
    return write_lines(tmp_path / "references", REFERENCES), write_lines(tmp_path / "hypotheses", HYPOTHESES)


def scores(*flags):
    result = call("evaluate", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def sacrebleu_command(references, hypotheses, *flags):
    command = [sys.executable, "-m", "sacrebleu", references, "-i", hypotheses, "-m", "bleu", "chrf", "-w", "8", *flags]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)


@pytest.mark.parametrize("tokenize", ["13a", "none"])
def test_scores_and_signatures_are_sacrebleus(texts, tokenize):
    ours = scores("-r", texts[0], "-i", texts[1], "--tokenize", tokenize)
    for name, theirs in zip(("bleu", "chrf"), sacrebleu_command(*texts, "-tok", tokenize), strict=True):
        assert (ours[name], ours[f"{name}-signature"]) == (pytest.approx(theirs["score"]), theirs["signature"])


def test_a_run_records_what_sacrebleu_gives_for_its_output(toy, tmp_path):
    toy.train(tmp_path / "model", **{**toy.LEARNS, "max_updates": 60, "decode_and_evaluate": -1})
    call("translate", "-m", tmp_path / "model", "-i", toy.val_source, "-o", tmp_path / "output", "--threads", 1)
    (row,), (bleu, chrf) = metrics_of(tmp_path / "model"), sacrebleu_command(toy.val_target, tmp_path / "output")
    assert 1 < bleu["score"] < 99
    assert (row["bleu-val"], row["chrf-val"]) == pytest.approx((bleu["score"], chrf["score"]))


def test_table_from_standard_input(texts):
    rows = spawn("evaluate", "-r", texts[0], input="\n".join(HYPOTHESES) + "\n").stdout.splitlines()
    assert "tok:13a" in rows[0]
    # One of three lines matches. Of 16 tokens, one is replaced and five are missing.
    assert [row.split() for row in rows[2:4]] == [["exact-match", "33.33"], ["token-error-rate", "37.50"]]
    assert len({row.index(".") for row in rows}) == 1  # the scores stand in one column


def test_each_line_is_held_against_its_nearest_reference(texts, tmp_path):
    second = write_lines(tmp_path / "second", [HYPOTHESES[0], "x", "one two"])
    found = scores("-r", texts[0], second, "-i", texts[1])
    assert (found["exact-match"], found["token-error-rate"]) == pytest.approx((200 / 3, 200 / 13))
    assert "nrefs:2" in found["bleu-signature"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("é", "e\u0301").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: (text + "\n\n").encode(),
    ],
)
def test_how_files_were_saved_changes_no_score(texts, save):
    expected = scores("-r", texts[0], "-i", texts[1])
    for path in texts:
        path.write_bytes(save(path.read_text(encoding="utf-8")))
        assert scores("-r", texts[0], "-i", texts[1]) == expected


def test_bad_input_is_refused(texts, tmp_path):
    short, empty = write_lines(tmp_path / "short", REFERENCES[:1]), write_lines(tmp_path / "empty", [])
    assert "has 1 lines" in refusal(call("evaluate", "-r", texts[0], "-i", short))
    assert "holds no text" in refusal(call("evaluate", "-r", empty, "-i", empty))
    assert "Cannot read" in refusal(call("evaluate", "-r", tmp_path / "absent", "-i", short))
    assert "standard input" in refusal(call("evaluate", "-r", "-"))
    assert "--references is required" in refusal(call("evaluate", "-i", short))


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_each_of_several_systems_scores_as_it_does_alone(texts, flags):
    alone = [call("evaluate", "-r", texts[0], "-i", path, *flags).stdout for path in texts]
    together = call("evaluate", "-r", texts[0], "-i", texts[0], "-i", texts[1], "--confidence", "no", *flags).stdout
    if flags:
        expected = [{"system": str(path), **json.loads(each)} for path, each in zip(texts, alone, strict=True)]
        assert list(map(json.loads, together.splitlines())) == expected
    else:
        assert together == f"{'system':20} {texts[0]}\n{alone[0]}\n{'system':20} {texts[1]}\n{alone[1]}"


def test_a_table_is_refused_until_its_columns_are_chosen(texts, tmp_path):
    rows = ["output\treference", *map("\t".join, zip(HYPOTHESES, REFERENCES, strict=True))]
    table = write_lines(tmp_path / "table", rows)
    assert "--reference-column" in refusal(call("evaluate", "-r", table, "-i", table))
    expected = scores("-r", texts[0], "-i", texts[1])
    assert scores("-r", table, "--reference-column", 2, "-i", texts[1]) == expected
    assert scores("-r", texts[0], "-i", table, "--input-column", 1) == expected


SOURCES = ["Das Café öffnet um neun, heißt es.", "A B C D", "Eins zwei drei vier fünf"]


@pytest.mark.parametrize("name", WRITERS)
def test_of_a_corpus_only_the_translations_are_scored(tmp_path, name):
    def corpus(stem, pairs):
        (path := tmp_path / f"{stem}.{name}").write_text(WRITERS[name](list(pairs)), encoding="utf-8")
        return path

    outputs = [*HYPOTHESES[:2], "junk"]
    lines = ("-r", write_lines(tmp_path / "r", REFERENCES), "-i", write_lines(tmp_path / "i", outputs))
    expected = scores(*lines, "-s", write_lines(tmp_path / "s", SOURCES), "--worst", 1)
    references = corpus("references", zip(SOURCES, REFERENCES, strict=True))
    flags = ("-r", references, *["--source-lang", "en", "--target-lang", "de"] * (name == "jsonl"))
    for output in (lines[3], corpus("output", zip(SOURCES[::-1], outputs[::-1], strict=True))):
        found = scores(*flags, "-i", output, "--worst", 1)
        found["worst"][0]["line"] = 3
        assert found == expected
    assert "none of the sources" in refusal(call("evaluate", *flags, "-i", corpus("other", ["ab", "cd"])))


def test_of_a_catalogue_drafts_are_output_but_no_references(tmp_path):
    def catalogue(name, *entries):
        return write_lines(tmp_path / name, [f'{head}\nmsgid "{a}"\nmsgstr "{b}"\n' for head, a, b in entries])

    verb, state, fuzzy = 'msgctxt "verb"', 'msgctxt "state"', "#, fuzzy"
    entries = [(verb, "Open", ""), (state, "Open", "Offen"), (fuzzy, "Cut", "Schnitt"), ("", "Save", "Speichern")]
    references = catalogue("references.po", *entries, ("", "Close", "Schließen"))
    output = catalogue("output.po", (verb, "Open", "Öffnen"), entries[1], (fuzzy, "Save", "Speichern"))
    result = call("evaluate", "-r", references, "-i", output, "--metrics", "exact-match")
    assert result.stdout.split() == ["exact-match", "66.67"] and "lacks 1 of the entries" in result.stderr


def test_markup_is_never_scored_as_text(texts, tmp_path):
    subtitles = write_lines(tmp_path / "film.srt", ["1", "00:00:01,000 --> 00:00:02,000", "Hello."])
    assert "format SRT" in refusal(call("evaluate", "-r", subtitles, "-i", subtitles))
    records = write_lines(tmp_path / "json", [json.dumps({"score": 1, "translation": line}) for line in REFERENCES])
    assert "JSON lines without" in refusal(call("evaluate", "-r", texts[0], "-i", records))
    assert scores("-r", records, "-i", records, "--input-format", "text")["exact-match"] == 100
    scored = write_lines(tmp_path / "scored", [f"0.5\t{line}" for line in REFERENCES])
    assert "--input-column" in refusal(call("evaluate", "-r", texts[0], "-i", scored))


@pytest.mark.parametrize("flag", ["--lexicon", "-r"])
def test_any_pronunciation_that_a_row_lists_is_right(tmp_path, flag):
    lexicon = write_lines(tmp_path / "lexicon", ["vase\t/ves/, /vaz/", "route\t/rut/, /raut/", "cat\t/kat/", "a\t/e/"])
    output = write_lines(tmp_path / "output", ["/ves/", "/raut/", "/kat/", "/vaz/"])
    assert scores(flag, lexicon, "-i", output, "--metrics", "word-error") == {"word-error": 25}


def test_rouge_is_that_of_rouge_score(tmp_path):
    output = ["The cat's mat, the RED mat_2.", "", "b a c a", "..."]
    references = [["the cat sat on the red mat", "x", "a b", "!"], ["a mat", "", "a c a 4", "y"]]
    paths = [write_lines(tmp_path / str(number), lines) for number, lines in enumerate([output, *references])]
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    lines = [scorer.score_multi(accepted, line) for line, *accepted in zip(output, *references, strict=True)]
    expected = {name.lower(): 25 * sum(line[name].fmeasure for line in lines) for name in scorer.rouge_types}
    assert scores("-i", paths[0], "-r", *paths[1:], "--metrics", *expected) == pytest.approx(expected)


@pytest.mark.parametrize(
    "words",
    [
        "Größe café über naïve",
        "Кошка СПИТ на диване",
        "किताब मेज़ पर है",
        "القطة تنام على الأريكة",
        "고양이가 소파 에서 잔다",
    ],
)
def test_rouge_counts_the_words_of_any_script(words):
    first, *rest = words.split()
    found = text_scores([f"{first.lower()}, {rest[0].lower()} {rest[2]}"], [words], names=ROUGE_TYPES)
    assert [each.value for each in found.values()] == pytest.approx([600 / 7, 40, 600 / 7])


@pytest.mark.parametrize("characters", ["猫 在 睡 觉", "ね こ が 寝", "กิ น ข้ า"])
def test_rouge_counts_the_characters_of_a_script_without_spaces(characters):
    a, b, c, d = characters.split()
    found = text_scores([f"{a}{b}{d}。"], [a + b + c + d], names=ROUGE_TYPES)
    assert [each.value for each in found.values()] == pytest.approx([600 / 7, 40, 600 / 7])


def test_rouge_without_its_extra_is_refused_before_a_run_begins(toy, texts, tmp_path, monkeypatch):
    rouge_scorer.cache_clear()
    monkeypatch.setitem(sys.modules, "rouge_score.rouge_scorer", None)
    assert "[rouge]" in refusal(call("evaluate", "-r", texts[0], "-i", texts[1], "--metrics", "rougel"))
    assert "[rouge]" in refusal(
        call("train", *toy.flags(tmp_path / "m", optimized_metric="rougel", decode_and_evaluate=2))
    )
    assert not (tmp_path / "m").exists()


def test_a_lexicon_counts_each_word_once_and_accepts_any_of_its_pronunciations(tmp_path):
    rows = ["read\tr i d", "cat\tk a t", "", "read\tr e d", "often\to f t e n", "often\to f n", "a\te"]
    lexicon = write_lines(tmp_path / "lexicon", rows)
    output = write_lines(tmp_path / "output", ["r e d", "k a t s", "", "r e d", "o v n", "o v n", "e"])
    # Two of four words are wrong, each by one edit. Their nearest pronunciations have 3, 3, 3 and 1 phones.
    assert scores("--lexicon", lexicon, "-i", output) == {"word-error": 50, "phone-error": 20}
    assert scores("--lexicon", lexicon, "-i", output, "--metrics", "exact-match") == {"exact-match": 50}
    assert "Leave out --references" in refusal(call("evaluate", "--lexicon", lexicon, "-r", lexicon, "-i", output))
    dense = write_lines(tmp_path / "dense", filter(None, read_lines(output)))
    assert scores("--lexicon", lexicon, "-i", dense) == scores("--lexicon", lexicon, "-i", output)
    (worst,) = scores("--lexicon", lexicon, "-i", output, "--worst", 1)["worst"]
    assert (worst["line"], worst["source"], worst["references"]) == (5, "often", ["o f t e n", "o f n"])
    half = write_lines(tmp_path / "half", [*rows[:-1], "a\t"])
    assert "line 7: the pronunciation is missing" in refusal(call("evaluate", "--lexicon", half, "-i", output))
    assert "column 2 is missing" in refusal(call("evaluate", "--lexicon", output, "-i", output))


@given(st.text("abc", max_size=8), st.text("abc", max_size=8))
def test_edit_distance_follows_its_definition(left, right):
    @functools.cache
    def distance(a, b):
        if not (a and b):
            return len(a + b)
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))

    assert edit_distance(list(left), list(right)) == distance(left, right)
