"""Fine-tuning and using imported models through the commands."""

import json
import shutil

import numpy as np
import pytest

from sockeye_lite import train
from sockeye_lite.core.backend import mx
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from sockeye_lite.model.network import Network
from sockeye_lite.ops import Rows
from tests.pretrained import FAMILIES, FOLDER, copy_of, edit_json, expected, languages, languages_to_write
from tests.toy import as_flags, call, metrics_of, outcome, refusal, write_lines


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder, stored = tmp_path_factory.mktemp("pairs"), expected("t5")
    sides = {"source": [f"{line}." for line in stored["sources"][:6]], "target": stored["targets"][:6]}
    return {side: write_lines(folder / side, lines) for side, lines in sides.items()}


def options(parent, output, pairs, **overrides):
    validation = {
        f"validation_{side}": write_lines(output.parent / f"validation.{side}", expected("t5")[f"{side}s"][:6])
        for side in ("source", "target")
    }
    settings = {"max_updates": 4, "checkpoint_interval": 2, "decode_and_evaluate": 0, "batch_size": 64, "threads": 1}
    return {
        "params": parent,
        "output": output,
        **pairs,
        **validation,
        **settings,
        "initial_learning_rate": 0.003,
    } | overrides


def translate(model, lines, folder, *flags):
    return call("translate", "-m", model, "-i", write_lines(folder / "input", lines), "--threads", 1, *flags)


@pytest.mark.parametrize("name", [*FAMILIES, "opus-mt"])
def test_a_child_starts_as_its_parent_learns_and_outlives_it(name, pairs, tmp_path):
    parent, child, stored = copy_of(name, tmp_path), tmp_path / "child", expected("t5")
    sources, targets = stored["sources"][:6], stored["targets"][:6]
    prompt = languages_to_write(name)
    translator = Translator.load(parent, threads=1, **prompt)
    before, model = translator.translate(sources), load_model(parent)
    mean_nll = np.concatenate(translator.score_tokens(sources, targets)).mean()

    train.run(options(parent, child, pairs, validate_first=True, dropout=0, **prompt))
    shutil.rmtree(parent)
    first, *_, last = (row["perplexity-val"] for row in metrics_of(child))
    assert first == pytest.approx(np.exp(mean_nll), rel=1e-4)
    assert last < first
    untrained = Translator.load(child, checkpoints=[0], threads=1)
    assert untrained.translate(sources) == before
    assert untrained.options == translator.options
    assert load_model(child).originals == model.originals != {}


@pytest.mark.parametrize("name", ["marian", "mbart"])
def test_a_resumed_child_ends_as_an_unbroken_one_without_its_parent(name, pairs, tmp_path):
    parent, more = copy_of(name, tmp_path), {"source_prefix": "null", "softmax_samples": 4, **languages(name)}
    train.run(options(parent, tmp_path / "whole", pairs, **more))
    train.run(options(parent, tmp_path / "broken", pairs, max_updates=2, **more))
    shutil.rmtree(parent)
    (tmp_path / "broken" / "original.config.json").unlink()
    train.run(options(parent, tmp_path / "broken", pairs, **more))
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    whole, broken = load_model(tmp_path / "whole"), load_model(tmp_path / "broken")
    assert (broken.originals, broken.generation) == (whole.originals, whole.generation)


def test_a_child_inherits_search_dropout_and_length_unless_they_are_given(pairs, tmp_path):
    parent = copy_of("bart", tmp_path)
    edit_json(parent / "generation_config.json", num_beams=4)
    edit_json(parent / "config.json", dropout=0.25)
    train.run(options(parent, tmp_path / "child", pairs, max_updates=1))
    train.run(options(tmp_path / "child", tmp_path / "grandchild", pairs, max_updates=1, decode_beam_size=2))
    for name, beams in (("child", 4), ("grandchild", 2)):
        search, model = Translator.load(tmp_path / name, threads=1).options, load_model(tmp_path / name)
        assert (search.beam_size, search.length_penalty_alpha, search.no_repeat_ngram_size) == (beams, 2, 3)
        assert model.config.encoder_options.transformer_dropout_prepost == 0.25
        assert model.config.data.max_seq_len == (158, 158)
        assert json.loads(model.originals["config.json"])["model_type"] == "bart"


