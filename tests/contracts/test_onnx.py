"""Every kind of model gives the same scores and text in ONNX Runtime, through the program that goes with the export."""

import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tokenizers

from sockeye_lite.data_io import read_corpus
from sockeye_lite.formats import FORMATS, load_model
from sockeye_lite.formats.format import export_model
from sockeye_lite.inference import Translator
from sockeye_lite.tools import export  # noqa: F401 (it registers the format)
from sockeye_lite.tools.onnx import translate as program
from tests.contracts.test_architectures import VARIANTS, random_model
from tests.pretrained import FAMILIES, FOLDER, expected, languages_to_write
from tests.system.test_words import nouns, write_table
from tests.toy import as_flags, call, read_lines, write_lines

LINES = ["a b c d e f g", "j", "", "a é b é", "c a"]


@pytest.fixture(scope="module")
def corpus(toy):
    return read_corpus(toy.source, toy.target, shared_vocab=True)


def exported(model, folder):
    export_model(model, folder / "onnx", FORMATS["onnx"]())
    return program.Translator(folder / "onnx")


def assert_same_text(model, theirs, lines, **options):
    ours = Translator([model], threads=1, text_handling=False, **options)
    assert list(map(theirs.translate, lines)) == ours.translate(lines)


def run_program(folder, lines):
    """The folder's own copy, in a process that cannot import this package or MXNet."""
    code = (
        "import runpy, sys; sys.modules.update(sockeye_lite=None, mxnet=None, onnx=None);"
        f"runpy.run_path({str(folder / 'translate.py')!r}, run_name='__main__')"
    )
    text = "".join(line + "\r\n" for line in lines).encode("utf-8-sig")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    return subprocess.run([sys.executable, "-c", code], input=text, capture_output=True, env=environment, timeout=60)


@pytest.mark.parametrize("variant", [each for each in VARIANTS if "coverage" not in each])
def test_the_graphs_give_each_architectures_scores(corpus, variant, tmp_path):
    model = random_model(corpus, variant)
    theirs, source, target = exported(model, tmp_path), "a b c b a d", "a b b j"
    ids = [*model.tokenizers.source_vocab.encode(source.split()), model.tokenizers.source.special.eos]
    arrays, scores = theirs.graphs.start([[each] for each in ids], 0, ids), []
    labels = [theirs.search.start_id, *model.tokenizers.target_vocab.encode(target.split()), theirs.search.end_id]
    for position, last in enumerate(labels[:-1]):
        parents = [1, 0] if position else [0, 0]
        logits, arrays = theirs.graphs.step(arrays, [last, last], parents, position)
        scores.append(-program.log_softmax(logits[1])[labels[position + 1]])
    assert scores == pytest.approx(Translator([model], threads=1).score_tokens([source], [target])[0], abs=2e-4)
    for name in ("encoder", "decoder"):
        onnx.checker.check_model(tmp_path / "onnx" / f"{name}.onnx")
        assert {node.domain for node in onnx.load(tmp_path / "onnx" / f"{name}.onnx").graph.node} == {""}


@pytest.mark.parametrize(
    "search",
    [
        {},
        {"beam_size": 1, "repetition_penalty": 1.5, "min_output_length": 3},
        {"length_penalty_alpha": 0, "max_input_len": 4},
        {"length_penalty_alpha": 1.5, "length_penalty_beta": 5, "no_repeat_ngram_size": 2},
        {"ensemble_mode": "log_linear", "softmax_temperature": 0.5, "max_output_length": 5},
        *({"beam_rule": "transformers", "early_stopping": each, "beam_size": 3} for each in ("true", "false", "never")),
        {"bad_words_ids": ["5 6", "7"], "suppress_tokens": [8], "forced_tokens": [9], "renormalize_logits": True},
    ],
    ids=str,
)
def test_an_ensemble_that_copies_is_searched_with_its_own_settings(corpus, search, tmp_path):
    first, *others = (random_model(corpus, each) for each in ("cnn-copy", "copying-transducer"))
    model = dataclasses.replace(first, others=others, generation=search)
    assert_same_text(model, exported(model, tmp_path), LINES)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_pretrained_family(family, tmp_path):
    languages = languages_to_write(family)
    result = call("export", "-m", FOLDER / family, "--format", "onnx", "-o", tmp_path, *as_flags(languages))
    assert result.returncode == 0 and "Text handling stays behind" in result.stderr, result.stderr
    lines = [*expected(family)["sources"][:4], "the 猫猫 finds <extra_id_0> ałč."]
    assert_same_text(load_model(FOLDER / family), program.Translator(tmp_path), lines, **languages)
    assert_optimums_graphs_give_the_losses_of_transformers(tmp_path, expected(family)["pairs"])


