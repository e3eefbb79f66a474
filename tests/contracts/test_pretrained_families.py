"""Every family computes what transformers, PEFT or Marian computed for the stored tiny models."""

import json

import numpy as np
import pytest

from sockeye_lite.core.backend import mx, set_operator_threads
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.formats import load_model
from sockeye_lite.formats.huggingface.layout import name_table
from sockeye_lite.formats.tensors import scatter
from sockeye_lite.inference import Translator
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.network import Network
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops import Rows, choose_operators
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from tests.pretrained import FAMILIES, FOLDER, copy_of, edit_json, expected, languages
from tests.toy import as_flags, call, write_lines

KERNELS = ("native", "reference")


def feeds_of(model, name):
    """The inputs and labels of each stored pair."""
    tokenizers, stored = model.tokenizers.with_prompt(PromptOptions(**languages(name))), expected(name)
    pairs = Pairs(tokenizers.encode_source(stored["sources"]), tokenizers.encode_target(stored["targets"]))
    return [Collator(model.config, tokenizers).pairs(pairs, np.array([number])) for number in range(len(pairs))]


def ids_of(model, name):
    return [(feed["source_ids.0"].tolist(), feed["labels"].tolist()) for feed in feeds_of(model, name)]


@pytest.mark.parametrize("name", FAMILIES)
def test_token_ids_are_those_of_transformers(name):
    wanted = [(pair["input_ids"], pair["labels"]) for pair in expected(name)["pairs"]]
    assert ids_of(load_model(FOLDER / name), name) == wanted


@pytest.mark.parametrize("removed", ["tokenizer.json", "SentencePiece"])
@pytest.mark.parametrize("name", ["t5", "mbart", "nllb"])
def test_either_kind_of_tokenizer_file_is_enough(name, removed, tmp_path):
    folder = copy_of(name, tmp_path)
    added = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))["added_tokens"]
    if name == "nllb":
        edit_json(folder / "tokenizer_config.json", added_tokens_decoder={each["id"]: each for each in added})
    next(folder.glob("*.model" if removed == "SentencePiece" else removed)).unlink()
    assert ids_of(load_model(folder), name)[:6] == ids_of(load_model(FOLDER / name), name)[:6]


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", FAMILIES)
def test_logits_and_gradients_are_those_of_transformers(name, kernels):
    model, stored = load_model(FOLDER / name), np.load(FOLDER / "expected" / f"{name}.npz")
    without_dropout = {key: 0 if "dropout" in key else value for key, value in model.config.to_values().items()}
    network = Network(model.config.from_values(without_dropout), choose_operators(kernels, mx.cpu()))
    set_operator_threads(1)
    layout = Layout(network.parameters.values())
    weights = Weights(layout, [mx.cpu()])
    weights.load(model.weights)
    replica, feeds = Replica(network, weights, mx.cpu(), layout), feeds_of(model, name)

    def logits():
        source, target = Rows("source"), Rows("target")
        embedded = network.embed_target(mx.sym.var("previous_ids"), target)
        return network.head(network.decoder(embedded, target, network.encode(source), source)).values()

    ours = replica.run("logits", logits, feeds[0])[0].asnumpy()
    np.testing.assert_allclose(ours, stored["logits"][:, : ours.shape[1]], rtol=0, atol=5e-4)

    replica.backpropagate(feeds, 0)
    gradients = scatter(name_table(network, is_t5=name.endswith("t5")), layout.split(replica.gradient.asnumpy()))
    gradients.pop("final_logits_bias", None)  # transformers does not train it
    for tensor, gradient in gradients.items():
        theirs = stored[tensor][: len(gradient)]
        np.testing.assert_allclose(gradient, theirs, rtol=0, atol=1e-3 * max(np.abs(theirs).max(), 1), err_msg=tensor)


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("name", [*FAMILIES, "lora"])
def test_scores_and_translations_are_those_of_transformers(name, kernels):
    translator = Translator.load(FOLDER / name, kernels=kernels, text_handling=False, threads=1, **languages(name))
    stored = expected(name)
    for ours, pair in zip(translator.score_tokens(stored["sources"], stored["targets"]), stored["pairs"], strict=True):
        np.testing.assert_allclose(ours, pair["nll"], rtol=0, atol=5e-4)
    for beams in (1, 3):
        assert [each.strip() for each in translator.translate(stored["sources"], beam_size=beams)] == stored[
            f"beam {beams}"
        ]


@pytest.mark.parametrize("name", ["bart", "byt5", "nllb"])
def test_the_commands_change_no_text_before_the_tokenizer_sees_it(name, tmp_path):
    stored, flags = expected(name), ["-m", FOLDER / name, "--threads", 1, *as_flags(languages(name))]
    source, target = (write_lines(tmp_path / side, stored[side]) for side in ("sources", "targets"))
    scores = call("score", *flags, "-s", source, "-t", target, "--length-penalty-alpha", 0).stdout.split()
    assert list(map(float, scores)) == pytest.approx([sum(pair["nll"]) for pair in stored["pairs"]], abs=5e-3)
    output = call("translate", *flags, "-i", source, "--text-handling", "no").stdout
    assert [each.strip() for each in output.split("\n")[:-1]] == stored["beam 1"]


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_model_that_marian_trained_has_marians_scores_and_translations(kernels):
    model, stored = load_model(FOLDER / "opus-mt"), expected("opus-mt")
    assert {"no", "null"} <= set(model.tokenizers.target_vocab.entries)
    translator = Translator([model], kernels=kernels, threads=1)
    assert translator.options.beam_size == 3
    for beams in (1, 3):
        assert translator.translate(stored["sources"], beam_size=beams) == [
            each["text"] for each in stored[f"beam {beams}"]
        ]
    for source, wanted in zip(stored["sources"], stored["beam 3"], strict=True):
        ((best,),) = translator.translate_nbest([source])
        assert best.tokens == wanted["pieces"]
        length = min(len(best.tokens) + 1, 3 * (len(best.source_tokens) + 1))  # no </s> follows at the limit
        assert best.score * length == pytest.approx(wanted["nll"], abs=5e-4)
    assert translator.score(stored["sources"][:3], [each["text"] for each in stored["beam 3"][:3]]) == pytest.approx(
        [each["nll"] for each in stored["beam 3"][:3]], abs=5e-4
    )
