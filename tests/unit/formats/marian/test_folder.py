"""Marian's models as folders and as OPUS-MT zips."""

import io
import zipfile

import numpy as np
import pytest

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER, copy_of

MODEL = FOLDER / "opus-mt"


def zipped(folder, path, root="", **extra):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({each.name: each.read_bytes() for each in folder.iterdir()} | extra).items():
            archive.writestr(root + name, content)
    return path


def edit_arrays(folder, edit):
    with np.load(folder / "opus.npz") as stored:
        arrays = dict(stored)
    np.savez(folder / "opus.npz", **edit(arrays))


def refusal(path):
    with pytest.raises(InputError) as caught:
        load_model(path)
    return str(caught.value)


def assert_same(model, other):
    assert (model.config, model.tokenizers.to_files()) == (other.config, other.tokenizers.to_files())
    assert all(np.array_equal(array, other.weights[name]) for name, array in model.weights.items())


@pytest.mark.parametrize("root", ["", "en-de/", "../../"])
def test_a_zip_gives_the_model_of_its_folder_and_writes_nothing(root, tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    path = zipped(MODEL, tmp_path / "a" / "b" / "opus.zip", root)
    assert_same(load_model(path), load_model(MODEL))
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [path]


def test_the_files_of_marians_own_training_open(tmp_path):
    folder = copy_of("opus-mt", tmp_path)
    (folder / "decoder.yml").unlink()
    assert_same(load_model(folder), load_model(MODEL))
    assert load_model(folder).generation["beam_size"] == 12
    tokens = load_model(MODEL).tokenizers.source_vocab.entries
    (folder / "words.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    (folder / "opus.npz.decoder.yml").write_text("models: [/gone/opus.npz]\nvocabs: [/gone/words.txt, words.txt]\n")
    (folder / "opus.iter10.npz").write_bytes((folder / "opus.npz").read_bytes())
    assert_same(load_model(folder), load_model(MODEL))
    assert_same(load_model(folder / "opus.iter10.npz"), load_model(MODEL))


def test_the_rules_of_the_preprocessing_script_apply_though_it_never_runs(tmp_path):
    script = f"touch {tmp_path}/ran\nsed -e 's/\uff0c/,/g' \\\n -e 's/\u3002 */. /g' |\nperl -C -pe 's/\\p{{C}}/ /g;'\n"
    source = load_model(zipped(MODEL, tmp_path / "opus.zip", **{"preprocess.sh": script})).tokenizers.source
    assert source.tokenize("the\u200bcat\uff0c old\u3002red") == source.tokenize("the cat, old. red")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("transformer-decoder-autoreg: self-attention", "transformer-decoder-autoreg: rnn"),
        ("transformer-postprocess: dan", "transformer-postprocess: da"),
        ("type: transformer", "type: s2s"),
        ("right-left: false", "right-left: true"),
    ],
)
def test_another_architecture_is_refused_by_name(old, new, tmp_path):
    folder, name = copy_of("opus-mt", tmp_path), "special:model.yml"
    edit_arrays(
        folder,
        lambda each: each | {name: np.frombuffer(each[name].tobytes().replace(old.encode(), new.encode()), np.int8)},
    )
    assert new.replace(":", "") in refusal(folder).replace("'", "")


def test_partial_damaged_and_oversized_models_get_one_message(tmp_path):
    for name in ("opus.npz", "opus.vocab.yml", "source.spm"):
        folder = copy_of("opus-mt", tmp_path / name)
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(content[: len(content) // 2])
        assert name in refusal(folder)
        (folder / name).unlink()
        assert name in refusal(folder)
    assert "source.bpe" in refusal(zipped(folder, tmp_path / "bpe.zip", **{"source.bpe": ""}))
    whole = zipped(MODEL, tmp_path / "whole.zip")
    whole.write_bytes(whole.read_bytes()[:-100])
    assert "cut off or damaged" in refusal(whole)
    assert "has no .npz" in refusal(zipped(FOLDER / "t5", tmp_path / "t5.zip"))
    assert "would unpack to" in refusal(zipped(MODEL, tmp_path / "bomb.zip", **{"opus.npz": bytes(60_000_000)}))


def test_an_arrays_header_is_checked_before_its_numbers_are_allocated(tmp_path):
    folder, header = copy_of("opus-mt", tmp_path), io.BytesIO()
    edit_arrays(folder, lambda arrays: {name: each for name, each in arrays.items() if name != "encoder_l1_ffn_W1"})
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(folder / "opus.npz", "a") as archive:
        archive.writestr("encoder_l1_ffn_W1.npy", header.getvalue())
    assert "encoder_l1_ffn_W1 has the shape (1000000, 1000000)" in refusal(folder)
    edit_arrays(copy_of("opus-mt", tmp_path / "objects"), lambda arrays: arrays | {"Wemb": np.array([{}])})
    assert "Wemb has the type object" in refusal(tmp_path / "objects" / "opus-mt")


def test_the_readme_names_the_languages(tmp_path):
    folder = copy_of("opus-mt", tmp_path)
    (folder / "README.md").write_text("* download: [opus.zip](https://example.org/models/de-ROMANCE/opus.zip)\n")
    assert load_model(folder).tokenizers.prompt.given() == {"source_lang": "de"}


def test_one_matrix_over_two_vocabularies_becomes_two(tmp_path):
    folder = copy_of("opus-mt", tmp_path)
    (folder / "target.vocab.yml").write_text((folder / "opus.vocab.yml").read_text().replace("null", "nil"))
    (folder / "decoder.yml").write_text("models: [opus.npz]\nvocabs: [opus.vocab.yml, target.vocab.yml]\n")
    models = load_model(folder), load_model(FOLDER / "opus-mt")
    assert [model.config.options.ties_embeddings for model in models] == [False, True]
    untied, tied = (Translator([model], threads=1).score(["the cat"], ["die Katze"]) for model in models)
    assert untied == tied
