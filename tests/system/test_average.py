"""sockeye-lite-average"""

import shutil

import pytest

from sockeye_lite.formats import params_file
from tests.toy import assert_close, call, refusal, snapshot, weights_of, write_lines


@pytest.fixture(scope="module")
def trained(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("average") / "model"
    toy.train(folder, max_updates=4, checkpoint_interval=1, optimized_metric="accuracy")
    rows = [(9, 0.4), (2, 0.1), (3, 0.3), (8, 0.2)]  # each way to choose gives another pair
    write_lines(
        folder / "metrics", [f"{n}\taccuracy-val={row[1]}\tperplexity-val={row[0]}" for n, row in enumerate(rows, 1)]
    )
    return folder


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


@pytest.mark.parametrize(
    ("flags", "numbers"), [([], (1, 3)), (["--metric", "perplexity"], (2, 3)), (["--strategy", "last"], (3, 4))]
)
def test_the_chosen_checkpoints_are_averaged(model, flags, numbers):
    assert call("average", model, "-n", 2, "-o", model / "params.average", *flags).returncode == 0
    left, right = (weights_of(model, f"params.{number:05d}") for number in numbers)
    assert_close(weights_of(model, "params.average"), {name: (left[name] + right[name]) / 2 for name in left}, 1e-7)


def test_an_average_translates_and_can_be_replaced(toy, model):
    for count in (3, 1):
        assert call("average", model, "-n", count, "-o", model / "params.average").returncode == 0
    averaged, chosen = (
        call("translate", *flags, "-i", toy.val_source, "--threads", 1, "--output-type", "translation_with_score")
        for flags in (["-m", model / "params.average"], ["-m", model, "-c", 1])
    )
    assert averaged.stdout == chosen.stdout != ""


@pytest.mark.parametrize(
    ("flags", "output", "cause"),
    [
        (["-n", 5], "mean", "more checkpoints than the 4"),
        (["-n", 0], "mean", "at least 1"),
        (["--metric", "bleu"], "mean", "holds no bleu-val"),
        (["--metric", "accuracy", "--strategy", "last"], "mean", "no effect"),
        ([], "params.00002", "a name that runs use"),
        ([], "training_state/params", "a name that runs use"),
        ([], "config", "not a params file"),
        ([], ".", "not a params file"),
    ],
)
def test_bad_flags_change_nothing(model, flags, output, cause):
    before = snapshot(model)
    assert cause in refusal(call("average", model, "-o", model / output, *flags))
    assert snapshot(model) == before


def test_unfit_folders_are_refused(model):
    def message(folder):
        return refusal(call("average", folder, "-o", model / "mean"))

    assert "has no metrics" in message(model.parent)
    (model / "params.00002").write_bytes(params_file.encode({"other": weights_of(model)["output.bias"]}))
    assert "different models" in message(model)
    (model / "params.00002").unlink()
    assert "lacks params.00002" in message(model)


def test_params_files_may_be_named_one_by_one(model):
    files = [model / "params.00001", model / "params.00003"]
    assert call("average", *files, "-o", model / "named").returncode == 0
    assert call("average", model, "-n", 2, "-o", model / "chosen").returncode == 0
    assert (model / "named").read_bytes() == (model / "chosen").read_bytes()
    assert "leave out --count" in refusal(call("average", *files, "-n", 2, "-o", model / "named"))
    assert "is one file" in refusal(call("average", files[0], "-o", model / "named"))
