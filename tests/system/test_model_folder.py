"""A model folder knows its own files, and gives the best weights that it has."""

import os
import shutil
import signal

import numpy as np
import pytest

from sockeye_lite.core import safe_yaml
from sockeye_lite.formats import load_model
from tests.toy import assert_close, call, read_lines, refusal, weights_of, write_lines

FILES = ["vocab.src.0.json", "vocab.trg.0.json", "subwords.src.model", "subwords.trg.model", "tokenizers.json"]


def text(folder, name, syllables):
    words = np.random.default_rng(1).choice(syllables.split(), (300, 4, 2))
    return write_lines(folder / name, [" ".join(map("".join, line)) for line in words])


def trained(toy, folder, source="ka to mi", target="su re na", **options):
    sides = {"source": text(folder.parent, "s", source), "target": text(folder.parent, "t", target)}
    toy.train(folder, **sides, validation_source=None, validation_target=None, max_updates=1, **options)
    return folder


def as_format_1(folder, *dropped):
    config = safe_yaml.load_mapping(folder / "config")
    del config["files"]
    (folder / "config").write_bytes(safe_yaml.dump(config | {"format": 1}))
    for name in ("tokenizers.json", *dropped):
        shutil.rmtree(folder / name) if name == "training_state" else (folder / name).unlink()
    return folder


@pytest.fixture(scope="module")
def models(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return trained(toy, root / "own", subwords="bpe:20"), trained(
        toy, root / "other", "ak ot im", "us er an", subwords="bpe:20"
    )


@pytest.fixture
def model(models, tmp_path):
    return shutil.copytree(models[0], tmp_path / "model")


def uses_of(toy, model):
    pairs, new = ["-s", toy.val_source, "-t", toy.val_target], ["-o", model.parent / "new"]
    return [
        ["translate", "-m", model, "-i", toy.val_source, "--threads", 1],
        ["score", "-m", model, *pairs, "--threads", 1],
        ["export", "-m", model, *new],
        ["train", "--params", model, *pairs, *new, "--max-updates", 1, "--threads", 1],
        ["prepare-data", "--like", model, *pairs, *new],
    ]


@pytest.mark.parametrize("harm", ["lost", "foreign", "damaged"])
@pytest.mark.parametrize("name", FILES)
def test_each_command_names_a_file_that_is_not_the_models_own(toy, models, model, name, harm):
    content = (model / name).read_bytes()
    (model / name).unlink()
    if harm == "damaged":
        (model / name).write_bytes(content[:30] + bytes([content[30] ^ 1]) + content[31:])
    elif harm == "foreign":
        (model / name).write_bytes((models[1] / name).read_bytes().replace(b'"sentencepiece"', b'"words"'))
    for use in uses_of(toy, model):
        assert str(model / name) in refusal(call(*use))


def test_swapped_sides_are_refused(model):
    for old, new in (("vocab.src.0.json", "x"), ("vocab.trg.0.json", "vocab.src.0.json"), ("x", "vocab.trg.0.json")):
        (model / old).rename(model / new)
    assert "vocab.src.0.json is damaged or another model's" in refusal(call("export", "-m", model, "-o", model / "x"))


def test_edited_decoding_windows_line_ends_and_stray_files_do_no_harm(models, model):
    config = safe_yaml.load_mapping(model / "config")
    (model / "config").write_bytes(safe_yaml.dump(config | {"decoding": {"beam_size": 2}}))
    for path in (model / "config", *model.glob("*.json")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    shutil.copy(models[1] / "vocab.src.0.json", model / "vocab.src.1.json")
    loaded = load_model(model)
    assert loaded.generation == {"beam_size": "2"}
    assert loaded.tokenizers.to_files() == load_model(models[0]).tokenizers.to_files()


@pytest.mark.parametrize("dropped", [[], ["training_state"]])
@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("name", ["subwords.src.model", "subwords.trg.model"])
def test_format_1_notices_a_lost_or_foreign_subword_model(toy, models, model, name, foreign, dropped):
    as_format_1(model, name, *dropped)
    if foreign:
        shutil.copy(models[1] / name, model)
    for use in uses_of(toy, model):
        assert str(model / name) in refusal(call(*use))


def test_format_1_warns_if_nothing_tells_whether_a_subword_model_is_lost(model, caplog):
    load_model(as_format_1(model, "subwords.src.model", "training_state", "args.yaml"))
    assert "there is no" in caplog.text and "subwords.src.model" in caplog.text


@pytest.mark.parametrize("kind", ["split beforehand", "extended", "limited", "shared", "half shared", "own vocabulary"])
def test_no_healthy_format_1_folder_is_refused(toy, models, tmp_path, caplog, kind):
    options = {
        "split beforehand": {"source": "\u2581ka \u2581to mi"},
        "extended": {"params": models[0], "extend_vocab": True, "source": "ka \u00e4\u00f6 xy im"},
        "limited": {"subwords": "unigram:20", "num_words": 4},
        "shared": {"subwords": ["bpe:20", "char"], "shared_vocab": True},
        "half shared": {"subwords": ["bpe:20", "none"], "shared_vocab": True},
        "own vocabulary": {"subwords": "bpe:20", "source_vocab": models[1] / "vocab.src.0.json"},
    }[kind]
    expected = load_model(folder := trained(toy, tmp_path / "model", **options)).tokenizers.to_files()
    caplog.clear()
    assert load_model(as_format_1(folder, "training_state")).tokenizers.to_files() == expected
    assert not caplog.text


def test_a_run_that_stopped_before_its_first_checkpoint_gives_its_saved_weights(toy, tmp_path):
    def stop(trainer):
        if trainer.progress.updates == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    toy.train(model := tmp_path / "model", [stop])
    assert_close(weights_of(model), load_model(model).weights, 0)
    for use in uses_of(toy, model)[:4]:
        result = call(*use)
        assert result.returncode == 0 and "the weights that update 2 saved" in result.stderr, result.stderr
        shutil.rmtree(tmp_path / "new", ignore_errors=True)


def test_weights_that_were_never_trained_are_not_used(toy, tmp_path):
    def crash(_trainer):
        raise OSError

    with pytest.raises(OSError):
        toy.train(tmp_path / "model", [crash])
    assert "no checkpoint yet" in refusal(call(*uses_of(toy, tmp_path / "model")[0]))


def test_the_last_line_names_the_checkpoint_in_use(toy, tmp_path):
    toy.train(tmp_path)
    for lost, in_use in (
        (3, "The best checkpoint is 2"),
        (2, "The best checkpoint is 1"),
        (1, "No checkpoint is left"),
    ):
        for name in ("params.best", f"params.{lost:05d}"):
            (tmp_path / name).unlink()
        assert call("train", *toy.flags(tmp_path)).returncode == 0
        assert in_use in read_lines(tmp_path / "log")[-1]