def test_marians_start_stays_zero_and_out_of_the_softmax(pairs, tmp_path):
    train.run(options(FOLDER / "marian", tmp_path / "child", pairs))
    model = load_model(tmp_path / "child")
    assert "<pad>" not in model.tokenizers.target_vocab.entries
    network, ids = Network(model.config), mx.nd.array([model.tokenizers.target.special.bos, 5], dtype="int32")
    table = mx.nd.array(model.weights[network.target_table.name])
    (embedded,) = network.embed_target(mx.sym.var("ids"), Rows("target")).eval(
        ids=ids, **{network.target_table.name: table}
    )
    assert embedded.asnumpy().any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("name", ["marian", "t5", "mt5", "nllb", "m2m100", "opus-mt"])
def test_extend_vocab_adds_characters_that_are_then_encoded_and_decoded(name, tmp_path):
    lines = ["čł Katze 猫", "die 猫猫."]
    text = {side: write_lines(tmp_path / side, lines) for side in ("source", "target")}
    train.run(options(FOLDER / name, tmp_path / "child", text, extend_vocab=True, max_updates=1, **languages(name)))
    old, new = load_model(FOLDER / name).tokenizers.target, load_model(tmp_path / "child").tokenizers.target
    assert new.vocab.entries[: len(old.vocab)] == old.vocab.entries
    assert {"č", "ł", "猫"} <= set(new.vocab.entries[len(old.vocab) :])
    assert "<unk>" in old.decode(old.encode(["łč die 猫"]).words(0))
    assert new.decode(new.encode(["łč die 猫"]).words(0)) == "łč die 猫"


@pytest.mark.parametrize("name", ["bart", "byt5"])
def test_extend_vocab_says_that_bytes_need_nothing(name, tmp_path):
    text = {side: write_lines(tmp_path / side, ["čł 猫"]) for side in ("source", "target")}
    result = call(
        "train", *as_flags(options(FOLDER / name, tmp_path / "child", text, extend_vocab=True, max_updates=1))
    )
    assert "--extend-vocab adds nothing" in result.stderr
    assert load_model(tmp_path / "child").tokenizers.target_vocab == load_model(FOLDER / name).tokenizers.target_vocab


def test_prepared_data_like_the_parent_trains_as_the_text_does(pairs, tmp_path):
    parent, prompt = FOLDER / "nllb", {"source_prefix": "null", "source_lang": "en", "target_lang": "de"}
    assert call("prepare-data", *as_flags(pairs | prompt), "--like", parent, "-o", tmp_path / "data").returncode == 0
    train.run(options(parent, tmp_path / "text", pairs, **prompt))
    prepared = {**options(parent, tmp_path / "prepared", pairs), "prepared_data": tmp_path / "data"}
    del prepared["source"], prepared["target"]
    train.run(prepared)
    assert outcome(tmp_path / "prepared") == outcome(tmp_path / "text")

    prepared["output"] = tmp_path / "other"
    assert "was prepared with --target-lang de" in refusal(call("train", *as_flags(prepared), "--target-lang", "fr"))
    call("prepare-data", *as_flags(pairs), "-o", tmp_path / "words")
    assert "--like" in refusal(call("train", *as_flags(prepared | {"prepared_data": tmp_path / "words"})))


