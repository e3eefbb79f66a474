"""Tokens that an imported model lacks, or that someone has added to it, are learned, written and exported."""

import json
import random

import numpy as np
import pytest
from safetensors.numpy import load_file

from sockeye_lite import train
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER, copy_of, edit_json, expected, languages
from tests.toy import as_flags, call, outcome, refusal, write_lines

WORDS = {"the cat": "die Ökatze", "the old cat": "die Äkatze", "a cat": "č Katze"}


def tune(parent, output, pairs=WORDS, **options):
    sides = zip(("source", "target"), (pairs.keys(), pairs.values()), strict=True)
    text = {side: write_lines(output.parent / side, lines) for side, lines in sides}
    text["validation_parallel"] = write_lines(output.parent / "validation.tsv", ["a dog\tein Hund"])
    settings = {"params": parent, "output": output, "max_updates": 1, "checkpoint_interval": 1000, "threads": 1}
    return text | settings | ({} if "config" in options else {"optimizer": "adam"}) | options


def export(model, kind):
    result = call("export", "-m", model, "--format", kind, "-o", model.with_name(kind))
    assert result.returncode == 0, result.stderr
    return model.with_name(kind)


def scores(model, pairs=WORDS):
    return Translator.load(model, threads=1).score(list(pairs), list(pairs.values()))


@pytest.mark.parametrize("adapters", [{}, {"lora_rank": 8}], ids=["whole", "lora"])
def test_new_characters_are_written_though_training_cannot_move_their_rows(adapters, tmp_path):
    frozen = adapters or {"freeze": ["^embedding"]}  # as good as so in a real T5, whose rows are huge
    pairs = WORDS | {"the old cat": "die Katze"} if adapters else WORDS  # this tiny base cannot tell Ä from Ö
    settings = {"config": "adapt", "max_updates": 120, "initial_learning_rate": 0.02, "dropout": 0, "word_dropout": 0}
    train.run(tune(FOLDER / "t5", tmp_path / "child", pairs, **settings, **frozen))
    assert Translator.load(tmp_path / "child", threads=1).translate(list(pairs)) == list(pairs.values())


def test_a_new_letter_starts_near_unk_and_leans_towards_its_relative(tmp_path):
    parent = load_model(FOLDER / "t5")
    train.run(tune(FOLDER / "t5", tmp_path / "child", {"the cat": "ĝ ť ĥ"}, config="adapt", lora_rank=1))
    child = load_model(tmp_path / "child")
    table, ids = child.weights["embedding.target.weight"], child.tokenizers.target_vocab.encode
    assert np.array_equal(table[: len(parent.tokenizers.target_vocab)], parent.weights["embedding.target.weight"])
    offsets = table[ids("ĝťĥ")] - table[child.tokenizers.target.special.unk]
    distances = np.linalg.norm(offsets[:, None] * 2 - (table[ids("gth")] - table.mean(axis=0)), axis=2)
    assert distances.argmin(axis=1).tolist() == [0, 1, 2]


def test_adapters_learn_the_new_words_of_a_parent_of_ours(reverser, tmp_path):
    generator = random.Random(1)
    lines = [" ".join(generator.choices("ab012", k=3)) for _ in range(100)]
    pairs = {line: line[::-1] for line in lines}
    train.run(tune(reverser, tmp_path / "child", pairs, config="adapt", lora_rank=8, max_updates=100))
    outputs = Translator.load(tmp_path / "child", threads=1).translate(list(pairs))
    assert np.mean(np.equal(outputs, list(pairs.values()))) > 0.9


@pytest.mark.parametrize("name", ["t5", "mt5", "marian", "nllb", "mbart50"])
def test_adapters_take_their_new_tokens_to_peft(name, tmp_path):
    train.run(tune(FOLDER / name, tmp_path / "child", config="adapt", lora_rank=2, **languages(name)))
    adapters, child = export(tmp_path / "child", "peft"), load_model(tmp_path / "child")
    tokenizer = load_model(adapters).tokenizers.target
    assert tokenizer.decode(tokenizer.encode(["Ökatze č"]).words(0)) == "Ökatze č"
    rows = len(load_file(adapters / "adapter_model.safetensors")["base_model.model.lm_head.weight"])
    assert rows == len(child.tokenizers.target_vocab) + (name == "marian")
    if name != "marian":  # its start's row is then in the softmax
        assert scores(adapters) == pytest.approx(scores(tmp_path / "child"), rel=1e-4)


def test_new_tokens_take_unused_rows_so_that_the_base_keeps_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr("sockeye_lite.formats.huggingface.tokenizer_writer._KEPT_SHARE", 0.9)
    train.run(tune(FOLDER / "t5", tmp_path / "child", {"the cat": "č"}, config="adapt", lora_rank=2))
    exported = load_model(export(tmp_path / "child", "peft")).tokenizers.target_vocab
    assert len(exported) == len(load_model(FOLDER / "t5").tokenizers.target_vocab) and "č" in exported.entries


