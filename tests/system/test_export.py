"""sockeye-lite-export, checked by running CTranslate2 on what it writes."""

import dataclasses
import json
import re
import sys

import ctranslate2
import numpy as np
import pytest
import sentencepiece

from sockeye_lite import constants as C
from sockeye_lite.config.layers import Layers, presets
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.formats import FORMATS, load_model, params_file
from sockeye_lite.formats.format import export_model
from sockeye_lite.formats.model_folder import describing_files
from sockeye_lite.inference import Translator
from sockeye_lite.model import ENCODERS, ModelBundle, ModelConfig
from sockeye_lite.model.config import architecture_options
from sockeye_lite.model.network import Network
from sockeye_lite.model.transformer_options import TransformerOptions
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab
from tests.pretrained import FAMILIES, FOLDER, expected, languages
from tests.toy import ROOT, SIZES, as_flags, call, read_lines, refusal, reversal_pairs, snapshot

POST_NORM = {"transformer_preprocess": ":", "transformer_postprocess": "drn"}
DESIGNS = {
    "default": {},
    "post-norm": POST_NORM,
    "a norm for each side": {"transformer_preprocess": "nd:", "transformer_postprocess": "r:drn"},
    "gelu": {"transformer_activation_type": "gelu"},
    "swish": {"transformer_activation_type": "swish1"},
    "learned positions, overrun": {"transformer_positional_embedding_type": "learned", "max_seq_len": "8:3"},
    "no positions": {"transformer_positional_embedding_type": "none"},
    "rotary positions": {"transformer_positional_embedding_type": "rotary", "transformer_attention_heads": "2:4"},
    "unscaled sinusoids": {"transformer_scale_embeddings": False},
    "scaled, learned": {"transformer_positional_embedding_type": "learned", "transformer_scale_embeddings": True},
    "tied output": {"weight_tying": True},
    "tied embeddings": {"weight_tying": True, "weight_tying_type": "src_trg"},
    "all tied": {"weight_tying": True, "weight_tying_type": "src_trg_softmax"},
    "attention biases": {"transformer_attention_bias": True},
    "no source end": {"source_with_eos": False},
    "uneven sides": {"num_layers": "3:1", "transformer_model_size": "24:32", "transformer_attention_heads": "2:8"},
    "concatenated factor": {"factor_vocab_sizes": [14], "source_factors_num_embed": [8]},
    "summed factor": {"factor_vocab_sizes": [14], "source_factors_combine": "sum"},
    "exact gelu": {"transformer_activation_type": "gelu_exact"},
    "gated": {"transformer_feed_forward_gated": True, "transformer_activation_type": "swish1"},
    "rms norm": {"transformer_norm_type": "rms", "transformer_norm_epsilon": 0.1},
    "rms post-norm": {"transformer_norm_type": "rms", **POST_NORM},
    "head size": {"transformer_head_size": 6},
    "relative positions": {"transformer_positional_embedding_type": "relative"},
    "few buckets, post-norm": {
        "transformer_positional_embedding_type": "relative",
        "transformer_relative_buckets": 4,
        "transformer_relative_max_distance": 5,
        **POST_NORM,
    },
    "rotary, head size, rms": {
        "transformer_positional_embedding_type": "rotary",
        "transformer_head_size": 6,
        "transformer_norm_type": "rms",
    },
    "unscaled attention, scaled output": {"transformer_scale_attention": False, "transformer_scale_output": True},
    "shifted sinusoids": {"transformer_position_offset": 2, "transformer_sinusoid_endpoint": True},
    "normalised embeddings": {"transformer_embedding_norm": True, "transformer_feed_forward_bias": False},
    "zero start": {"zero_start_id": C.BOS_ID},
}


def random_model(folder, design, *, embedding_scale=0.3, special_bias=-30):
    """Every weight is random, gains and biases too, so that none can be misplaced unnoticed."""
    vocab = Vocab([*C.SPECIAL_SYMBOLS, *"abcdefghij"])
    sizes = {"source_vocab_size": len(vocab), "target_vocab_size": len(vocab), "num_layers": 2}
    config = ModelConfig.from_values({**sizes, **SIZES["transformer"], **design})
    tokenizers = TokenizerSet.of_words(
        vocab, vocab, *(Vocab([*C.SPECIAL_SYMBOLS, *"jihgfedcba"]),) * len(config.data.factor_vocab_sizes)
    )
    random = np.random.default_rng(1)
    weights = {
        name: random.normal("gamma" in name, embedding_scale if "embedding" in name else 0.3, each.shape).astype("f4")
        for name, each in Network(config).parameters.items()
    }
    weights["output.bias"][[C.PAD_ID, C.BOS_ID]] = special_bias
    folder.mkdir()
    for name, content in {
        **describing_files(ModelBundle(config, tokenizers, weights)),
        "params.best": params_file.encode(weights),
    }.items():
        (folder / name).write_bytes(content)
    return folder


