"""Scores of real text: blank references, and scripts without spaces."""

import json

import pytest

from tests.toy import call, refusal, write_lines


def evaluate(folder, output, *references, flags=()):
    paths = [write_lines(folder / f"r{number}", lines) for number, lines in enumerate(references)]
    result = call("evaluate", "-i", write_lines(folder / "out", output), "-r", *paths, "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("blank", ["", " \t"])
def test_a_blank_is_no_reference_where_another_file_has_one(tmp_path, blank):
    first = ["the red boat sails across the wide and quiet lake", "we eat warm bread here"]
    second = [blank, "we are eating warm bread"]
    scores, _ = evaluate(tmp_path, ["the red boat sails", "we eat warm bread here"], first, second)
    assert round(scores["bleu"], 2) == 51.34 and "nrefs:var" in scores["bleu-signature"]
    scores, _ = evaluate(tmp_path, ["", "we eat warm bread here"], second, first)
    assert (round(scores["bleu"], 2), scores["exact-match"]) == (13.53, 50)
    assert scores["chrf"] == evaluate(tmp_path, ["", "we eat warm bread here"], first)[0]["chrf"]


def test_a_line_without_any_reference_wants_a_blank(tmp_path):
    scores, _ = evaluate(tmp_path, ["", "a b c d"], ["", "a b c d"], ["", "a b"])
    assert scores["exact-match"] == 100 and "nrefs:2" in scores["bleu-signature"]


def test_chinese_gets_its_tokenizer_unless_another_is_named(tmp_path):
    texts = ["我们明天早上去公园散步。"], ["我们明天下午去公园散步。"]
    for flags, expected in (([], 63.40), (["--confidence"], 63.40), (["--tokenize", "13a"], 0)):
        scores, log = evaluate(tmp_path, *texts, flags=flags)
        assert round(scores["bleu"], 2) == expected and not log


@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("打开文件", "zh"),
        ("用 FileZilla 打开 3 个文件", "zh"),
        ("犬が公園を走っています。", "char"),
        ("สุนัขกำลังวิ่ง อยู่ในสวน", "char"),
        ("ឆ្កែកំពុងរត់ក្នុងសួន", "char"),
        ("我们 明天 下午 去 公园 散步 。", "13a"),
        ("개가 공원에서 빨리 달린다.", "13a"),
        ("The sign says 北京 in red.", "13a"),
    ],
)
def test_perfect_output_scores_100_in_any_script(tmp_path, line, tokenizer):
    scores, _ = evaluate(tmp_path, [line], [line])
    assert scores["bleu"] == pytest.approx(100) and f"tok:{tokenizer}|" in scores["bleu-signature"]


@pytest.mark.parametrize("flag", ["--decode-beam-size", "--decode-length-penalty-alpha"])
def test_decoding_defaults_have_the_limits_of_translate(toy, tmp_path, flag):
    assert flag in refusal(call("train", *toy.flags(tmp_path / "a"), flag, 5000))
