"""Loads a model in sockeye-lite or in CTranslate2, and times the requests that it reads. Both work on plain text."""

import json
import sys
import time
from pathlib import Path


def load_ours(folder, dtype, prefix, threads):
    import sockeye_lite

    prompt = {"source_prefix": prefix} if prefix else {}
    translator = sockeye_lite.load(folder, dtype=dtype, threads=threads, text_handling=False, **prompt).translator
    return lambda lines, beam, alpha: translator.translate(lines, beam_size=beam, length_penalty_alpha=alpha)


def load_ctranslate2(folder, dtype, prefix, **threads):
    import ctranslate2
    import sentencepiece

    model = next(path for name in ("subwords.src.model", "spiece.model") if (path := Path(folder, name)).exists())
    pieces, end = sentencepiece.SentencePieceProcessor(str(model)), ["</s>"] if prefix else []  # T5's tokenizer adds it
    translator = ctranslate2.Translator(folder, compute_type=dtype, **threads)

    def translate(lines, beam, alpha):
        sources = [pieces.encode(prefix + line, out_type=str) + end for line in lines]
        results = translator.translate_batch(sources, max_batch_size=32, beam_size=beam, length_penalty=alpha)
        return [pieces.decode(each.hypotheses[0]) for each in results]

    return translate


def main(program, settings):
    translate = {"ours": load_ours, "ctranslate2": load_ctranslate2}[program](**json.loads(settings))
    for calls, beam, alpha in map(json.loads, sys.stdin):
        started = time.perf_counter()
        outputs = [line for lines in calls for line in translate(lines, beam, alpha)]
        print("answer", json.dumps([time.perf_counter() - started, outputs]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
