import itertools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.inference import Translator
from tests.toy import call, command_line, read_lines, refusal, reversal_pairs, write_lines

LINES = reversal_pairs(70, seed=9)[0]


@pytest.fixture(scope="module")
def translator(reverser):
    return Translator.load(reverser, threads=2)


@pytest.fixture(scope="module")
def hesitant(toy, tmp_path_factory):
    """Half trained, so that its hypotheses lie close together."""
    toy.train(folder := tmp_path_factory.mktemp("hesitant"), max_updates=60, checkpoint_interval=30)
    return folder


def translate(tmp_path, lines, *flags):
    result = call("translate", "-i", write_lines(tmp_path / "input", lines), "--threads", 1, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_wide_beam_equals_exhaustive_search(hesitant, alpha):
    translator, words = Translator.load(hesitant, threads=1), [*"abcdefghij", "<unk>"]
    outputs = [" ".join(each) for length in range(3) for each in itertools.product(words, repeat=length)]
    for source in ("a b", "j c c"):
        lengths = np.array([len(output.split()) + 1 for output in outputs])
        costs = np.array(translator.score([source] * len(outputs), outputs)) / lengths**alpha
        (found,) = translator.translate_nbest(
            [source], beam_size=140, nbest_size=5, max_output_length=2, length_penalty_alpha=alpha
        )
        assert [each.text for each in found] == [outputs[number] for number in np.argsort(costs)[:5]]
        np.testing.assert_allclose([each.score for each in found], np.sort(costs)[:5], rtol=1e-5)


@pytest.mark.parametrize("search", [{}, {"beam_size": 1}, {"sample": 0}])
def test_batch_size_and_neighbours_change_nothing(hesitant, search):
    translator = Translator.load(hesitant, threads=2, **search)
    alone = [translator.translate_nbest([line], first_line=number)[0][0] for number, line in enumerate(LINES[:25], 1)]
    together = [best for (best,) in translator.translate_nbest(LINES, batch_size=64)]
    assert [(each.text, each.score) for each in together[:25]] == [(each.text, each.score) for each in alone]


def test_each_input_line_gets_exactly_one_output_line(reverser, tmp_path):
    lines = ["a b c", "", "   ", "x y z", "a b c d e f g h i", "a b c\u2028d e f", "a " * 300]
    outputs = translate(tmp_path, lines, "-m", reverser, "-n", 5)
    assert len(outputs) == len(lines)
    assert [outputs[number] for number in (0, 1, 2, 4, 5)] == ["c b a", "", "", "e d c b a i h g f", "c b a f e d"]


def test_a_tab_in_a_line_makes_no_further_column(reverser, tmp_path):
    flags = "-m", reverser, "--input-format", "text", "--output-type", "translation_with_score"
    assert translate(tmp_path, ["a b c\td e f"], *flags, "--text-handling")[0].split("\t")[1:] == ["c b a f e d"]


def test_lines_are_answered_as_they_come_and_a_closed_pipe_ends_quietly(reverser):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        subprocess.Popen(command_line("translate", "-m", reverser, "-q"), text=True, **pipes) as process,
        ThreadPoolExecutor() as pool,
    ):
        try:
            for line, answer in (("a b c", "c b a\n"), ("", "\n"), ("d e f", "f e d\n")):
                print(line, file=process.stdin, flush=True)
                assert pool.submit(process.stdout.readline).result(timeout=120) == answer
            process.stdout.close()
            print("a b", file=process.stdin, flush=True)
            assert (process.wait(timeout=60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_output_types_describe_the_same_translation(reverser, tmp_path):
    def output(kind, *flags):
        return translate(tmp_path, ["a b c d"], "-m", reverser, "--output-type", kind, *flags)[0]

    described = json.loads(output("json_with_attention", "--nbest-size", 3))
    score = f"{described['score']:.3f}"
    assert (
        described["translations"][0] == described["translation"] == "d c b a"
        and len(set(described["translations"])) == 3
    )
    assert described["scores"] == sorted(described["scores"])
    assert output("translation_with_score") == f"{score}\td c b a" and output("score") == score
    links = " ".join(f"{source}-{target}" for target, source in enumerate(np.argmax(described["attention"], axis=1)))
    assert output("translation_with_alignments") == f"d c b a\t{links}"
    assert "output=d c b a\t" in output("benchmark")


def test_json_has_its_lists_even_for_a_line_with_one_translation(reverser, tmp_path):
    lines = translate(tmp_path, ["a b c d", ""], "-m", reverser, "--output-type", "json", "--nbest-size", 2)
    many, one = map(json.loads, lines)
    assert many.keys() == one.keys() and len(many["scores"]) == 2 and one["translations"] == [""]


def test_output_lengths_stay_within_their_bounds(translator):
    lengths = {len(line.split()) for line in translator.translate(LINES, min_output_length=4, max_output_length=5)}
    assert lengths == {4, 5}


def test_samples_follow_the_models_distribution(hesitant):
    translator = Translator.load(hesitant, threads=1, beam_size=1)
    samples = translator.translate(["a b"] * 1500, sample=0, max_output_length=1, min_output_length=1, batch_size=500)
    chances = np.exp([-tokens[0] for tokens in translator.score_tokens(["a b"] * 10, list("abcdefghij"))])
    np.testing.assert_allclose(
        [samples.count(word) / 1500 for word in "abcdefghij"], chances / chances.sum(), atol=0.04
    )
    assert translator.translate(LINES, sample=1) == translator.translate(LINES)
    assert translator.translate(LINES, sample=0, seed=1) != translator.translate(LINES, sample=0, seed=2)


def test_an_ensemble_averages_its_members(reverser, hesitant, tmp_path):
    ensemble = Translator.load([reverser, hesitant], threads=1, length_penalty_alpha=0)
    ((best,),) = ensemble.translate_nbest(["a b c"])
    members = [
        Translator.load(each, threads=1).score_tokens(["a b c"], [best.text])[0] for each in (reverser, hesitant)
    ]
    assert best.score == pytest.approx(-np.log(np.mean(np.exp(-np.array(members)), axis=0)).sum(), rel=1e-4)
    assert ensemble.score(["a b c"], [best.text]) == pytest.approx([best.score], rel=1e-4)
    twice = translate(tmp_path, LINES, "-m", hesitant, hesitant, "--ensemble-mode", "log_linear")
    assert twice == translate(tmp_path, LINES, "-m", hesitant)


def test_a_checkpoint_is_chosen_by_number_or_by_file(hesitant, tmp_path):
    first = translate(tmp_path, LINES, "-m", hesitant, "-c", 1)
    assert (
        first
        == translate(tmp_path, LINES, "-m", hesitant / "params.00001")
        != translate(tmp_path, LINES, "-m", hesitant)
    )
    assert "params.00001, params.00002, params.best" in refusal(call("translate", "-m", hesitant, "-c", 7))


def test_a_model_brings_its_decoding_defaults(toy, tmp_path):
    toy.train(tmp_path / "run", decode_beam_size=2)
    assert "--beam-size 2" in refusal(call("translate", "-m", tmp_path / "run", "--nbest-size", 3))


def test_the_input_is_never_overwritten(reverser, tmp_path):
    path = write_lines(tmp_path / "text", ["a b"])
    assert "is an input too" in refusal(call("translate", "-m", reverser, "-i", path, "-o", path))
    assert "Cannot read" in refusal(call("translate", "-m", reverser, "-i", tmp_path / "missing", "-o", path))
    assert read_lines(path) == ["a b"]


def test_many_threads_may_share_a_translator(translator):
    def work(start):
        lines = LINES[start : start + 9]
        return translator.translate(lines), translator.score(lines, lines)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(30))) == list(map(work, range(30)))


def test_the_python_interface_checks_its_arguments(translator):
    assert translator.translate([]) == translator.score([], []) == []
    with pytest.raises(TypeError, match="list of lines"):
        translator.translate("a b")
    with pytest.raises(InputError, match="Did you mean beam-size"):
        translator.translate(["a"], beam_siz=2)


def test_the_library_prints_nothing_and_leaves_logging_alone(reverser):
    script = (
        "import logging, sockeye_lite.train; from sockeye_lite.inference import Translator;"
        f"assert Translator.load({str(reverser)!r}).translate(['a b c']) == ['c b a'];"
        "assert not logging.root.handlers and logging.getLogger('sockeye_lite').level == logging.NOTSET"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
