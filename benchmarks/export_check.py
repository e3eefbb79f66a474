"""Exports models in every format, and compares each export's token ids and scores, in its own tool, with ours.

    python benchmarks/export_check.py --peers peers [--only REGEX] [--published hf:google-t5/t5-small]

`peers` is an environment with torch, transformers, peft, ctranslate2 and pymarian. The models are the tiny ones of
tests/fixtures/pretrained after a few updates, with and without LoRA, and Transformers of our own with random weights.
It fails if ids differ, if a sentence's log-probability is off by more than 0.001, or if a greedy output differs.
"""

import argparse
import dataclasses
import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "tests/fixtures/pretrained"
TOLERANCE, STEPS = 0.001, 8
NEW_CHARACTERS = ("the 猫猫 finds čł.", "die 猫 findet ałč.")  # --extend-vocab adds them
SENTINELS = ("the<extra_id_0>.", "<extra_id_1>.")  # new tokens may move their ids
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


def in_transformers(task):
    import peft
    import torch
    import transformers

    folder, has_tokenizer = task.get("base", task["folder"]), Path(task["folder"], "tokenizer_config.json").exists()
    tokenizer = transformers.AutoTokenizer.from_pretrained(task["folder"] if has_tokenizer else folder)
    precision = {"dtype": torch.float32} if "base" in task else {}  # an export must ask for that itself
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True, **precision)
    assert not any(report.values()), report
    if "base" in task:
        model = peft.PeftModel.from_pretrained(model, task["folder"])
    prefix = task["prefix"] if "base" in task else getattr(model.config, "prefix", None) or ""
    forces_eos = model.generation_config.forced_eos_token_id is not None
    for source, target in task["pairs"]:
        batch = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        with torch.no_grad():
            logits, labels = model(**batch).logits[0], batch["labels"][0]
        logits = logits[:, : task.get("rows")]  # the base of an adapter may still have Marian's start in its softmax
        result = {"score": torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()}
        result["ids"] = [batch["input_ids"][0].tolist(), labels.tolist()]
        if "base" not in task:
            output = model.generate(batch["input_ids"], num_beams=1, max_new_tokens=STEPS + forces_eos)[0]
            result["output"] = tokenizer.decode(output, skip_special_tokens=True)
        yield result


def pieces_of(folder, name, text):
    import sentencepiece

    path = Path(folder, name)
    return sentencepiece.SentencePieceProcessor(str(path)).encode(text, out_type=str) if path.exists() else text.split()


def in_ctranslate2(task):
    import ctranslate2
    import transformers

    folder = task["folder"]
    translator = ctranslate2.Translator(folder, intra_threads=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder) if task["has_tokenizer"] else None
    for source, target in task["pairs"]:
        if tokenizer:
            batch = tokenizer(task["prefix"] + source, text_target=target)
            ids = batch["input_ids"]
            # Marian's tokenizer with two vocabularies turns ids into tokens only for the target.
            names = {number: token for token, number in tokenizer.get_vocab().items()}
            source = [names.get(each) or tokenizer.convert_ids_to_tokens(each) for each in ids]
            target = tokenizer.convert_ids_to_tokens(batch["labels"])
            target = target[:-1] if target[-1] == "</s>" else target[-1:] + target[:-2]  # mBART starts from its code
        else:
            source = pieces_of(folder, "subwords.src.model", task["prefix"] + source)
            target = pieces_of(folder, "subwords.trg.model", target)
        yield {"score": -sum(translator.score_batch([source], [target])[0].log_probs)}


def in_marian(task):
    import yaml

    folder, (path,) = Path(task["folder"]), Path(task["folder"]).glob("*.zip")
    zipfile.ZipFile(path).extractall(folder)
    texts = [[task["prefix"] + source, target] for source, target in task["pairs"]]
    for side, name in enumerate(("source", "target")):
        lines = [re.match(r"(>>\w+<< )?(.*)", pair[side]).groups("") for pair in texts]
        split = [tag + " ".join(pieces_of(folder, f"{name}.spm", text)) + "\n" for tag, text in lines]
        (folder / name).write_text("".join(split), encoding="utf-8")

    def marian(*flags):
        command = [sys.executable, "-m", "pymarian", *flags, "--cpu-threads", "1", "--quiet", "-w", "64"]
        return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout

    vocabs = yaml.safe_load((folder / "decoder.yml").read_bytes())["vocabs"]
    scores = marian("score", "-m", "model.npz", "-v", *vocabs, "-t", "source", "target").split()
    decoded = marian("decode", "-c", "decoder.yml", "-i", "source", "--alignment", "hard")  # as OPUS-CAT does
    assert len(decoded.splitlines()) == len(texts)
    return [{"score": -float(score)} for score in scores]


