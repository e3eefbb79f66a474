"""Hugging Face folders as they are found in the wild, and those that must be refused."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import load_model, tensors
from sockeye_lite.formats.huggingface.layout import name_table
from sockeye_lite.inference import Translator
from sockeye_lite.model.network import Network
from sockeye_lite.ops.rows import sinusoids
from tests.pretrained import FAMILIES, FOLDER, copy_of, edit_json, expected


def refusal(folder):
    with pytest.raises(InputError) as caught:
        load_model(folder)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def edit_tensors(folder, edit):
    save_file(edit(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def marian_as_safetensors(parent):
    """The Marian fixture in a form that a test can edit, with its row of zeros."""
    folder = copy_of("marian", parent)
    model = load_model(folder)
    arrays = tensors.scatter(name_table(Network(model.config), is_t5=False), model.weights)
    table, bias = "model.decoder.embed_tokens.weight", "final_logits_bias"
    arrays |= {table: np.pad(arrays[table], ((0, 1), (0, 0))), bias: np.pad(arrays[bias], (0, 1))[None]}
    (folder / "pytorch_model.bin").unlink()
    save_file(arrays, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "pegasus"}, "model_type pegasus"),
        ({"model_type": None}, "no model_type"),
        ({"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"activation_function": "mish"}, "activation mish"),
        ({"d_model": "16"}, "d_model must be of the type int"),
        ({"d_model": 10**12}, "d_model must lie between"),
        ({"vocab_size": 16_000_000}, "its configuration says (16000000, 16)"),
        ({"encoder_layers": 100_000}, "--num-layers must be at most"),
        ({"encoder_layers": 2}, "lack model.encoder.layers.1."),
        ({"decoder_layers": 1}, "holds model.decoder.layers.1."),
        ({"encoder_attention_heads": 5}, "must divide"),
    ],
)
def test_a_config_that_cannot_be_computed_is_refused_by_name(changes, named, tmp_path):
    folder = copy_of("bart", tmp_path)
    edit_json(folder / "config.json", **changes)
    assert named in refusal(folder)


def test_another_tokenizer_or_end_token_is_refused_by_name(tmp_path):
    folder = copy_of("bart", tmp_path)
    edit_json(folder / "generation_config.json", eos_token_id=7)
    assert "eos_token_id is 7" in refusal(folder)
    edit_json(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    assert "tokenizer_class BertTokenizer" in refusal(folder)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_lost_or_cut_file_is_named_or_not_needed(name, tmp_path):
    folder, whole = copy_of(name, tmp_path), load_model(FOLDER / name)
    spare = {"generation_config.json", "tokenizer_config.json", "tokenizer.json"}
    spare |= {"spiece.model", "sentencepiece.bpe.model"} if (folder / "tokenizer.json").exists() else set()
    for path in sorted(folder.iterdir()):
        content = path.read_bytes()
        path.unlink()
        if path.name not in spare:
            assert path.name.removesuffix(".index.json") in refusal(folder)
        path.write_bytes(content[: len(content) // 2])
        if path.suffix == ".model" and path.name in spare:
            assert load_model(folder).tokenizers.to_files() == whole.tokenizers.to_files()
        else:
            assert path.name in refusal(folder)
        path.write_bytes(content)


@pytest.mark.parametrize(
    "name", ["t5/model.safetensors", "marian/pytorch_model.bin", "marian-separate/pytorch_model.bin"]
)
def test_no_damage_to_a_file_of_weights_ends_in_a_traceback(name, tmp_path):
    path = copy_of(name.split("/")[0], tmp_path).parent / name
    content = path.read_bytes()

    @given(st.integers(-3000, 6000), st.binary(min_size=1, max_size=4))
    def check(place, patch):
        place %= len(content)
        path.write_bytes(content[:place] + patch + content[place + len(patch) :])
        try:
            model = load_model(path.parent)
        except InputError as error:
            assert str(path.parent) in str(error)
        else:
            assert all(np.isfinite(each).all() for each in model.weights.values())

    check()


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "generation_config.json", "tokenizer.json"])
@pytest.mark.parametrize("value", [None, -1, "x", [[]], {"a": 1}])
def test_no_wrong_value_in_a_json_file_ends_in_a_traceback(name, value, tmp_path):
    path = copy_of("mbart", tmp_path) / name
    values = json.loads(path.read_text(encoding="utf-8"))
    for key in values:
        path.write_text(json.dumps(values | {key: value}))
        try:
            assert len(load_model(path.parent).tokenizers.target_vocab) > 4
        except InputError as error:
            assert str(path.parent) in str(error)


def test_pointers_lying_headers_and_stray_shards_are_refused(tmp_path):
    folder = copy_of("t5", tmp_path)
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "git lfs pull" in refusal(folder)
    header = json.dumps({"shared.weight": {"dtype": "F32", "shape": [10**6, 10**6], "data_offsets": [0, 4 * 10**12]}})
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    assert "cut off or damaged" in refusal(folder)
    assert "Give its folder" in refusal(folder / "model.safetensors")
    sharded = copy_of("mt5", tmp_path)
    edit_json(sharded / "model.safetensors.index.json", weight_map={"shared.weight": "../t5/model.safetensors"})
    assert "files of its own folder" in refusal(sharded)


def test_a_model_that_exceeds_the_memory_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(tensors, "memory_limit", lambda: (60_000, "the machine has"))
    monkeypatch.setattr("sockeye_lite.formats.huggingface.files.read_numbers", None)
    assert "too large" in refusal(FOLDER / "bart")


def test_other_types_of_numbers_and_unknown_tensors_are_refused_by_name(tmp_path):
    folder = copy_of("t5", tmp_path)
    name = "encoder.final_layer_norm.weight"
    edit_tensors(folder, lambda arrays: arrays | {name: arrays[name] * np.nan})
    assert f"{name} holds numbers that are not finite" in refusal(folder)
    edit_tensors(folder, lambda arrays: arrays | {name: np.ones(16, np.int8)})
    assert f"{name} has the type I8" in refusal(folder)
    edit_tensors(folder, lambda arrays: arrays | {"classification_head.dense.weight": np.ones(2, np.float32)})
    assert "holds classification_head.dense.weight" in refusal(folder)


def test_a_bart_without_its_output_layer_opens(tmp_path):
    folder = copy_of("bart", tmp_path)

    def as_base_model(arrays):
        arrays.pop("final_logits_bias")
        tied = next(name for name in arrays if name.endswith(("lm_head.weight", "shared.weight", "tokens.weight")))
        arrays |= {"shared.weight": arrays.pop(tied), "encoder.version": np.ones(1, np.float32)}
        return {name.removeprefix("model."): array for name, array in arrays.items()}

    edit_tensors(folder, as_base_model)
    ours, whole = load_model(folder).weights, load_model(FOLDER / "bart").weights
    assert not ours.pop("output.bias").any()
    assert all(np.array_equal(array, whole[name]) for name, array in ours.items())


def test_the_tensors_decide_whether_t5_is_tied_and_the_config_whether_it_scales(tmp_path):
    folder = copy_of("byt5", tmp_path)
    edit_json(folder / "config.json", tie_word_embeddings=True, scale_decoder_outputs=False)  # as transformers 5 saves
    assert load_model(folder).config == load_model(FOLDER / "byt5").config


def test_marians_start_row_stays_if_training_has_moved_it(tmp_path):
    folder, table = marian_as_safetensors(tmp_path), "model.decoder.embed_tokens.weight"
    without = load_model(folder)
    edit_tensors(folder, lambda arrays: arrays | {table: arrays[table] + np.float32(1e-7)})
    moved = load_model(folder)
    assert (without.config.options.zero_start_id, moved.config.options.zero_start_id) == (0, None)
    assert moved.tokenizers.target_vocab.entries == [*without.tokenizers.target_vocab.entries, "<pad>"]
    sources = expected("marian")["sources"]
    assert Translator([moved], text_handling=False, threads=1).translate(sources) == expected("marian")["beam 1"]


def test_marians_stored_positions_are_honoured(tmp_path):
    folder = marian_as_safetensors(tmp_path)
    for factor, kind, endpoint in ((1, "fixed", True), (2, "learned", False)):
        table = factor * sinusoids(np.arange(160), 16, endpoint=True)
        stored = {f"model.{side}.embed_positions.weight": table for side in ("encoder", "decoder")}
        edit_tensors(folder, lambda arrays, stored=stored: arrays | stored)
        options = load_model(folder).config.encoder_options
        assert (options.transformer_positional_embedding_type, options.transformer_sinusoid_endpoint) == (
            kind,
            endpoint,
        )
    assert np.array_equal(load_model(folder).weights["decoder.positions.weight"], table)


def test_search_settings_come_from_config_json_only_without_generation_config(tmp_path):
    folder = copy_of("t5", tmp_path)
    edit_json(folder / "config.json", num_beams=7)
    assert load_model(folder).generation["beam_size"] == 1
    (folder / "generation_config.json").unlink()
    assert load_model(folder).generation["beam_size"] == 7


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"peft_type": "IA3"}, "peft_type IA3"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights pissa"),
        ({"r": 3}, "does not fit the base model"),
        ({"base_model_name_or_path": "../lost"}, "base model ../lost is neither a folder nor"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused_by_name(changes, named, tmp_path):
    copy_of("bart", tmp_path)
    edit_json(copy_of("lora", tmp_path) / "adapter_config.json", **changes)
    assert named in refusal(tmp_path / "lora")


def test_a_leftover_output_matrix_of_a_tied_model_is_ignored(tmp_path):
    def with_leftover(folder, rows):
        leftover = np.random.default_rng(1).standard_normal((rows, 16), np.float32)
        table = next(each for each in load_file(folder / "model.safetensors").values() if each.shape == (rows, 16))
        edit_tensors(folder, lambda arrays: arrays | {"model.shared.weight": table, "lm_head.weight": leftover})
        return folder

    marian = with_leftover(
        marian_as_safetensors(tmp_path), load_model(FOLDER / "marian").config.data.target_vocab_size + 1
    )
    sources = expected("marian")["sources"]
    assert Translator.load(marian, text_handling=False, threads=1).translate(sources) == expected("marian")["beam 1"]
    bart = with_leftover(copy_of("bart", tmp_path), 300)
    for version, is_tied in (("4.30.0", True), ("5.1.0", False)):  # as the version that saved it would load it
        edit_json(bart / "config.json", transformers_version=version)
        assert load_model(bart).config.options.ties_output == is_tied


@pytest.mark.parametrize(
    ("name", "named", "taken"),
    [
        ("marian", ("de", "fra"), ("de", "fra")),
        ("marian", ("ROMANCE", "mul"), (None, None)),
        ("marian-separate", ("en", "gmw"), ("en", None)),
        ("marian-separate", ("en", "fi"), ("en", None)),
        ("marian-separate", ("en", "nl"), ("en", "nl")),
    ],
)
def test_opus_mt_names_its_languages_unless_they_are_groups(name, named, taken, tmp_path):
    folder = copy_of(name, tmp_path)
    edit_json(folder / "tokenizer_config.json", source_lang=named[0], target_lang=named[1])
    prompt = Translator.load(folder, threads=1).tokenizers.prompt
    assert (prompt.source_lang, prompt.target_lang) == taken


def test_the_prefix_of_config_json_goes_before_each_source(tmp_path):
    t5, marian = copy_of("t5", tmp_path), copy_of("marian-separate", tmp_path)
    edit_json(t5 / "config.json", prefix="summarize: ")
    assert load_model(t5).tokenizers.prefixed(["a"]) == ["summarize: a"]
    edit_json(marian / "config.json", prefix=">>deu<< ")
    edit_json(marian / "tokenizer_config.json", target_lang="de")
    assert Translator.load(marian, target_lang="nl", threads=1).tokenizers.prefixed(["a"]) == [">>nld<< a"]


@pytest.mark.parametrize("name", ["resized", "modules_to_save", "trainable_tokens"])
def test_an_adapter_with_whole_tensors_scores_as_in_peft(name):
    stored = expected("peft")[name]
    translator = Translator.load(FOLDER / f"peft-{name}", threads=1)
    assert translator.score_tokens([stored["source"]], [stored["target"]])[0] == pytest.approx(stored["nll"], abs=5e-4)