def assert_optimums_graphs_give_the_losses_of_transformers(folder, pairs):
    """A padded batch, whose targets come in two parts."""

    def padded(rows):
        return np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])

    graphs, config = program.Translator(folder).graphs, json.loads((folder / "config.json").read_bytes())
    ids, labels = (padded([pair[name] for pair in pairs]) for name in ("input_ids", "labels"))
    mask = padded([[1] * len(pair["input_ids"]) for pair in pairs])
    starts = [
        pair["labels"][-1] if config["model_type"] == "mbart" else config["decoder_start_token_id"] for pair in pairs
    ]
    arrays = {name: each.repeat(len(pairs), 0) for name, each in graphs.start([[0]]).items()}
    states = program.run(graphs.encoder, input_ids=ids, attention_mask=mask)["last_hidden_state"]
    arrays, logits = arrays | {"encoder_hidden_states": states, "encoder_attention_mask": mask}, []
    for part in np.split(np.column_stack([starts, labels[:, :-1]]), [2], axis=1):
        results = program.run(graphs.decoder, input_ids=part, use_cache_branch=[bool(logits)], **arrays)
        logits.append(results.pop("logits"))
        arrays |= {name.replace("present", "past_key_values"): each for name, each in results.items()}
    for pair, rows in zip(pairs, np.hstack(logits), strict=True):
        losses = [-program.log_softmax(row)[label] for row, label in zip(rows, pair["labels"], strict=False)]
        assert losses == pytest.approx(pair["nll"], abs=2e-3)


@pytest.mark.parametrize("family", ["marian", "mt5"])
def test_a_family_without_a_tokenizer_json_gets_one(family, tmp_path):
    export_model(load_model(FOLDER / family), tmp_path, FORMATS["onnx"]())
    tokenizer, stored = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")), expected(family)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    for source, pair in zip(stored["sources"], stored["pairs"], strict=False):
        if not source.startswith("cafe\u0301"):  # its next word is a piece that only the target has
            assert tokenizer.encode(source).ids == pair["input_ids"]


def test_the_program_inflects_rows_without_this_package(tmp_path):
    flags = "--ensemble-size", 3, "--max-updates", 8, "--threads", 1, "--validation-split", 5
    call("train", "--parallel", write_table(tmp_path / "nouns.tsv", nouns(100, 1)), "-o", tmp_path / "model", *flags)
    lines = [*map("\t".join, nouns(3, 2)), "boЖik\tPL;N;LOC", "bomik N;SG;ABL", "<N> bomik <PL>", ""]
    wanted = Translator.load(tmp_path / "model", threads=1, text_handling=False).translate(lines)
    assert call("export", "-m", tmp_path / "model", "--format", "onnx", "-o", tmp_path / "onnx").returncode == 0
    result = run_program(tmp_path / "onnx", [*lines, "bomik"])
    assert result.stdout.decode().splitlines() == wanted
    assert result.returncode and result.stderr.decode().splitlines()[-1].startswith("Line 8: Give the word")


@pytest.mark.parametrize("subwords", ["bpe:30", "decomposed", "letters"])
def test_subwords_and_a_prefix(toy, subwords, tmp_path):
    toy.train(tmp_path / "model", subwords=subwords, source_prefix="j j", max_updates=4, copy=True)
    model = load_model(tmp_path / "model")
    assert_same_text(model, exported(model, tmp_path), [*LINES, "a\u00a0 e\u0301"])


def test_source_factors(toy, tmp_path):
    def kinds(path):
        lines = [" ".join(str(word < "e") for word in line.split()) for line in read_lines(path)]
        return [write_lines(tmp_path / path.name, lines)]

    factors = {"source_factors": kinds(toy.source), "validation_source_factors": kinds(toy.val_source)}
    toy.train(tmp_path / "model", **factors, source_factors_num_embed=[4], max_updates=4)
    model = load_model(tmp_path / "model")
    assert_same_text(model, exported(model, tmp_path), ["a|True f|False", "||False z|new"])


def test_int8_is_smaller_and_gives_a_trained_models_text(toy, reverser, tmp_path):
    for kind in ("float32", "int8"):
        result = call("export", "-m", reverser, "--format", "onnx", "--quantization", kind, "-o", tmp_path / kind)
        assert result.returncode == 0 and "no effect" not in result.stderr, result.stderr
    assert (tmp_path / "int8/weights.bin").stat().st_size < 0.4 * (tmp_path / "float32/weights.bin").stat().st_size
    assert_same_text(load_model(reverser), program.Translator(tmp_path / "int8"), read_lines(toy.val_source))