def test_no_text_passes_the_last_learned_position_in_silence(pairs, tmp_path):
    bart, long_line = FOLDER / "bart", "the cat " * 100
    translator = Translator.load(bart, threads=1)
    (whole,) = translator.translate_nbest(["x" * 158], attention=True)[0]
    assert len(whole.tokens) <= 29  # one piece
    assert len(translator.translate_nbest([long_line * 3])[0][0].tokens) > 29
    for flag in ("--max-input-len", "--max-output-length"):
        assert "has positions for" in refusal(translate(bart, ["the cat"], tmp_path, flag, 200))
    too_long = write_lines(tmp_path / "long", ["the cat", long_line])
    assert "line 2: longer than 158 tokens" in refusal(call("score", "-m", bart, "-s", too_long, "-t", too_long))
    flags = as_flags(options(bart, tmp_path / "child", pairs, validation_source=too_long, validation_target=too_long))
    assert "has positions for" in refusal(call("train", *flags, "--max-seq-len", 159))
    result = call("train", *flags)
    assert result.returncode == 0 and "dropped pairs that are longer than the model has positions for" in result.stderr


def test_a_multilingual_model_names_the_flags_and_its_codes(pairs, tmp_path):
    nllb = FOLDER / "nllb"
    for message in (
        refusal(translate(nllb, ["the cat"], tmp_path)),
        refusal(call("score", "-m", nllb, *as_flags(pairs), "--source-lang", "en")),
        refusal(call("train", *as_flags(options(nllb, tmp_path / "child", pairs)))),
    ):
        assert "--source-lang and --target-lang" in message and "deu_Latn, eng_Latn, fra_Latn" in message
    assert "xx is no language" in refusal(
        translate(nllb, ["a"], tmp_path, "--source-lang", "en", "--target-lang", "xx")
    )
    stored = expected("nllb")
    assert (
        Translator.load(nllb, source_lang="en-US", target_lang="de", threads=1).translate(stored["sources"][:3])
        == stored["beam 1"][:3]
    )


def test_a_folder_that_was_tuned_for_one_direction_needs_no_flags(tmp_path):
    folder, stored = copy_of("mbart50", tmp_path), expected("mbart50")
    edit_json(folder / "tokenizer_config.json", src_lang="en_XX")
    edit_json(folder / "generation_config.json", forced_bos_token_id=stored["pairs"][0]["labels"][0])
    assert Translator.load(folder, threads=1).translate(stored["sources"][:3]) == stored["beam 1"][:3]
    other = Translator.load(folder, target_lang="fr", threads=1)
    assert load_model(folder).tokenizers.target_vocab.decode(other.options.forced_tokens) == ["fr_XX"]


def test_marians_tag_comes_from_the_line_the_prefix_or_the_target_language(tmp_path):
    def scores(line, **prompt):
        return Translator.load(FOLDER / "marian-separate", threads=1, **prompt).score([line], ["die Katze"])

    tagged = scores(">>deu<< the cat")
    assert tagged == scores("the cat", target_lang="de") == scores("the cat", source_prefix=">>deu<<")
    assert tagged == scores(">>deu<< the cat", target_lang="nld") != scores("the cat", target_lang="nld")
    assert "--target-lang" in translate(FOLDER / "marian-separate", ["the cat"], tmp_path).stderr
    assert "--target-lang" not in translate(FOLDER / "marian-separate", [">>nld<< the cat"], tmp_path).stderr


def test_t5_shows_sentinels_only_where_they_are_asked_for(pairs, tmp_path):
    vocab = load_model(FOLDER / "t5").tokenizers.target_vocab
    others = [number for number, entry in enumerate(vocab.entries) if entry != "<extra_id_0>"]

    def outputs(model):
        translator = Translator.load(model, threads=1, suppress_tokens=others)
        return translator.translate(["the cat", "the <extra_id_0>"], max_output_length=1)

    assert outputs(FOLDER / "t5") == ["", "<extra_id_0>"]
    marked = write_lines(tmp_path / "marked", ["die <extra_id_0> Katze"] * 6)
    train.run(
        options(FOLDER / "t5", tmp_path / "child", pairs | {"target": marked}, validation_target=marked, max_updates=1)
    )
    assert outputs(tmp_path / "child") == ["<extra_id_0>"] * 2