def exported(model, folder, *flags):
    result = call("export", "-m", model, "--format", "ctranslate2", "-o", folder, *flags)
    assert result.returncode == 0, result.stderr
    return ctranslate2.Translator(str(folder), intra_threads=1)


def greedy(runtime, sources, **options):
    results = runtime.translate_batch([line.split() for line in sources], beam_size=1, min_decoding_length=0, **options)
    return [" ".join(result.hypotheses[0]) for result in results]


def assert_same_scores(model, runtime, sources, targets, tolerance=2e-4):
    tokens = [line.replace("|", "\uffe8").split() for line in sources]
    theirs = runtime.score_batch(tokens, [line.split() for line in targets])
    ours = Translator.load(model, threads=1).score_tokens(sources, targets)
    np.testing.assert_allclose(
        -np.concatenate([each.log_probs for each in theirs]), np.concatenate(ours), atol=tolerance
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_export_gives_each_token_the_same_probability(tmp_path, design):
    model = random_model(tmp_path / "model", DESIGNS[design])
    sources, targets = reversal_pairs(8, seed=3)
    if "factor" in design:
        sources = [" ".join(map("|".join, zip(line.split(), line.split()[::-1], strict=True))) for line in sources]
    assert_same_scores(model, exported(model, tmp_path / "out"), sources, targets)


@pytest.mark.parametrize("preset", [name for name, path in presets().items() if "transformer" in path.read_text()])
def test_every_transformer_preset_can_be_exported(tmp_path, preset):
    values = Layers.read({"config": preset}).values()
    model = random_model(tmp_path / "model", {name: values[name] for name in values.keys() & architecture_options()})
    assert_same_scores(model, exported(model, tmp_path / "out"), *reversal_pairs(8, seed=3), tolerance=0.01)


def test_layer_norm_keeps_its_epsilon(tmp_path):
    model = random_model(tmp_path / "model", {"transformer_positional_embedding_type": "none"}, embedding_scale=1e-3)
    assert_same_scores(model, exported(model, tmp_path / "out"), *reversal_pairs(8, seed=3))


def test_padding_and_start_are_never_written(tmp_path):
    model, (sources, _) = random_model(tmp_path / "model", {}, special_bias=8), reversal_pairs(8, seed=3)
    ours = Translator.load(model, threads=1).translate(sources, beam_size=1, max_output_length=6)
    assert greedy(exported(model, tmp_path / "out"), sources, max_decoding_length=6) == ours


def test_trained_model_translates_alike_and_int8_is_smaller(toy, reverser, tmp_path):
    sources = read_lines(toy.val_source)
    ours = Translator.load(reverser, threads=1).translate(sources, beam_size=1)
    assert greedy(exported(reverser, tmp_path / "float32"), sources) == ours
    quantized = exported(reverser, tmp_path / "int8", "--quantization", "int8")
    assert quantized.compute_type.startswith("int8")
    assert np.mean(np.array(greedy(quantized, sources)) == ours) >= 0.95
    assert (tmp_path / "int8/model.bin").stat().st_size < (tmp_path / "float32/model.bin").stat().st_size


def test_int8_serves_tied_matrices(tmp_path):
    model, (sources, targets) = random_model(tmp_path / "model", DESIGNS["all tied"]), reversal_pairs(8, seed=3)
    exported(model, tmp_path / "out", "--quantization", "int8")
    runtime = ctranslate2.Translator(str(tmp_path / "out"), intra_threads=1, compute_type="float32")
    assert_same_scores(model, runtime, sources, targets, tolerance=0.3)


def test_subword_models_lie_beside_it(toy, tmp_path):
    toy.train(tmp_path / "model", subwords=["bpe:20", "char"], max_updates=4)
    runtime = exported(tmp_path / "model", tmp_path / "out")
    source, target = (
        sentencepiece.SentencePieceProcessor(str(tmp_path / "out" / f"subwords.{side}.model"))
        for side in ("src", "trg")
    )
    (theirs,) = runtime.score_batch([source.encode("a b c", out_type=str)], [target.encode("c b a", out_type=str)])
    (ours,) = Translator.load(tmp_path / "model", threads=1).score_tokens(["a b c"], ["c b a"])
    assert -np.array(theirs.log_probs) == pytest.approx(ours, abs=0.3)  # <pad> and <s> still take a share in ours


@pytest.mark.parametrize("name", ["transformer", "transformer-v2"])
def test_sockeyes_transformers_keep_their_output(shared_data, tmp_path, name):
    folder = shared_data / "sockeye-models" / name
    runtime = exported(folder, tmp_path / "out")
    assert greedy(runtime, read_lines(folder / "input.txt")) == read_lines(folder / "greedy.txt")


@pytest.mark.parametrize(
    ("design", "named"),
    [
        ({"transformer_postprocess": "drn"}, "encoder's --transformer-preprocess 'n' with --transformer-postprocess"),
        ({"transformer_postprocess": "dr:d"}, "decoder's --transformer-preprocess 'n' with --transformer-postprocess"),
        *(({"encoder": name}, f"--encoder {name}") for name in ENCODERS if name != "transformer"),
    ],
)
def test_what_ctranslate2_lacks_is_refused_by_name(tmp_path, design, named):
    model = random_model(tmp_path / "model", {**SIZES[design.get("encoder", "transformer")], **design})
    assert named in refusal(call("export", "-m", model, "-o", tmp_path / "out"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", FAMILIES)
def test_an_imported_model_scores_the_tokens_of_its_tokenizer_as_we_do(tmp_path, name):
    runtime, stored = exported(FOLDER / name, tmp_path / "out"), expected(name)
    translator = Translator.load(FOLDER / name, threads=1, **languages(name))
    source_vocab, target_vocab = translator.tokenizers.source_vocab, translator.tokenizers.target_vocab
    scores = translator.score_tokens(stored["sources"][:7], stored["targets"][:7])
    for pair, ours in zip(stored["pairs"], scores, strict=False):
        *target, _ = target_vocab.decode(pair["labels"])  # CTranslate2 adds </s>
        if name == "mbart":  # it starts from the code that ends its labels
            target, ours = target_vocab.decode(pair["labels"][-1:]) + target[:-1], ours[:-1]
        (theirs,) = runtime.score_batch([source_vocab.decode(pair["input_ids"])], [target])
        np.testing.assert_allclose(-np.array(theirs.log_probs), ours, atol=5e-4)
    assert json.loads((tmp_path / "out/tokenizer_config.json").read_bytes())["tokenizer_class"]


def test_a_native_marian_model_gives_marians_output(tmp_path):
    runtime, stored = exported(FOLDER / "opus-mt", tmp_path / "out"), expected("opus-mt")
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/subwords.src.model"))
    sources = pieces.encode(stored["sources"], out_type=str)
    results = runtime.translate_batch(sources, beam_size=1, disable_unk=True, max_decoding_length=12)
    assert [each.hypotheses[0] for each in results] == [each["pieces"][:12] for each in stored["beam 1"]]


@pytest.mark.parametrize("name", ["ctranslate2", "transformers", "marian"])
def test_a_setting_that_no_writer_knows_is_refused(tmp_path, name):
    @dataclasses.dataclass(frozen=True)
    class LaterOptions(TransformerOptions):
        transformer_window: int = option(0, "")

    model = load_model(FOLDER / "opus-mt")
    options = LaterOptions(**vars(model.config.encoder_options), transformer_window=3)
    config = dataclasses.replace(model.config, encoder_options=options, decoder_options=options)
    with pytest.raises(InputError, match="--transformer-window 3"):
        FORMATS[name]().write(dataclasses.replace(model, config=config), tmp_path)


def test_nothing_is_overwritten(tmp_path):
    model = random_model(tmp_path / "model", {})
    before = snapshot(tmp_path)
    assert "already holds config" in refusal(call("export", "-m", model, "-o", model))
    assert "is an input too" in refusal(call("export", "-m", model, "-o", model / "config"))
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("left", ["out/sockeye-lite-export.partial", "out.sockeye-lite-export.partial"])
def test_a_killed_export_can_be_repeated(tmp_path, left):
    (tmp_path / left).mkdir(parents=True)
    (tmp_path / left / "model.bin").write_bytes(b"cut off")
    exported(random_model(tmp_path / "model", {}), tmp_path / "out")
    assert not (tmp_path / left).exists()


@pytest.mark.parametrize(("output", "mine"), [("out", "out/config"), ("empty", "empty/config"), ("a.zip", "a.zip")])
def test_what_appears_during_an_export_is_kept(tmp_path, monkeypatch, output, mine):
    def write_slowly(self, model, folder):
        (folder / "config").write_text("exported")
        assert (tmp_path / output).exists() == (output == "empty")  # a new output appears only when it is whole
        (tmp_path / mine).parent.mkdir(exist_ok=True)
        (tmp_path / mine).write_text("mine")

    (tmp_path / "empty").mkdir()
    monkeypatch.setattr(FORMATS["marian"], "write", write_slowly)
    assert "already" in refusal(call("export", "-m", FOLDER / "opus-mt", "--format", "marian", "-o", tmp_path / output))
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_an_ensemble_is_refused_until_a_member_is_named(tmp_path):
    folders = [random_model(tmp_path / name, DESIGNS[name]) for name in ("default", "gated")]
    first, second = map(load_model, folders)
    export_model(dataclasses.replace(first, others=[second]), tmp_path / "both", FORMATS["sockeye-lite"]())
    for name in ("ctranslate2", "transformers", "marian"):
        message = refusal(call("export", "-m", tmp_path / "both", "--format", name, "-o", tmp_path / "out"))
        assert "ensemble of 2" in message and "--member 1" in message
    assert "has 2" in refusal(call("export", "-m", tmp_path / "both", "-o", tmp_path / "out", "--member", 3))
    runtime = exported(tmp_path / "both", tmp_path / "out", "--member", 2)
    assert_same_scores(folders[1], runtime, *reversal_pairs(8, seed=3))


def with_generation(folder, **generation):
    model = load_model(random_model(folder / "plain", {}))
    export_model(dataclasses.replace(model, generation=generation), folder / "model", FORMATS["sockeye-lite"]())
    return folder / "model"


def by_its_settings(folder, sources):
    settings = json.loads((folder / "translation.json").read_bytes())
    prefixes = [settings["target_prefix"]] * len(sources)
    results = ctranslate2.Translator(str(folder), intra_threads=1).translate_batch(
        sources, prefixes, **settings["options"] | {"beam_size": 1}
    )
    return [result.hypotheses[0] for result in results]


@pytest.mark.parametrize(
    "setting",
    [
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": [C.UNK_ID, 4, 5, 6, 7, 8]},
        {"bad_words_ids": [f"{each} {each}" for each in range(4, 14)]},
        {"repetition_penalty": 3},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_the_settings_of_the_search_go_along(tmp_path, setting):
    search = {"beam_size": 1, "min_output_length": 6, "max_output_length": 6}
    model, (sources, _) = with_generation(tmp_path, **search, **setting), reversal_pairs(8, seed=3)
    exported(model, tmp_path / "out")
    theirs = list(map(" ".join, by_its_settings(tmp_path / "out", [line.split() for line in sources])))
    assert theirs == Translator.load(model, threads=1, text_handling=False).translate(sources)
    assert theirs != Translator.load(tmp_path / "plain", threads=1, text_handling=False).translate(sources, **search)


@pytest.mark.parametrize("name", ["mbart", "mbart50", "nllb"])
def test_the_target_language_goes_along(tmp_path, name):
    exported(FOLDER / name, tmp_path, *as_flags(languages(name)))
    translator, stored = Translator.load(FOLDER / name, threads=1, **languages(name)), expected(name)
    target = translator.tokenizers.target
    outputs = by_its_settings(tmp_path, [target.vocab.decode(pair["input_ids"]) for pair in stored["pairs"][:3]])
    ours = translator.translate(stored["sources"][:3], beam_size=1, text_handling=False)
    assert [target.decode(target.vocab.encode(tokens))[:20] for tokens in outputs] == [line[:20] for line in ours]


def test_what_stays_behind_is_named(tmp_path):
    def said(name):
        return call("export", "-m", model, "--format", name, "-o", tmp_path / name).stderr

    model = with_generation(tmp_path, beam_size=2, length_penalty_beta=5, text_handling=True)
    message = said("ctranslate2")
    assert "search stay behind: length_penalty_beta." in message and "Text handling stays behind" in message
    assert " behind" not in said("sockeye-lite")


def test_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2.specs", None)
    assert "[export]" in refusal(call("export", "-m", random_model(tmp_path / "model", {}), "-o", tmp_path / "out"))


@pytest.mark.parametrize("source", ["none", "bpe:30"])
@pytest.mark.parametrize("target", ["none", "char"])
def test_the_snippet_in_the_docs_translates_as_we_do(toy, tmp_path, monkeypatch, source, target):
    monkeypatch.chdir(tmp_path)
    toy.train("model", subwords=[source, target], **{**toy.LEARNS, "max_updates": 40})
    exported("model", "exported")
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(snippet, names := {})
    names["settings"]["options"] |= {"beam_size": 1, "max_decoding_length": 8}
    lines = read_lines(toy.val_source)[:10]
    ours = Translator.load("model", threads=1).translate(lines, beam_size=1, max_output_length=8)
    assert names["translate"](lines) == ours and any(" " in line for line in ours)
