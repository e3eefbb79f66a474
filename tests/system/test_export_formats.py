"""The exports to transformers, PEFT and Marian, read back by our own readers.

tests/slow/test_exports.py runs them in those programs themselves.
"""

import dataclasses
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import sentencepiece
import tokenizers
import yaml

from sockeye_lite import train
from sockeye_lite.formats import FORMATS, load_model
from sockeye_lite.formats.huggingface.layout import name_table
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import parse_generation
from sockeye_lite.model import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab
from tests.pretrained import FAMILIES, FOLDER, copy_of, edit_json, expected, languages, languages_to_write
from tests.toy import SIZES, as_flags, call, refusal, snapshot, write_lines

SOURCES, TARGETS = (expected("t5")[side][:6] for side in ("sources", "targets"))
NEW = "the 猫猫 finds ałč."
POST_NORM = {"transformer_preprocess": ":", "transformer_postprocess": "drn"}
TYINGS = [
    {},
    *({"weight_tying": True, "weight_tying_type": each} for each in ("trg_softmax", "src_trg", "src_trg_softmax")),
]
EN_DE = ("--source-lang", "en", "--target-lang", "de")


def trained(folder, more_lines=(), **options):
    text = {
        side: write_lines(folder / side, [*lines, *more_lines])
        for side, lines in (("source", SOURCES), ("target", TARGETS))
    }
    validation = {"validation_parallel": write_lines(folder / "validation.tsv", [f"{SOURCES[0]}\t{TARGETS[1]}"])}
    settings = {"max_updates": 2, "decode_and_evaluate": 0, "initial_learning_rate": 0.01, "threads": 1}
    train.run({"output": folder / "model", **text, **validation, **settings, **options})
    return folder / "model"


def own(folder, **options):
    """Returns a Transformer of ours with random weights, so that no bias or gain can be misplaced unnoticed."""
    path = trained(folder, **{**SIZES["transformer"], "num_layers": 2, "subwords": "char", "max_updates": 1, **options})
    model, random = load_model(path), np.random.default_rng(1)
    weights = {name: each + random.normal(0, 0.2, each.shape).astype("f4") for name, each in model.weights.items()}
    return rewritten(path, model, weights=weights)


def rewritten(path, model, **changes):
    FORMATS["sockeye-lite"]().write(dataclasses.replace(model, **changes), path)
    return path


def with_settings(model, **values):
    return dataclasses.replace(model, config=ModelConfig.from_values(model.config.to_values() | values))


def export(model, kind, output, *flags):
    result = call("export", "-m", model, "--format", kind, "-o", output, *flags)
    assert result.returncode == 0, result.stderr
    return output


def refused(model, kind, folder, *flags):
    message = refusal(call("export", "-m", model, "--format", kind, "-o", folder / "new" / "out", *flags))
    assert not (folder / "new").exists()
    return message


def scores(model, more_lines=(), **options):
    translator = Translator([model if hasattr(model, "weights") else load_model(model)], threads=1, **options)
    return np.concatenate(translator.score_tokens([*SOURCES, *more_lines], [*TARGETS, *more_lines]))


def read_json(path):
    return json.loads(path.read_bytes())


@pytest.mark.parametrize("name", FAMILIES)
def test_an_imported_model_goes_back_with_its_languages_and_search(name, tmp_path):
    export(FOLDER / name, "transformers", tmp_path, *as_flags(languages(name)))
    stored, translator = expected(name), Translator.load(tmp_path, threads=1)
    wanted = np.concatenate([pair["nll"] for pair in stored["pairs"][:6]])
    before = Translator.load(FOLDER / name, threads=1, **languages(name))
    ours = np.concatenate(translator.score_tokens(stored["sources"][:6], stored["targets"][:6]))
    np.testing.assert_allclose(ours, wanted, atol=5e-4)
    first, second = (each.translate(stored["sources"][:3], text_handling=False) for each in (translator, before))
    assert first == second
    assert read_json(tmp_path / "config.json")["model_type"] == read_json(FOLDER / name / "config.json")["model_type"]
    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "config.json").stat().st_mode


