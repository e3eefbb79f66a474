"""sockeye-lite-average"""

import shutil

import pytest

from sockeye_lite.formats import params_file
from tests.toy import ToyTask, assert_close, call, read_lines, refusal, snapshot, weights_of, write_lines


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


def exact_outputs(toy, params):
    lines = call("translate", "-m", params, "-i", toy.val_source, "--threads", 1).stdout.splitlines()
    return sum(map(str.__eq__, lines, read_lines(toy.val_target)))


def test_a_mean_that_is_worse_than_the_best_checkpoint_is_written_only_on_demand(toy, reverser, tmp_path):
    model = shutil.copytree(reverser, tmp_path / "model")
    weights = weights_of(model, "params.00001")
    (model / "params.00001").write_bytes(params_file.encode({name: -9 * array for name, array in weights.items()}))
    demanded = call("average", model, "-n", 4, "-o", model / "params.four")
    chosen = call("average", model, "-o", model / "params.average")
    assert "warning: This mean is worse" in demanded.stderr and "warning" not in chosen.stderr
    four, best, average = (exact_outputs(toy, model / f"params.{name}") for name in ("four", "best", "average"))
    assert four < best <= average and "params.00001" not in chosen.stderr


@pytest.mark.parametrize("loss", ["state", "data"])
def test_what_cannot_be_validated_is_averaged_only_on_demand(tmp_path, loss):
    task, model = ToyTask(tmp_path, pairs=50), tmp_path / "model"
    task.train(model, max_updates=2, checkpoint_interval=1)
    for path in list(model.glob("training_state*")) if loss == "state" else [task.val_source]:
        path.rename(tmp_path / f"lost {path.name}")
    assert "give -n 2" in refusal(call("average", model, "-o", model / "mean")) and not (model / "mean").exists()
    result = call("average", model, "-n", 2, "-o", model / "mean")
    assert result.returncode == 0 and "cannot be validated" in result.stderr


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
        return refusal(call("average", folder, "-n", 4, "-o", model / "mean"))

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
