"""Each export gives our token ids, scores and outputs in the program that it is for."""

import dataclasses
import functools
import json
import re
import shutil

import numpy as np
import pytest

import sockeye_lite
from benchmarks.harness.bench import T5_PREFIX
from benchmarks.harness.data import bleu, percent_equal
from sockeye_lite import train
from sockeye_lite.data_io import Pairs
from sockeye_lite.formats import FORMATS, load_model
from sockeye_lite.formats.format import source_prefix
from sockeye_lite.formats.huggingface.tokenizer_writer import export_tokenizer
from sockeye_lite.inference import Translator
from sockeye_lite.model.collator import Collator
from tests.pretrained import FAMILIES, FOLDER, edit_json, expected, languages
from tests.toy import write_lines

TOLERANCE = 0.001  # of a sentence's log-probability
LONGEST = 8  # tokens of an output
PACKAGES = {
    "transformers": ["torch", "transformers"],
    "peft": ["torch", "transformers", "peft"],
    "ctranslate2": ["ctranslate2", "transformers"],
    "marian": ["pymarian"],
}
NEW_CHARACTERS = ("the 猫猫 finds čł.", "die 猫 findet ałč.")  # --extend-vocab adds them
SENTINELS = ("the<extra_id_0>.", "<extra_id_1>.")  # new tokens may move their ids

SMALL = {"num_layers": 2, "transformer_model_size": 32, "transformer_feed_forward_num_hidden": 48, "max_seq_len": 300}
POST_NORM = {"transformer_preprocess": ":", "transformer_postprocess": "drn"}
ALL_TIED = {"weight_tying": True, "weight_tying_type": "src_trg_softmax"}
LEARNED = {"transformer_positional_embedding_type": "learned"}
OWN = {
    "pre-norm, tied": {"subwords": "bpe:60", **ALL_TIED},
    "pre-norm, two vocabularies": {"subwords": "unigram:50", "weight_tying": True, **LEARNED},
    "pre-norm, words": {"transformer_activation_type": "gelu"},
    "post-norm, tied": {"subwords": "bpe:60", **POST_NORM, **ALL_TIED},
    "post-norm, two vocabularies": {"subwords": "char", "weight_tying": True, **POST_NORM},
    "post-norm, tied inputs": {**POST_NORM, "weight_tying": True, "weight_tying_type": "src_trg"},
    "post-norm, learned": {"subwords": "char", **POST_NORM, **LEARNED},
}
PUBLISHED = "hf:google-t5/t5-small"
TUNINGS = {"new tokens": {"extend_vocab": True}, "lora": {"lora_rank": 2, "lora_alpha": 5}}


def cases():
    """Yields a model, how it is fine-tuned if at all, and a format."""
    for name in (*FAMILIES, "opus-mt", PUBLISHED):
        marian = ["marian"] * (name in ("marian", "marian-separate", "opus-mt"))
        yield from ((name, "new tokens", kind) for kind in ("transformers", "ctranslate2", *marian))
        yield from ((name, "lora", kind) for kind in ("transformers", "peft"))
    for name in OWN:
        marian = ["marian"] * (name.startswith("post-norm") and "learned" not in name)
        yield from ((name, None, kind) for kind in ("transformers", "ctranslate2", *marian))
    yield from ((name, "lora", "peft") for name in ("pre-norm, tied", "post-norm, learned"))


def pairs_for(name, tuning):
    plain = list(zip(expected("t5")["sources"][:7], expected("t5")["targets"][:7], strict=True))
    return plain + [NEW_CHARACTERS] * (tuning != "lora") + [SENTINELS] * bool(re.search(r"\bm?t5\b", name))


def parent_options(name, folder):
    if name == PUBLISHED:
        return {"params": name, "source_prefix": T5_PREFIX.strip()}
    parent = shutil.copytree(FOLDER / name, folder / "parent")
    if name.startswith("marian"):  # Marian itself has one number of heads
        heads = json.loads((parent / "config.json").read_bytes())["encoder_attention_heads"]
        edit_json(parent / "config.json", decoder_attention_heads=heads)
    pair = {"source_lang": "en", "target_lang": "de"} if name == "marian-separate" else languages(name)
    return {"params": parent, "source_prefix": "null" if "t5" in name else None, **pair}


