"""Tasks on words, from the table as the user has it to the answers."""

import json
import random

import numpy as np
import pytest
import yaml

import sockeye_lite
from sockeye_lite.inference import Translator
from sockeye_lite.tokenization.letters import LetterTokenizer
from tests.serving import serving
from tests.toy import call, read_lines, refusal, write_lines

SHORT = {"ensemble_size": 1, "max_updates": 200, "threads": 1}
SHORT_FLAGS = ["--ensemble-size", 1, "--max-updates", 200, "--threads", 1]
ENDINGS = {"SG": "", "PL": "lar", "NOM": "", "LOC": "da", "ABL": "dan"}


def stems(count, seed, longest=3):
    chance = random.Random(seed)
    syllables = [first + second for first in "bgkmnpst" for second in "eiou"]
    return ["".join(chance.choices(syllables, k=chance.randint(2, longest))) for _ in range(count)]


def nouns(count, seed, longest=3):
    chance = random.Random(seed)
    cells = [
        (stem, chance.choice(["SG", "PL"]), chance.choice(["NOM", "LOC", "ABL"]))
        for stem in stems(count, seed, longest)
    ]
    return [
        (f"{stem}k", f"{stem}{ENDINGS[number]}{ENDINGS[case]}", f"N;{case};{number}") for stem, number, case in cells
    ]


def write_table(path, rows, separator="\t"):
    return write_lines(path, [separator.join(row) for row in rows])


