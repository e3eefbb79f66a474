"""Decoding speed beside Sockeye 3 and CTranslate2, all on the same weights.

Speed is the lines of test2016, given several times over, by the time of that run less that of a one-line run.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import CORES, SOCKEYE_ENVIRONMENT, lines_of, measure, ours, tokenized, write_lines

from sockeye_lite.formats.loading import load_model

SEARCH = ["--beam-size", 5, "--batch-size", 32, "--length-penalty-alpha", 1]
SOCKEYE_NAMES = {
    "embedding.target.": "embedding_target.embedding.",
    "output.": "output_layer.",
    "final_norm.": "final_process.layer_norm.",
    "self_attention.pre_norm.": "pre_self_attention.layer_norm.",
    "cross_attention.pre_norm.": "pre_enc_attention.layer_norm.",
    "ffn.pre_norm.": "pre_ff.layer_norm.",
    "cross_attention.": "enc_attention.",
    "qkv.": "ff_in.",
    "query.": "ff_q.",
    "key_value.": "ff_kv.",
    ".out.": ".ff_out.",
    "ffn.up.": "ff.ff1.",
    "ffn.down.": "ff.ff2.",
    "gamma": "weight",
    "beta": "bias",
}
PUT_WEIGHTS = """
import numpy, sys, torch
ours, theirs = numpy.load(sys.argv[1]), torch.load(sys.argv[2])
for name in ours:
    theirs[name].copy_(torch.from_numpy(ours[name]))
torch.save(theirs, sys.argv[2])
"""
CTRANSLATE2 = """
import ctranslate2, sys
translator = ctranslate2.Translator(sys.argv[1], inter_threads=int(sys.argv[4]), intra_threads=1)
translator.translate_file(sys.argv[2], sys.argv[3], max_batch_size=32, read_batch_size=2000, beam_size=5)
"""


def as_sockeye_3(model, model_folder, folder, python):
    """Lets Sockeye 3 make a model of this shape, then puts our weights into it. For tied, pre-norm Transformers."""
    options, tokenizer = model.config.encoder_options, model.tokenizers.source
    if options.transformer_positional_embedding_type != "fixed":
        sys.exit("Sockeye 3 has no rotary positions. Train with --transformer-positional-embedding-type fixed.")
    # Real text, because Sockeye limits its output by the length ratio that it saw in training.
    source, target = (
        write_lines(folder / language, tokenized(tokenizer, lines_of("val", "tok", language)))
        for language in ("en", "de")
    )
    width, heads = options.transformer_model_size[0], options.transformer_attention_heads[0]
    shape = f"""--num-layers {":".join(map(str, model.config.options.num_layers))} --transformer-model-size {width}
        --transformer-attention-heads {heads}
        --transformer-feed-forward-num-hidden {options.transformer_feed_forward_num_hidden[0]}
        --shared-vocab --pad-vocab-to-multiple-of 1 --max-updates 1
        --batch-size 200 --decode-and-evaluate 0 --use-cpu"""
    vocab = model_folder / "vocab.src.0.json"
    files = ["-s", source, "-t", target, "-vs", source, "-vt", target, "--source-vocab", vocab, "--target-vocab", vocab]
    measure([python, "-m", "sockeye.train", *shape.split(), *files, "-o", folder / "sockeye"])
    weights = {}
    for name, array in model.weights.items():
        if "qkv" in name or "key_value" in name:  # it keeps keys and values head by head
            keys_values = array[-2 * width :].reshape(2, heads, -1, width).swapaxes(0, 1).reshape(-1, width)
            array = np.concatenate([array[: -2 * width], keys_values])
        for old, new in SOCKEYE_NAMES.items():
            name = name.replace(old, new)
        weights[name.replace("self_attention", "autoregr_layer") if name.startswith("decoder") else name] = array
    np.savez(folder / "weights.npz", **weights)
    measure([python, "-c", PUT_WEIGHTS, folder / "weights.npz", folder / "sockeye/params.best"])
    return folder / "sockeye"


def compare(model_folder, folder, python, repeats, rounds):
    model, lines = load_model(model_folder), lines_of("test2016", "tok", "en") * repeats
    pieces = tokenized(model.tokenizers.source, lines)
    sockeye, source, output = as_sockeye_3(model, model_folder, folder, python), folder / "input", folder / "output"
    measure(ours("export", "-m", model_folder, "--format", "ctranslate2", "-o", folder / "exported"))
    files = ["-i", source, "-o", output]
    programs = {
        "ours": (lines, ours("translate", "-m", model_folder, *SEARCH, *files)),
        "Sockeye 3": (pieces, [python, "-m", "sockeye.translate", "-m", sockeye, "--use-cpu", *SEARCH, *files]),
        "CTranslate2": (pieces, [python, "-c", CTRANSLATE2, folder / "exported", source, output, CORES]),
    }
    speeds, outputs = defaultdict(list), {}
    for name, (text, command) in [*programs.items()] * rounds:
        seconds = []
        for count in (1, None):
            write_lines(source, text[:count])
            seconds.append(measure(command, **SOCKEYE_ENVIRONMENT).seconds)
        speeds[name].append(round(len(lines) / (seconds[1] - seconds[0])))
        written = output.read_text(encoding="utf-8").splitlines()
        outputs[name] = (
            [model.tokenizers.target.detokenize(line.split()) for line in written] if text is pieces else written
        )
    for name, each in speeds.items():
        same = np.mean(np.array(outputs[name]) == np.array(outputs["ours"]))
        print(f"{name:12} {np.median(each):5.0f} sentences/s, the median of {each}; {same:.1%} of lines as ours")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model of the preset quick, with fixed positions")
    parser.add_argument("--peers", type=Path, required=True, help="the environment with Sockeye 3 and CTranslate2")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        compare(args.model, Path(name), args.peers / "bin/python", args.repeats, args.rounds)


if __name__ == "__main__":
    main()