def add_noise(folder):
    """Fresh weights would hide a misplaced bias or gain."""
    model, generator = load_model(folder), np.random.default_rng(1)
    weights = {name: each + generator.normal(0, 0.2, each.shape).astype("f4") for name, each in model.weights.items()}
    weights["output.bias"][model.tokenizers.target.special.never_generated] = -30  # as training would leave them
    FORMATS["sockeye-lite"]().write(dataclasses.replace(model, weights=weights), folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the folder of a case's model, after a few updates."""

    @functools.cache
    def folder_of(name, tuning):
        work, (sources, targets) = tmp_path_factory.mktemp("case"), zip(*pairs_for(name, tuning), strict=True)
        data = {"source": write_lines(work / "source", sources), "target": write_lines(work / "target", targets)}
        data["validation_parallel"] = write_lines(work / "validation", [f"{targets[0]}\t{sources[0]}"])
        if not tuning:
            options = SMALL | OWN[name]
        else:
            options = TUNINGS[tuning] | (
                {"params": folder_of(name, None)} if name in OWN else parent_options(name, work)
            )
        run = {"max_updates": 3, "initial_learning_rate": 0.003, "decode_and_evaluate": 0, "threads": 1}
        train.run({**data, **options, **run, "output": work / "model"})
        if not tuning:
            add_noise(work / "model")
        return work / "model"

    return folder_of


def our_ids(model, sources, targets):
    """Returns those of each source and target as the export numbers them, which for a few is another way."""
    tokenizers, exported = model.tokenizers, export_tokenizer(model, 0)
    batch = Pairs(tokenizers.encode_source(sources), tokenizers.encode_target(targets))
    feeds = [Collator(model.config, tokenizers).pairs(batch, np.array([number])) for number in range(len(sources))]
    sides = {
        "source_ids.0": (tokenizers.source_vocab, exported.source),
        "labels": (tokenizers.target_vocab, exported.target),
    }
    return [
        [[entries.index(vocab.entries[each]) for each in feed[key]] for key, (vocab, entries) in sides.items()]
        for feed in feeds
    ]


def words_of(output):
    """transformers skips T5's sentinels. It keeps M2M-100's language code, which the tiny parent does not declare."""
    return re.sub(r"<extra_id_\d+>|^__de__", "", output).split()


@pytest.mark.parametrize(("name", "tuning", "kind"), list(cases()))
def test_an_export_computes_what_its_model_does(peer, trained, tmp_path, name, tuning, kind):
    peer.require(*PACKAGES[kind])
    folder, pairs = trained(name, tuning), pairs_for(name, tuning)
    is_from_hub = name in (*FAMILIES, PUBLISHED)
    flags = {"source_lang": "en", "target_lang": "de"} if kind == "marian" else {}
    if kind == "peft" and not is_from_hub:
        flags["base_model"] = str(tmp_path / "base")
        base = trained(name, None) if name in OWN else FOLDER / name
        sockeye_lite.load(base).export(flags["base_model"], "transformers")
    sockeye_lite.load(folder).export(tmp_path / "export", kind, **flags)

    model, (sources, targets) = load_model(folder), zip(*pairs, strict=True)
    prefix = source_prefix(model)
    task = {"pairs": pairs, "prefix": prefix and f"{prefix} ", "longest": LONGEST, "has_tokenizer": is_from_hub}
    theirs = peer.call(f"run_{kind}", folder=tmp_path / "export", rows=len(model.tokenizers.target_vocab), **task)

    if kind == "marian":  # the sinusoids are all that it cannot match
        values = model.config.to_values() | {"transformer_sinusoid_endpoint": True}
        model = dataclasses.replace(model, config=type(model.config).from_values(values))
    translator = Translator([model], text_handling=False, threads=1)
    unscored = len(model.tokenizers.frames()[1].after) if kind == "ctranslate2" else 0  # mBART's last label
    scores = [each[: len(each) - unscored].sum() for each in translator.score_tokens(sources, targets)]
    error = np.abs(np.subtract(scores, theirs["scores"])).max()
    print(f"The largest difference in a sentence's log-probability is {error:.5f}.")
    assert error <= TOLERANCE
    if "ids" in theirs:
        assert our_ids(model, sources, targets) == theirs["ids"]
    if "outputs" in theirs:
        outputs = translator.translate(sources, beam_size=1, max_output_length=LONGEST, strip_unknown_words=True)
        assert list(map(words_of, outputs)) == list(map(words_of, theirs["outputs"]))


def test_a_trained_model_translates_alike_in_ctranslate2(peer, multi30k, tmp_path):
    peer.require("ctranslate2", "sentencepiece")
    data, validation = (multi30k.files(split, "tok") for split in ("train", "val"))
    model = sockeye_lite.fit(data, tmp_path / "model", validation=validation, config="quick", quiet=True)
    (sources, references), longest = multi30k.sides("test", "tok"), 100  # the programs' own limits differ
    outputs = {"ours": model.translate(sources, beam_size=1, max_output_length=longest, text_handling=False)}
    for name in ("float32", "int8"):
        model.export(tmp_path / name, quantization=name)
        outputs[name] = peer.call("translate_with_ctranslate2", folder=tmp_path / name, lines=sources, longest=longest)
    equal = {name: percent_equal(lines, outputs["ours"]) for name, lines in outputs.items()}
    scores = {name: bleu(lines, references, "tok") for name, lines in outputs.items()}
    print(
        *(f"{name}: {equal[name]:.1f}% of the lines equal ours, {scores[name]:.2f} BLEU" for name in outputs), sep="\n"
    )
    assert equal["float32"] >= 99
    assert scores["int8"] == pytest.approx(scores["ours"], abs=0.3)