def run_peers(tasks):
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tools = {
        "transformers": in_transformers,
        "peft": in_transformers,
        "ctranslate2": in_ctranslate2,
        "marian": in_marian,
    }
    for task in tasks:
        try:
            yield list(tools[task["format"]](task))
        except Exception as error:
            yield f"{type(error).__name__}: {error}"


def stored(name):
    return json.loads((FIXTURES / "expected" / f"{name}.json").read_bytes())


def cases(published, work):
    """Yields a name, the flags with which to train, and the formats to write."""
    for name in [*sorted(path.parent.name for path in FIXTURES.glob("*/config.json")), "opus-mt"]:
        parent = shutil.copytree(FIXTURES / name, work / name)
        if name.startswith("marian"):  # Marian itself has one number of heads
            config = json.loads((parent / "config.json").read_bytes())
            config["decoder_attention_heads"] = config["encoder_attention_heads"]
            (parent / "config.json").write_text(json.dumps(config))
        flags = {"params": parent, "source_prefix": "null" if "t5" in name else None}
        flags |= zip(("source_lang", "target_lang"), stored(name).get("languages") or (), strict=False)
        flags |= {"source_lang": "en", "target_lang": "de"} if name == "marian-separate" else {}
        marian = ["marian"] * (name in ("marian", "marian-separate", "opus-mt"))
        yield f"{name}, new tokens", flags | {"extend_vocab": True}, ["transformers", "ctranslate2", *marian]
        yield f"{name}, LoRA", flags | {"lora_rank": 2, "lora_alpha": 5}, ["transformers", "peft"]
    sizes = {"num_layers": 2, "transformer_model_size": 32, "transformer_feed_forward_num_hidden": 48}
    for name, flags in OWN.items():
        marian = ["marian"] * (name.startswith("post-norm") and "learned" not in name)
        yield name, sizes | flags | {"max_seq_len": 300}, ["transformers", "ctranslate2", *marian]
    for name, parent in (("pre-norm, LoRA", "pre-norm, tied"), ("post-norm, LoRA", "post-norm, learned")):
        yield name, {"params": work / parent, "lora_rank": 2}, ["peft"]
    for name in published:
        flags = {"params": name, "source_prefix": "translate English to German:" if "t5" in name else None}
        flags |= {"source_lang": "en", "target_lang": "de"}
        yield f"{name}, new tokens", flags | {"extend_vocab": True}, ["transformers", "ctranslate2"]
        yield f"{name}, LoRA", flags | {"lora_rank": 8}, ["peft"]


def train(flags, pairs, work, output):
    import numpy as np

    from sockeye_lite import train
    from sockeye_lite.formats import FORMATS, load_model

    for side, name in enumerate(("source", "target")):
        (work / name).write_text("".join(pair[side] + "\n" for pair in pairs), encoding="utf-8")
        flags = flags | {name: work / name, f"validation_{name}": work / name}
    settings = {"max_updates": 3, "initial_learning_rate": 0.003, "decode_and_evaluate": 0, "threads": 1}
    train.run(flags | settings | {"output": output})
    if "params" not in flags:  # fresh weights would hide a misplaced bias or gain
        model, random = load_model(output), np.random.default_rng(1)
        weights = {name: each + random.normal(0, 0.2, each.shape).astype("f4") for name, each in model.weights.items()}
        weights["output.bias"][model.tokenizers.target.special.never_generated] = -30  # as training would leave them
        FORMATS["sockeye-lite"]().write(dataclasses.replace(model, weights=weights), output)


def export(model, kind, output, *flags):
    from sockeye_lite.cli import export

    if export.main([*map(str, ("-m", model, "--format", kind, "-o", output, *flags))]):
        sys.exit(f"The export of {model} to {kind} failed.")


def make_task(folder, flags, kind, pairs):
    """Exports a model, and returns what the other tool needs to know."""
    from sockeye_lite.formats import load_model
    from sockeye_lite.formats.format import source_prefix

    model, output, more = load_model(folder), folder.with_name(f"{folder.name} {kind}"), []
    prefix, is_imported = source_prefix(model), "config.json" in model.originals
    task = {"format": kind, "folder": str(output), "pairs": pairs, "prefix": prefix and prefix + " "}
    if kind == "marian":
        more = ["--source-lang", "en", "--target-lang", "de"]
    if kind == "peft":
        if not is_imported:
            more = ["--base-model", folder.with_name(f"{folder.name} base")]
            export(flags["params"], "transformers", more[1])
        task["rows"] = len(model.tokenizers.target_vocab)
    export(folder, kind, output, *more)
    if kind == "peft":
        task["base"] = json.loads((output / "adapter_config.json").read_bytes())["base_model_name_or_path"]
    return task | {"has_tokenizer": is_imported}


