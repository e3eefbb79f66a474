"""An ensemble that one run trains is a model like any other."""

import numpy as np
import pytest

from sockeye_lite.core import safe_yaml
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from sockeye_lite.model.ensemble import join_members, split_members
from tests.serving import serving
from tests.toy import SIZES, call, metrics_of, outcome, read_lines, refusal, weights_of

MIXED = {"ensemble_size": 3, "ensemble_architectures": "rnn:cnn/2", **SIZES["rnn"], **SIZES["cnn"], "max_updates": 8}


@pytest.fixture(scope="module")
def ensemble(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble") / "model"
    assert call("train", *toy.flags(folder, **MIXED, decode_and_evaluate=5)).returncode == 0
    return folder


def test_the_first_member_is_the_single_model_and_the_others_differ(toy, ensemble, tmp_path):
    toy.train(tmp_path, max_updates=8)
    first, second, third = split_members(weights_of(ensemble))
    single = weights_of(tmp_path)
    assert first.keys() == single.keys() == third.keys() != second.keys()
    assert all(np.array_equal(first[name], single[name]) for name in single)
    assert not np.array_equal(first["output.weight"], third["output.weight"])
    assert join_members([first, second, third]).keys() == weights_of(ensemble).keys()


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_it_resumes_exactly_on_any_number_of_cores_up_to_its_size(toy, ensemble, tmp_path, threads):
    def stop(trainer):
        if trainer.progress.updates == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path, [stop], **MIXED, decode_and_evaluate=5, threads=2)
    toy.train(tmp_path, **MIXED, decode_and_evaluate=5, threads=threads)
    assert outcome(tmp_path) == outcome(ensemble)


def test_it_translates_and_scores_as_its_members_do_together(toy, ensemble):
    sources, targets = read_lines(toy.val_source)[:8], read_lines(toy.val_target)[:8]
    members = load_model(ensemble).members
    assert [each.config.options.decoder for each in members] == ["transformer", "cnn", "transformer"]
    tokens = [np.concatenate(Translator([each], threads=1).score_tokens(sources, targets)) for each in members]
    whole = Translator.load(ensemble, threads=1)
    mixture = -np.log(np.mean(np.exp(-np.array(tokens)), axis=0))
    np.testing.assert_allclose(np.concatenate(whole.score_tokens(sources, targets)), mixture, rtol=1e-5)
    assert whole.translate(sources) == Translator(members, threads=1).translate(sources)
    assert "exact-match-val" in metrics_of(ensemble)[-1]


def test_the_server_answers_with_all_members(toy, ensemble):
    sources, members = read_lines(toy.val_source)[:8], load_model(ensemble).members
    with serving("-m", ensemble) as client:
        served = client.translate(sources)
    whole, first = (Translator(part).translate(sources) for part in (members, members[:1]))
    assert served == whole != first


def test_a_child_inherits_each_member(toy, ensemble, tmp_path):
    toy.train(tmp_path / "child", params=ensemble, max_updates=0)
    parent, child = weights_of(ensemble, "params.best"), weights_of(tmp_path / "child")
    assert parent.keys() == child.keys() and all(np.array_equal(parent[name], child[name]) for name in parent)
    assert safe_yaml.load_mapping(tmp_path / "child" / "args.yaml")["ensemble-architectures"] == ["rnn/1:cnn/2"]
    assert "--ensemble-size 1" in refusal(call("train", *toy.flags(tmp_path / "lora", params=ensemble, lora_rank=2)))
    toy.train(tmp_path / "lora", params=ensemble, lora_rank=2, ensemble_size=1, max_updates=1)
    assert not load_model(tmp_path / "lora").others


def test_averaging_and_our_own_export_keep_all_members(ensemble, tmp_path):
    assert call("export", "-m", ensemble, "--format", "sockeye-lite", "-o", tmp_path / "ours").returncode == 0
    assert call("average", ensemble, "-n", 2, "-o", tmp_path / "ours" / "params.mean").returncode == 0
    assert len(load_model(tmp_path / "ours" / "params.mean").members) == len(load_model(tmp_path / "ours").members) == 3


def test_params_of_another_number_of_members_are_refused(toy, ensemble, tmp_path):
    toy.train(tmp_path, max_updates=1)
    (tmp_path / "params.best").write_bytes((ensemble / "params.best").read_bytes())
    assert "describes 1 model(s), but the params hold 3" in refusal(call("translate", "-m", tmp_path, "-i", toy.source))


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"ensemble_architectures": "rnn"}, "--ensemble-size of at least 2"), ({"ensemble_architectures": "x"}, "among")],
)
def test_bad_architectures_are_refused(toy, tmp_path, flags, message):
    assert message in refusal(call("train", *toy.flags(tmp_path, **flags)))
