"""Compares token ids, scores and translations of Hugging Face models with those of transformers itself.

    python benchmarks/against_transformers.py --peers peers [MODEL ...]

`peers` is an environment with torch and transformers. A model is hf:ORG/NAME or a folder. BART summarises ten passages
of the licences in /usr/share/common-licenses, and the others translate Multi30k's test2016 from $SOCKEYE_LITE_DATA.
It fails if ids differ, if a score is off by more than 0.1%, or if more than 2% of the outputs differ.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

PUBLISHED = ("hf:google-t5/t5-small", "hf:google/flan-t5-small", "hf:facebook/bart-large-cnn")
T5_PREFIX = "translate English to German: "
BEAMS = (1, 4)
PASSAGES, PASSAGE_WORDS = 10, 300
# Only their ids are compared. They hold what a reader might be tempted to tidy.
ROUGH_LINES = [
    "  two  spaces\tand a tab ",
    "cafe\u0301 na\u00efve\u00a0\u2026 \ufb01n",
    "猫 čł {x} 🙂",
    "A\u200bB\u00adC",
]


def make_task(model, folder, lines):
    """Returns the texts for a model, and the limit that both searches get."""
    from harness import lines_of

    sources, targets = (lines_of("test2016", "raw", side) for side in ("en", "de"))
    task = {"folder": str(folder), "prefix": "", "longest": 100, "tokenized": sources + targets + ROUGH_LINES}
    kind = json.loads(model.originals["config.json"])["model_type"]
    if kind == "bart" and model.config.data.max_seq_len[0] > 2 * PASSAGE_WORDS:
        licences = sorted({path.resolve() for path in Path("/usr/share/common-licenses").iterdir()})
        words = [each for each in (path.read_text().split() for path in licences) if len(each) > 2 * PASSAGE_WORDS]
        sources = [" ".join(each[PASSAGE_WORDS : 2 * PASSAGE_WORDS]) for each in words[:PASSAGES]]
        return task | {
            "sources": sources,
            "targets": [" ".join(each.split()[:40]) for each in sources],
            "longest": None,
        }
    return task | {"sources": sources[:lines], "targets": targets[:lines], "prefix": T5_PREFIX * kind.endswith("t5")}


def run_transformers(task):
    """Returns transformers' ids, scores and outputs. It runs in the peers' environment."""
    import torch
    import transformers

    torch.set_num_threads(task["threads"])
    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task["folder"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(task["folder"], dtype=torch.float32)
    pairs = zip(task["sources"], task["targets"], strict=True)
    batches = [tokenizer(task["prefix"] + source, text_target=target, return_tensors="pt") for source, target in pairs]
    results = {"ids": tokenizer(task["tokenized"], add_special_tokens=False).input_ids, "scores": []}
    for batch in batches:
        logits = model(**batch).logits[0]
        logits = logits[:, :-1] if task["lacks_last_row"] else logits
        results["scores"].append(torch.nn.functional.cross_entropy(logits, batch["labels"][0], reduction="sum").item())
    forces_eos = model.generation_config.forced_eos_token_id is not None
    limit = {"max_new_tokens": task["longest"] + forces_eos} if task["longest"] else {}
    sources = [task["prefix"] + source for source in task["sources"]]
    padded = [tokenizer(sources[n : n + 25], padding=True, return_tensors="pt") for n in range(0, len(sources), 25)]
    for beams in BEAMS:
        outputs = [each for batch in padded for each in model.generate(**batch, num_beams=beams, **limit)]
        results[str(beams)] = [tokenizer.decode(each, skip_special_tokens=True) for each in outputs]
    return results


def compare(name, arguments):
    """Prints one row of the table, and says whether the model agrees."""
    from sockeye_lite.formats import load_model
    from sockeye_lite.formats.huggingface.hub import download
    from sockeye_lite.inference import Translator

    folder = download(name) if name.startswith("hf:") else Path(name)
    model = load_model(folder)
    task = make_task(model, folder, arguments.lines)
    task |= {"threads": arguments.threads, "lacks_last_row": model.config.options.zero_start_id is not None}
    command = [Path(arguments.peers, "bin", "python"), __file__, "--as-peer"]
    theirs = json.loads(
        subprocess.run(
            command, input=json.dumps(task), stdout=subprocess.PIPE, text=True, check=True, timeout=7200
        ).stdout
    )

    encoded = model.tokenizers.source.encode(task["tokenized"])
    equal_ids = sum(encoded.words(number) == ids for number, ids in enumerate(theirs["ids"]))
    translator = Translator([model], source_prefix=task["prefix"], text_handling=False, threads=arguments.threads)
    scores = zip(translator.score(task["sources"], task["targets"]), theirs["scores"], strict=True)
    deviation = max(abs(ours - wanted) / wanted for ours, wanted in scores)
    limit, equal, count = {"max_output_length": task["longest"]} if task["longest"] else {}, [], len(task["sources"])
    for beams in BEAMS:
        outputs = zip(translator.translate(task["sources"], beam_size=beams, **limit), theirs[str(beams)], strict=True)
        different = [(ours, wanted) for ours, wanted in outputs if ours != " ".join(wanted.split("\n"))]
        for ours, wanted in different[:3]:
            print(f"{name}, beam {beams}:\n  ours   {ours!r}\n  theirs {wanted!r}", file=sys.stderr)
        equal.append(count - len(different))
    cells = [name, f"{equal_ids} of {len(encoded)}", f"{deviation:.5%}", *(f"{each} of {count}" for each in equal)]
    print(f"| {' | '.join(cells)} |", flush=True)
    return equal_ids == len(encoded) and deviation <= 0.001 and min(equal) >= 0.98 * count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=PUBLISHED)
    parser.add_argument("--peers", default="peers", help="the environment with torch and transformers")
    parser.add_argument("--lines", type=int, default=100)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        return print(json.dumps(run_transformers(json.load(sys.stdin))))
    print("| Model | Equal ids | Largest score error | Equal, greedy | Equal, beam 4 |\n|---|---|---|---|---|")
    agreeing = [compare(name, arguments) for name in arguments.models]
    return 0 if all(agreeing) else 1


if __name__ == "__main__":
    sys.exit(main())