def our_results(folder, kind, pairs):
    import numpy as np

    from sockeye_lite.data_io.batching import Pairs
    from sockeye_lite.formats import load_model
    from sockeye_lite.formats.huggingface.tokenizer_writer import export_tokenizer
    from sockeye_lite.inference import Translator
    from sockeye_lite.model.collator import Collator

    model, (sources, targets) = load_model(folder), zip(*pairs, strict=True)
    tokenizers, exported = model.tokenizers, export_tokenizer(model, 0)
    if kind == "marian":  # the sinusoids are all that it cannot match
        values = model.config.to_values() | {"transformer_sinusoid_endpoint": True}
        model = dataclasses.replace(model, config=type(model.config).from_values(values))
    translator = Translator([model], text_handling=False, threads=1)
    batch = Pairs(tokenizers.encode_source(sources), tokenizers.encode_target(targets))
    outputs = translator.translate(sources, beam_size=1, max_output_length=STEPS, strip_unknown_words=True)
    for number, scores in enumerate(translator.score_tokens(sources, targets)):
        feed = Collator(model.config, tokenizers).pairs(batch, np.array([number]))
        ids = [  # a few exports number their tokens in another way
            [entries.index(vocab.entries[each]) for each in feed[key]]
            for key, vocab, entries in (
                ("source_ids.0", tokenizers.source_vocab, exported.source),
                ("labels", tokenizers.target_vocab, exported.target),
            )
        ]
        unscored = len(tokenizers.frames()[1].after) if kind == "ctranslate2" else 0  # mBART's last label
        output = re.sub(r"<extra_id_\d+>", "", outputs[number])  # transformers skips T5's sentinels
        yield {"score": float(sum(scores[: len(scores) - unscored])), "ids": ids, "output": output}


def report(name, kind, ours, theirs):
    """Prints one row of the table, and says whether the export agrees."""
    if isinstance(theirs, str):
        print(f"| {name} | {kind} | {theirs} | | |")
        return False
    both = list(zip(ours, theirs, strict=True))
    error = max(abs(mine["score"] - other["score"]) for mine, other in both)
    cells, agrees = [name, kind, f"{error:.5f}"], error <= TOLERANCE
    for key in ("ids", "output"):
        results = [(mine[key], other[key]) for mine, other in both if key in other]
        different = [each for each in results if str(each[0]).split() != str(each[1]).split()]
        cells.append(f"{len(results) - len(different)} of {len(results)}" if results else "")
        for mine, other in different[:1]:
            print(f"{name}, {kind}:\n  ours   {mine!r}\n  theirs {other!r}", file=sys.stderr)
            agrees = False
    print(f"| {' | '.join(cells)} |", flush=True)
    return agrees


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", default="peers", help="the environment with the other tools")
    parser.add_argument("--only", default="", help="check only the models whose names match this")
    parser.add_argument("--published", nargs="*", default=[], help="more models to fine-tune and export")
    parser.add_argument("--keep", help="a new folder in which to leave the models and their exports")
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        arguments.as_peer.write_text(json.dumps(list(run_peers(json.loads(arguments.as_peer.read_bytes())))))
        return 0
    logging.disable(logging.WARNING)
    plain = list(zip(stored("t5")["sources"][:7], stored("t5")["targets"][:7], strict=True))
    with tempfile.TemporaryDirectory() as temporary:
        work, rows, tasks = Path(arguments.keep or temporary).resolve(), [], []
        work.mkdir(exist_ok=True)
        for name, flags, kinds in cases(arguments.published, work):
            if not re.search(arguments.only, name):
                continue
            folder, pairs = work / name.replace("/", "-"), plain + [NEW_CHARACTERS] * ("lora_rank" not in flags)
            pairs += [SENTINELS] * bool(re.search(r"t5\b", name))
            train(flags, pairs, work, folder)
            tasks += [make_task(folder, flags, kind, pairs) for kind in kinds]
            rows += [(name, kind, list(our_results(folder, kind, pairs))) for kind in kinds]
        (work / "tasks.json").write_text(json.dumps(tasks))
        command = [Path(arguments.peers, "bin", "python"), __file__, "--as-peer", work / "tasks.json"]
        subprocess.run(command, check=True, timeout=3600)
        results = json.loads((work / "tasks.json").read_bytes())
    print("| Model | Format | Largest score error | Equal ids | Equal, greedy |\n|---|---|---|---|---|")
    agreeing = [report(*row, theirs) for row, theirs in zip(rows, results, strict=True)]
    return 0 if agreeing and all(agreeing) else 1


if __name__ == "__main__":
    sys.exit(main())
