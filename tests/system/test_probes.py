"""Reading activations and attention, and setting units."""

import numpy as np
import pytest

from sockeye_lite.data_io import read_corpus
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Prober, Translator
from sockeye_lite.model import ModelBundle
from tests.contracts.test_architectures import random_model
from tests.pretrained import FOLDER, expected, languages
from tests.toy import call, read_lines, refusal, write_lines

SOURCES, TARGETS = ["a b c d e", "f g", ""], ["c b", "j i h g f", "a"]


@pytest.mark.parametrize("name", ["t5", "bart", "mbart", "marian"])
def test_activations_and_attention_are_those_of_transformers(name):
    stored, theirs = expected(name), np.load(FOLDER / "states" / f"{name}.npz")
    prober = Prober.load(FOLDER / name, threads=1, **languages(name))
    ours = prober.probe(stored["sources"], stored["targets"])[0]  # in a batch with longer pairs
    assert len(ours["source_tokens"]) == len(stored["pairs"][0]["input_ids"])
    assert len(ours["target_tokens"]) == len(stored["pairs"][0]["labels"])
    for side in ("encoder", "decoder"):
        states = theirs[f"{side}_hidden_states"]
        names = ["input", *(f"layers.{number}.output" for number in range(len(states) - 2)), "output"]
        np.testing.assert_allclose([ours[f"{side}.{each}"] for each in names], states, rtol=1e-4, atol=2e-4)
    for key, pattern in (
        ("encoder_attentions", "encoder.layers.{}.self_attention.weights"),
        ("decoder_attentions", "decoder.layers.{}.self_attention.weights"),
        ("cross_attentions", "decoder.layers.{}.cross_attention.weights"),
    ):
        for number, weights in enumerate(theirs[key]):
            np.testing.assert_allclose(ours[pattern.format(number)], weights.swapaxes(0, 1), atol=1e-4)


@pytest.fixture(scope="module")
def corpus(toy):
    return read_corpus(toy.source, toy.target, shared_vocab=True)


VARIANTS = pytest.mark.parametrize("variant", ["rotary", "lstm-bilinear", "cnn-copy"])


@VARIANTS
def test_every_probe_has_a_row_for_each_token_whatever_its_batch(corpus, variant):
    prober = Prober([random_model(corpus, variant)], threads=1)
    for together, source, target in zip(prober.probe(SOURCES, TARGETS), SOURCES, TARGETS, strict=True):
        (alone,) = prober.probe([source], [target])
        assert alone["source_tokens"].tolist() == [*source.split(), "</s>"]
        for name, width in prober.probes.items():
            np.testing.assert_allclose(together[name], alone[name], atol=1e-4)
            assert len(alone[name]) == len(alone["source_tokens" if name.startswith("encoder") else "target_tokens"])
            if width:
                assert alone[name].shape[1] == width
            elif "pointer" not in name:
                np.testing.assert_allclose(alone[name].sum(axis=2), 1, rtol=1e-5)


@VARIANTS
def test_any_unit_is_set_alike_in_the_search_and_in_scoring(corpus, variant):
    model = random_model(corpus, variant)
    widths = {name: width for name, width in Prober([model], threads=1).probes.items() if width}
    # No two probes set the same unit, or the later one would hide the earlier.
    settings = [f"{name}:{unit}=2.5" for unit, name in enumerate(widths)]
    prober, search = Prober([model], threads=1, set_units=settings), {"min_output_length": 3, "max_output_length": 5}
    ((best,),) = prober.translate_nbest(SOURCES[:1], length_penalty_alpha=0, **search)
    assert prober.score(SOURCES[:1], [best.text]) == pytest.approx([best.score], rel=1e-4)
    assert Translator([model], threads=1).score(SOURCES[:1], [best.text]) != pytest.approx([best.score], rel=1e-3)
    (arrays,) = prober.probe(SOURCES[:1], [best.text])
    assert all((arrays[name][:, unit] == 2.5).all() for unit, name in enumerate(widths))


def test_ablating_a_head_equals_zeroing_its_weights(toy, reverser):
    model, name = load_model(reverser), "decoder.layers.0.cross_attention"
    weights = {key: array.copy() for key, array in model.weights.items()}
    weights[f"{name}.out.weight"][:, 8:32] = 0
    zeroed = Translator([ModelBundle(model.config, model.tokenizers, weights, model.generation)], threads=1)
    flags = ["-m", reverser, "-i", toy.val_source, "--threads", 1]
    ablated = call("translate", *flags, "--set-units", f"{name}.context:8-31").stdout
    assert ablated.splitlines() == zeroed.translate(read_lines(toy.val_source))
    assert ablated != call("translate", *flags).stdout


def test_the_command_writes_what_the_call_returns(toy, reverser, tmp_path):
    flags, sources = ["-m", reverser, "--threads", 1, "--probes", "cross.*weights", "^encoder.output"], toy.val_source
    assert call("probe", *flags, "-s", sources, "-o", tmp_path / "out.npz").returncode == 0
    assert call("probe", *flags, "--list-probes").stdout.splitlines() == [
        "encoder.output\t32",
        "decoder.layers.0.cross_attention.weights\tattention",
    ]
    prober, stored = Prober.load(reverser, threads=1), np.load(tmp_path / "out.npz")
    last = read_lines(sources)[-1:]
    assert len(stored) == 4 * 40
    assert stored["40/target_tokens"].tolist() == [*prober.translate(last)[0].split(), "</s>"]
    np.testing.assert_allclose(stored["40/encoder.output"], prober.probe(last)[0]["encoder.output"], atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set-units", "encoder.outptu:1"], "encoder.output"),
        (["--set-units", "encoder.output:32"], "units 0 to 31"),
        (["--set-units", "encoder.layers.0.self_attention.weights:0"], "no activations named"),
        *((["--set-units", f"encoder.output{each}"], "PROBE:UNIT") for each in ("", ":3-2", ":1=nan", ":1=x")),
        (["--probes", "nothing"], "matches no probe"),
        (["-t", "{toy.target}"], "has 1500"),
        (["-s", "{long}"], "line 2: longer than"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_output_alone(toy, reverser, tmp_path, flags, message):
    long, output = write_lines(tmp_path / "long", ["a", "a " * 5000]), write_lines(tmp_path / "out", ["old"])
    flags = [each.format(toy=toy, long=long) for each in flags]
    flags += ["-t", long] if "-s" in flags else ["-s", toy.val_source]
    assert message in refusal(call("probe", "-m", reverser, "-o", output, "--threads", 1, *flags))
    assert sorted(tmp_path.iterdir()) == [long, output] and read_lines(output) == ["old"]
