"""Translates with a Marian model of pre-norm layers. Its arguments are the model's folder, the input and the output.

Marian 1.12.42 normalizes such a decoder's keys and values in training but not in decoding, and so writes nonsense.
CTranslate2 computes what was trained.
"""

import sys
from pathlib import Path

import ctranslate2
import numpy as np
import sentencepiece

SEARCH = {"beam_size": 5, "length_penalty": 1.0}  # on Kyoto's dev, a repetition penalty only harms it


def convert(folder, subwords):
    weights = dict(np.load(folder / "model.npz"))
    weights["special:model.yml"] = np.append(np.trim_zeros(weights["special:model.yml"]), 0).astype(np.int8)  # one NUL
    half = weights["Wemb"].shape[1] // 2
    angles = np.arange(2048)[:, None] / 1e4 ** (np.arange(half) / (half - 1))  # the converter's own differ
    np.savez(folder / "positions.npz", **weights, Wpos=np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32))
    vocab = folder / "ids.yml"  # numbers stand for the pieces, which would need YAML's escapes
    names = ["</s>", "<unk>", *range(2, len(subwords))]
    vocab.write_text("".join(f"{name}: {number}\n" for number, name in enumerate(names)))
    converter = ctranslate2.converters.MarianConverter(folder / "positions.npz", [vocab, vocab])
    return converter.convert(str(folder / "ctranslate2"), force=True), names


def main(folder, source, output):
    subwords = sentencepiece.SentencePieceProcessor(str(folder / "vocab.spm"))
    model, names = convert(folder, subwords)
    lines = [[str(names[each]) for each in ids] for ids in subwords.encode(source.read_text("utf-8").splitlines())]
    results = ctranslate2.Translator(model).translate_batch(lines, max_batch_size=32, disable_unk=True, **SEARCH)
    texts = (subwords.decode(list(map(int, each.hypotheses[0]))) for each in results)
    output.write_text("".join(f"{text}\n" for text in texts), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