def translated(model, path, *flags):
    result = call("translate", "-m", model, "-i", path, "--threads", 1, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def inflector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inflector")
    result = call(
        "train", "--parallel", write_table(folder / "nouns.tsv", nouns(500, 1)), "-o", folder / "model", *SHORT_FLAGS
    )
    assert result.returncode == 0, result.stderr
    return folder / "model"


def test_a_table_of_inflections_needs_no_flag_and_long_stems_are_kept(inflector, tmp_path):
    rows = nouns(200, 2, longest=6)
    outputs = translated(inflector, write_table(tmp_path / "test.tsv", rows))
    assert np.mean([output == form for output, (_, form, _) in zip(outputs, rows, strict=True)]) >= 0.9
    scored = call("evaluate", "-r", tmp_path / "test.tsv", "-i", write_lines(tmp_path / "out", outputs), "--json")
    assert json.loads(scored.stdout)["exact-match"] >= 90


def test_rows_may_come_in_any_usual_form(inflector, tmp_path):
    rows = nouns(5, 3)
    expected = translated(inflector, write_table(tmp_path / "whole.tsv", rows))
    turned = [(lemma, ";".join(features.split(";")[::-1])) for lemma, _, features in rows]
    for name, table, separator in [
        ("covered.tsv", turned, "\t"),
        ("blank.tsv", [(lemma, "", features) for lemma, _, features in rows], "\t"),
        ("titled.csv", [("Lemma", "Form", "Features"), *rows], ","),
        ("typed.txt", turned, " "),
    ]:
        assert translated(inflector, write_table(tmp_path / name, table, separator)) == expected, name
    model = sockeye_lite.load(inflector, threads=1)
    assert model.translate(turned) == model.translate(rows) == expected
    assert model.translate(dict(zip(("lemma", "features"), zip(*turned, strict=True), strict=True))) == expected


def test_unknown_letters_are_copied_and_missing_features_are_named(inflector, tmp_path, caplog):
    translator = Translator.load(inflector, threads=1)
    assert translator.translate(["boЖisuk N;PL;LOC"]) == ["boЖisularda"]
    assert translator.translate(["bomik N;PL;LOC;DEF"]) == ["bomilarda"] and "DEF" in caplog.text
    words = write_lines(tmp_path / "words", ["bomik N;PL;LOC", "bomik"])
    assert "Line 2: 'bomik' lacks features" in refusal(call("translate", "-m", inflector, "-i", words))


def test_a_form_for_an_unknown_feature_has_no_claim_to_be_right(inflector):
    lines = ["bomik N;PL;LOC", "bomik N;PL;LOC;DEF", "bomik\tV;PST"]
    known, *unknown = (best.confidence for best, *_ in Translator.load(inflector, threads=1).translate_nbest(lines))
    assert known > 0.8 and unknown == [0, 0]


def test_the_server_inflects(inflector):
    with serving("-m", inflector) as client:
        assert client.translate(["bomik N;PL;LOC", "bomik\tN;SG;ABL"]) == ["bomilarda", "bomidan"]
        status, answer = client.post(q="bomik")[:2]
        assert status == 400 and "lacks features" in answer["error"]


@pytest.mark.parametrize(
    ("titles", "order"),
    [
        ((), (0, 2, 1)),
        (("Form", "Lemma", "Tags"), (1, 0, 2)),
        (("id", "lemma", "form", "features", "note"), (3, 0, 1, 2, 4)),
        (("Wort", "Gebeugt", "Merkmale"), (0, 1, 2)),
    ],
)
def test_the_columns_are_found_in_any_order(tmp_path, titles, order):
    rows = nouns(60, 1)
    other = [titles] * bool(titles) + [[(*row, "7", "checked")[column] for column in order] for row in rows]
    for name, table in (("plain", rows), ("other", other)):
        assert (
            call(
                "prepare-data", "--parallel", write_table(tmp_path / f"{name}.tsv", table), "-o", tmp_path / name
            ).returncode
            == 0
        )
    for name in ("source.ids", "target.ids"):
        assert (tmp_path / "plain" / name).read_bytes() == (tmp_path / "other" / name).read_bytes()


def test_a_column_of_labels_beside_translations_is_not_taken_for_features(tmp_path):
    rows = [(source, target.upper(), "UI") for source, target in zip(stems(50, 1), stems(50, 2), strict=True)]
    message = refusal(call("train", "--parallel", write_table(tmp_path / "terms.tsv", rows), "-o", tmp_path / "model"))
    assert "3 columns, not 2" in message


def test_fit_takes_rows_of_three_cells(tmp_path):
    model = sockeye_lite.fit(nouns(300, 1), tmp_path, quiet=True, **SHORT)
    assert model.evaluate(nouns(20, 4))["exact-match"] >= 90


def segmented(count, seed):
    chance, known = random.Random(seed), stems(150, seed)
    lines = [[(chance.choice(known), chance.choice(["", "lar", "da"])) for _ in range(6)] for _ in range(count)]
    return [(" ".join(map("".join, line)), " ".join(" @@".join(filter(None, word)) for word in line)) for line in lines]


def test_sentences_are_segmented_word_by_word_and_keep_every_letter(tmp_path):
    train, test = (write_table(tmp_path / f"{seed}.tsv", segmented(count, seed)) for count, seed in ((120, 1), (10, 2)))
    result = call("train", "--parallel", train, "--validation-parallel", test, "-o", tmp_path / "model", *SHORT_FLAGS)
    assert result.returncode == 0, result.stderr
    assert yaml.safe_load((tmp_path / "model/args.yaml").read_text())["word-by-word"]
    outputs = write_lines(tmp_path / "out", translated(tmp_path / "model", test))
    assert json.loads(call("evaluate", "-r", test, "-i", outputs, "--json").stdout)["segmentation-f1"] > 95
    odd = ["Zzzyx, 12 ΑΒΓ-lar!", "b" * 60]
    for nbest, line in zip(Translator.load(tmp_path / "model").translate_nbest(odd, nbest_size=4), odd, strict=True):
        assert {"".join(each.text.replace("@@", "").split()) for each in nbest} == {line.replace(" ", "")}
    again = call("train", "-o", tmp_path / "model", "--max-updates", 201)
    assert again.returncode == 0 and len(read_lines(tmp_path / "model/metrics")) == 2, again.stderr


def test_a_transducer_never_copies_a_letter_that_is_no_phone(tmp_path):
    rows = [(word, " ".join(word.replace("k", "c"))) for word in stems(200, 1)]
    model = sockeye_lite.fit(rows, tmp_path, quiet=True, **SHORT | {"max_updates": 3})
    assert model.translator.configs[0].options.transducer
    (scores,) = model.translator.score_tokens(["kekiku"], ["k"])
    assert np.exp(-scores[0]) < 0.1  # of <unk>, where an untrained model would copy about a quarter of the time


def test_marks_are_written_in_the_order_of_the_training_text():
    shadda_first = "\u0631\u0651\u064e"
    tokenizer = LetterTokenizer.learn("letters", [shadda_first])
    assert tokenizer.detokenize(tokenizer.tokenize("\u0631\u064e\u0651")) == shadda_first


def test_the_metrics_of_words(tmp_path):
    references = write_lines(tmp_path / "ref", ["un @@lock @@ed door @@s", "cat"])
    outputs = write_lines(tmp_path / "out", ["un @@locked door @@s", "cut"])
    scores = json.loads(call("evaluate", "-r", references, "-i", outputs, "--json").stdout)
    assert scores["segmentation-f1"] == pytest.approx(100 * 2 * 3 / (5 + 6))
    assert scores["character-error-rate"] == pytest.approx(100 * (3 + 1) / (23 + 3))