@pytest.mark.parametrize(
    "name", ["marian", "marian-separate", "t5", "mt5", "mbart", "mbart50", "m2m100", "nllb", "opus-mt"]
)
def test_added_tokens_are_found_by_the_exported_tokenizer(name, tmp_path):
    child = trained(tmp_path, [NEW], params=FOLDER / name, extend_vocab=True, **languages_to_write(name))
    output = export(child, "transformers", tmp_path / "out")
    np.testing.assert_allclose(scores(output, [NEW]), scores(child, [NEW]), atol=2e-4)
    target = load_model(output).tokenizers.target
    assert target.decode(target.encode([NEW]).words(0)).endswith("łč.")


def test_a_pad_token_in_marians_own_vocabulary_is_not_taken_for_the_start(tmp_path):
    parent, vocab = copy_of("opus-mt", tmp_path), load_model(FOLDER / "opus-mt").tokenizers.target_vocab
    entries = [*vocab.entries[:-1], "<pad>"]
    (parent / "opus.vocab.yml").write_text(json.dumps({entry: number for number, entry in enumerate(entries)}))
    np.testing.assert_allclose(scores(export(parent, "transformers", tmp_path / "out")), scores(parent), atol=2e-4)


def test_the_prefix_is_written_and_announced(tmp_path):
    result = call("export", "-m", FOLDER / "t5", "--format", "transformers", "-o", tmp_path, "--source-prefix", 'no: "')
    assert read_json(tmp_path / "config.json")["prefix"] == 'no: " '
    assert "expects 'no: \"'" in result.stderr


@pytest.mark.parametrize("tying", TYINGS)
@pytest.mark.parametrize("positions", ["fixed", "learned"])
def test_our_post_norm_transformer_becomes_a_marian_of_transformers(tying, positions, tmp_path):
    epsilon = 1e-6 if positions == "fixed" else 0.01  # a stored table lets the export make up for any
    settings = {"transformer_positional_embedding_type": positions, "transformer_norm_epsilon": epsilon}
    model = own(tmp_path, **POST_NORM, **tying, **settings)
    np.testing.assert_allclose(scores(export(model, "transformers", tmp_path / "out")), scores(model), atol=2e-4)


@pytest.mark.parametrize("tying", [TYINGS[0], TYINGS[-1]])
def test_our_pre_norm_transformer_becomes_a_pegasus(tying, tmp_path):
    model = load_model(own(tmp_path, **tying, shared_vocab=True, transformer_norm_epsilon=0.01))
    output = export(tmp_path / "model", "transformers", tmp_path / "out")
    config, tensors = read_json(output / "config.json"), safetensors.numpy.load_file(output / "model.safetensors")
    assert (config["model_type"], config["tie_word_embeddings"]) == ("pegasus", bool(tying))
    pegasus = with_settings(
        model,
        transformer_positional_embedding_type="learned",
        transformer_scale_embeddings=config["scale_embedding"],
        transformer_attention_bias=True,
        transformer_norm_epsilon=1e-5,
    )
    tensors.setdefault("model.decoder.embed_tokens.weight", tensors["model.shared.weight"])
    tensors["final_logits_bias"] = tensors["final_logits_bias"][0]
    network = Network(pegasus.config)
    weights = {
        name: np.concatenate([tensors[part] for part in parts])[: network.parameters[name].shape[0]]
        for name, parts in name_table(network, is_t5=False).items()
    }
    np.testing.assert_allclose(scores(dataclasses.replace(pegasus, weights=weights)), scores(model), atol=2e-4)