@pytest.mark.parametrize(
    ("name", "wanted", "token"),
    [
        ("nllb", "uk", "uk_Cyrl"),
        ("nllb", "qqq_Latn", "qqq_Latn"),
        ("mbart", "hsb", "hsb_XX"),
        ("mbart50", "zh-TW", "zh_TW"),
        ("m2m100", "hsb", "__hsb__"),
        ("marian-separate", "hsb", ">>hsb<<"),
    ],
)
def test_a_new_language_gets_a_code_that_survives_export(name, wanted, token, tmp_path):
    prompt = {"source_lang": "en", "target_lang": wanted}
    train.run(tune(FOLDER / name, tmp_path / "child", extend_vocab=True, **prompt))
    for model in (tmp_path / "child", export(tmp_path / "child", "transformers")):
        tokenizers = load_model(model).tokenizers
        language = tokenizers.frames()[1].language
        in_use = tokenizers.target_vocab.entries[language] if language else tokenizers.prefixed(["a"])[0].split()[0]
        assert in_use == token
        assert scores(model) == pytest.approx(scores(tmp_path / "child"), rel=1e-4)
    assert token in (export(tmp_path / "child", "ctranslate2") / "tokenizer_config.json").read_text() or ">" in token


def test_a_new_code_is_learned_and_resumes(tmp_path):
    new = {"source_lang": "hsb", "target_lang": "dsb", "checkpoint_interval": 2, "validate_first": True}
    train.run(tune(FOLDER / "nllb", tmp_path / "whole", {"the cat": "die Katze"}, max_updates=4, **new))
    for updates in (2, 4):
        train.run(tune(FOLDER / "nllb", tmp_path / "broken", {"the cat": "die Katze"}, max_updates=updates, **new))
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")
    first, last = (load_model(tmp_path / "whole", number) for number in (0, 2))
    assert last.tokenizers.source_vocab.entries[-2:] == ["hsb_Latn", "dsb_Latn"]
    assert (first.weights["embedding.target.weight"][-2:] != last.weights["embedding.target.weight"][-2:]).all()


def test_an_unheard_of_code_must_be_written_in_full(tmp_path):
    flags = as_flags(tune(FOLDER / "nllb", tmp_path / "child", source_lang="en", target_lang="germn"))
    assert "write its code in full, as in deu_Latn" in refusal(call("train", *flags))


def test_a_stored_language_in_another_script_still_finds_the_code_that_was_trained(tmp_path):
    train.run(tune(FOLDER / "nllb", tmp_path / "child", {"the cat": "die Katze"}, **languages("nllb")))
    tokenizers = load_model(tmp_path / "child").tokenizers
    files = tokenizers.to_files()
    description = json.loads(files["tokenizers.json"]) | {"target_lang": "de-Cyrl"}
    stored = type(tokenizers).from_files(files | {"tokenizers.json": json.dumps(description).encode()}, tmp_path)
    assert stored.frames() == tokenizers.frames()


@pytest.mark.parametrize("name", ["bart", "t5", "mt5"])
def test_special_tokens_that_someone_added_are_tokens_and_the_models_own_stay_text(name, tmp_path):
    folder, last = copy_of(name, tmp_path), len(load_model(FOLDER / name).tokenizers.source_vocab) - 1
    last -= 2 * (name == "t5")  # tokenizer.json leaves no gap
    token = {"content": "[TO_DE]", "special": True, "single_word": False, "lstrip": False, "rstrip": False}
    if name == "bart":  # it has no spare row, so its last token makes room
        vocab, merges = json.loads((folder / "vocab.json").read_bytes()), (folder / "merges.txt").read_bytes()
        (folder / "vocab.json").write_text(json.dumps({key: each for key, each in vocab.items() if each < last}))
        (folder / "merges.txt").write_bytes(b"\n".join(merges.splitlines()[:-1]))
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder={last: token})
    if name == "t5":
        listed = json.loads((folder / "tokenizer.json").read_bytes())["added_tokens"]
        edit_json(folder / "tokenizer.json", added_tokens=[*listed, token | {"id": last, "normalized": False}])
    tokenizer = load_model(folder).tokenizers.source
    first, *rest = tokenizer.encode(["[TO_DE] the </s> cat"]).words(0)
    assert first == last and tokenizer.special.eos not in rest
    labels = Translator.load(folder, threads=1).score_tokens(["the cat"], ["[TO_DE]"])[0]
    assert len(labels) == 2 + (name == "bart")


def test_marian_with_one_matrix_over_two_vocabularies_is_fine_tuned(tmp_path):
    folder = copy_of("marian", tmp_path)
    vocab = json.loads((folder / "vocab.json").read_bytes())
    tokens = [token for token in sorted(vocab, key=vocab.get) if token not in ("</s>", "<unk>", "<pad>")]
    swapped = vocab | {tokens[0]: vocab[tokens[1]], tokens[1]: vocab[tokens[0]]}
    (folder / "target_vocab.json").write_text(json.dumps(swapped))
    edit_json(folder / "tokenizer_config.json", separate_vocabs=True)
    pairs = dict(zip(expected("marian")["sources"][:4], expected("marian")["targets"][:4], strict=True))
    train.run(tune(folder, tmp_path / "child", pairs | WORDS, config="adapt", validate_first=True, keep_last_params=2))
    untrained, parent = load_model(tmp_path / "child", 0), load_model(FOLDER / "marian")
    table = parent.weights["embedding.target.weight"]
    for side in ("source", "target"):
        assert np.array_equal(untrained.weights[f"embedding.{side}.weight"][: len(table)], table)
    assert scores(export(tmp_path / "child", "transformers")) == pytest.approx(scores(tmp_path / "child"), rel=1e-4)