def test_words_get_one_tokenizer_for_both_sides(tmp_path):
    model = own(tmp_path, subwords="none")
    output, ours = export(model, "transformers", tmp_path / "out"), load_model(model).tokenizers
    tokenizer = tokenizers.Tokenizer.from_file(str(output / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    line = "old\tunseen unheard river."
    assert list(tokenizer.encode(line).ids) == [*ours.encode_source([line]).words(0), ours.source.special.eos]
    table = safetensors.numpy.load_file(output / "model.safetensors")["model.encoder.embed_tokens.weight"]
    assert np.array_equal(table[tokenizer.get_vocab()["alte"]], table[ours.source.special.unk])


@pytest.mark.parametrize(
    ("kind", "design", "named"),
    [
        (
            "transformers",
            {"transformer_positional_embedding_type": "rotary"},
            "--transformer-positional-embedding-type rotary",
        ),
        ("transformers", {"transformer_norm_type": "rms"}, "--transformer-norm-type rms"),
        ("transformers", {"transformer_feed_forward_gated": True}, "--transformer-feed-forward-gated true"),
        ("transformers", {"transformer_head_size": 6}, "--transformer-head-size 6"),
        ("transformers", {"transformer_postprocess": "drn"}, "--transformer-postprocess 'drn'"),
        ("transformers", {**POST_NORM, "transformer_norm_epsilon": 0.01}, "--transformer-norm-epsilon 0.01"),
        ("transformers", {"subwords": ["char", "none"]}, "--subwords on both sides or on neither"),
        ("transformers", {**SIZES["rnn"], "encoder": "rnn", "decoder": "rnn"}, "--encoder rnn"),
        ("marian", {}, "--transformer-preprocess 'n'"),
        ("marian", {**POST_NORM, "transformer_activation_type": "gelu"}, "--transformer-activation-type gelu"),
        ("marian", {**POST_NORM, "transformer_attention_heads": "2:4"}, "--transformer-attention-heads 2:4"),
    ],
)
def test_what_a_program_lacks_is_refused_by_name(kind, design, named, tmp_path):
    assert named in refused(own(tmp_path, **design), kind, tmp_path, *EN_DE * (kind == "marian"))


@pytest.mark.parametrize("name", ["t5", "mt5", "nllb", "marian"])
def test_peft_gets_the_adapters_and_the_name_of_their_base(name, tmp_path):
    child = trained(tmp_path, params=FOLDER / name, lora_rank=2, lora_alpha=5, **languages(name))
    output = export(child, "peft", tmp_path / "out")
    assert read_json(output / "adapter_config.json")["base_model_name_or_path"] == str(FOLDER / name)
    np.testing.assert_allclose(scores(output), scores(child), atol=2e-4)
    assert np.abs(scores(child) - scores(FOLDER / name, **languages(name))).max() > 0.01
    np.testing.assert_allclose(scores(export(child, "transformers", tmp_path / "merged")), scores(child), atol=2e-4)


def test_peft_asks_for_a_base_that_transformers_can_load(tmp_path):
    (tmp_path / "parent").mkdir()
    parent = own(tmp_path / "parent", **POST_NORM, transformer_positional_embedding_type="learned")
    assert "--lora-rank" in refused(parent, "peft", tmp_path)
    child = trained(tmp_path, params=parent, lora_rank=2)
    assert "--format transformers, and name the result with --base-model" in refused(child, "peft", tmp_path)
    output = export(child, "peft", tmp_path / "out", "--base-model", export(parent, "transformers", tmp_path / "base"))
    np.testing.assert_allclose(scores(output), scores(child), atol=2e-4)

    config = read_json(export(child, "peft", tmp_path / "hub", "--base-model", "hf:a/b@c") / "adapter_config.json")
    assert (config["base_model_name_or_path"], config["revision"]) == ("a/b", "c")
    (child / "args.yaml").unlink()
    assert "--base-model" in refused(child, "peft", tmp_path)


def test_a_native_marian_model_goes_back_unchanged(tmp_path):
    parent = copy_of("opus-mt", tmp_path)
    (parent / "README.md").write_text("* download: [opus.zip](https://example.org/models/en-deu/opus.zip)\n")
    with zipfile.ZipFile(export(parent, "marian", tmp_path / "out") / "en-deu.zip") as archive:
        assert {"decoder.yml", "source.spm", "target.spm", "joint.vocab.yml"} < set(archive.namelist())
        assert b"/en-deu/en-deu.zip)" in archive.read("README.md")
        archive.extractall(tmp_path / "unpacked")
    new, old = np.load(tmp_path / "unpacked/model.npz"), np.load(parent / "opus.npz")
    assert set(new) == set(old) and all(np.array_equal(new[name], old[name]) for name in old if ":" not in name)
    stored = expected("opus-mt")
    outputs = Translator.load(tmp_path / "out/en-deu.zip", threads=1).translate(stored["sources"])
    assert outputs == Translator.load(parent, threads=1).translate(stored["sources"])


@pytest.mark.parametrize("tying", TYINGS)
def test_our_post_norm_transformer_differs_in_marian_only_by_its_sinusoids(tying, tmp_path):
    model = own(tmp_path, **POST_NORM, **tying, transformer_feed_forward_num_hidden="24:40")
    result = call("export", "-m", model, "--format", "marian", "-o", tmp_path / "my.zip", *EN_DE)
    assert "sinusoids" in result.stderr
    wanted = scores(with_settings(load_model(model), transformer_sinusoid_endpoint=True))
    np.testing.assert_allclose(scores(tmp_path / "my.zip"), wanted, atol=2e-4)


def test_added_tokens_reach_marian_and_ctranslate2(tmp_path):
    child = trained(tmp_path, [NEW], params=FOLDER / "opus-mt", extend_vocab=True)
    output = export(child, "marian", tmp_path / "my.zip", *EN_DE)
    np.testing.assert_allclose(scores(output, [NEW]), scores(child, [NEW]), atol=2e-4)
    pieces = sentencepiece.SentencePieceProcessor(
        str(export(child, "ctranslate2", tmp_path / "out") / "subwords.src.model")
    )
    assert pieces.encode(NEW, out_type=str) == load_model(child).tokenizers.source.tokenize(NEW)


def test_any_word_stays_text_in_marians_vocabulary(tmp_path):
    words = ["no", "null", "#", "a:", '"', "\\n", "'", "*x", "\x01", "\x7f\x9f", "\ufffe", "🙂", "1e3", "x" * 1100]
    model = load_model(own(tmp_path, **POST_NORM, subwords="none"))
    vocab = Vocab([*model.tokenizers.source_vocab.entries[: -len(words)], *words])
    rewritten(tmp_path / "model", model, tokenizers=TokenizerSet.of_words(vocab, model.tokenizers.target_vocab))
    with zipfile.ZipFile(export(tmp_path / "model", "marian", tmp_path / "my.zip", *EN_DE)) as archive:
        assert list(yaml.safe_load(archive.read("source.vocab.yml"))) == vocab.entries


def test_marian_needs_languages_and_overwrites_nothing(tmp_path):
    assert "--source-lang" in refused(FOLDER / "opus-mt", "marian", tmp_path)
    assert "--target-lang" in refused(FOLDER / "opus-mt", "marian", tmp_path, *EN_DE[:3], "de)\n# x")
    assert "cannot compute" in refused(FOLDER / "t5", "marian", tmp_path, *EN_DE)
    output = export(FOLDER / "opus-mt", "marian", tmp_path / "my.zip", "--source-lang", "en-US", "--target-lang", "DE")
    before = snapshot(tmp_path)
    assert "already exists" in refusal(
        call("export", "-m", FOLDER / "opus-mt", "--format", "marian", "-o", output, *EN_DE)
    )
    assert snapshot(tmp_path) == before and [path.name for path in tmp_path.iterdir()] == ["my.zip"]
    assert zipfile.ZipFile(output).read("README.md").startswith(b"# en-de\n")


def test_marian_takes_the_languages_of_a_hugging_face_folder(tmp_path):
    parent = copy_of("marian", tmp_path)
    edit_json(parent / "config.json", encoder_attention_heads=2, decoder_attention_heads=2)
    edit_json(parent / "tokenizer_config.json", source_lang="fi", target_lang="sv")
    wanted = scores(with_settings(load_model(parent), transformer_sinusoid_endpoint=True))
    np.testing.assert_allclose(scores(export(parent, "marian", tmp_path / "out") / "fi-sv.zip"), wanted, atol=2e-4)


@pytest.mark.parametrize("name", ["t5", "bart", "marian"])
def test_an_exported_tokenizer_keeps_the_space_before_a_question_mark(name, tmp_path):
    parent = copy_of(name, tmp_path)
    edit_json(parent / "tokenizer_config.json", clean_up_tokenization_spaces=True)
    output = export(parent, "transformers", tmp_path / "out")
    assert read_json(output / "tokenizer_config.json")["clean_up_tokenization_spaces"] is False


def test_a_flag_of_another_format_is_warned_of(tmp_path):
    flags = ("--format", "transformers", "--quantization", "int8", "--base-model", "x", "--source-lang", "en")
    warnings = call("export", "-m", FOLDER / "t5", "-o", tmp_path, *flags).stderr
    assert all(f"{flag} has no effect" in warnings for flag in ("--quantization", "--base-model", "--source-lang en"))


def test_search_settings_are_checked_before_they_are_written(tmp_path):
    model = export(FOLDER / "opus-mt", "sockeye-lite", tmp_path / "model")
    rewritten(model, load_model(model), generation={"beam_size": "many"})
    for kind in ("transformers", "marian", "sockeye-lite", "ctranslate2"):
        assert "--beam-size" in refused(model, kind, tmp_path)


def opus_cats_view(path):
    """Returns the tags that OPUS-CAT would add, which it does only for several targets, and the source's vocabulary."""
    with zipfile.ZipFile(path) as archive:
        metadata, decoder = (yaml.safe_load(archive.read(name)) for name in ("model.yml", "decoder.yml"))
        assert [f">>{code}<<" for code in metadata["target-languages"]] == metadata["use-target-labels"]
        return metadata["use-target-labels"], yaml.safe_load(archive.read(decoder["vocabs"][0]))


def test_a_model_with_tags_lists_its_targets_for_opus_cat(tmp_path):
    parent = copy_of("marian-separate", tmp_path)
    edit_json(parent / "config.json", encoder_attention_heads=2, decoder_attention_heads=2)
    tags, vocab = opus_cats_view(export(parent, "marian", tmp_path / "all", "--source-lang", "en") / "en-mul.zip")
    assert tags == [">>deu<<", ">>nld<<"] and vocab.keys() > set(tags)
    dutch = export(parent, "marian", tmp_path / "nl.zip", "--source-lang", "en", "--target-lang", "nl")
    assert opus_cats_view(dutch)[0] == [">>nld<<", ">>deu<<"]
    assert "fr" in refused(parent, "marian", tmp_path, "--source-lang", "en", "--target-lang", "fr")


def test_tags_that_our_own_subwords_learned_are_those_of_opus_cat(tmp_path):
    lines = [f">>{code}<< {line}" for code in ("deu", "nld") for line in SOURCES]
    model = own(tmp_path, more_lines=lines, **POST_NORM, subwords="bpe:330", byte_fallback=True)
    output = export(model, "marian", tmp_path / "my.zip", "--source-lang", "en")
    tags, vocab = opus_cats_view(output)
    first_ids = [load_model(model).tokenizers.encode_source([f"{tag} a"]).words(0)[0] for tag in tags]
    assert tags == [">>deu<<", ">>nld<<"] and [vocab[tag] for tag in tags] == first_ids


def test_marians_search_goes_there_and_back(tmp_path):
    parent = copy_of("opus-mt", tmp_path)
    with open(parent / "decoder.yml", "a") as file:
        file.write("max-length-factor: 1.5\nallow-unk: true\n")
    for number, model in enumerate((parent, FOLDER / "opus-mt")):
        output = export(model, "marian", tmp_path / f"{number}.zip", *EN_DE)
        before, after = (parse_generation(load_model(each).generation, "") for each in (model, output))
        assert after == before


@pytest.mark.parametrize("subwords", ["char", "none"])
def test_transformers_is_told_to_leave_the_start_token_out_of_its_text(subwords, tmp_path):
    output = export(own(tmp_path, subwords=subwords), "transformers", tmp_path / "out")
    vocab = load_model(tmp_path / "model").tokenizers.target_vocab
    start = read_json(output / "generation_config.json")["decoder_start_token_id"]
    assert read_json(output / "tokenizer_config.json")["bos_token"] == vocab.entries[start]
