"""One side of decoding.py: loads a model in sockeye-lite or in CTranslate2, and times the requests that it reads.

Both sides take and give plain text. A request and its answer are each a line of JSON.
"""

import json
import sys
import time
from pathlib import Path


def sockeye_lite(folder, dtype, threads, prefix):
    from sockeye_lite.inference import Translator

    prompt = {"source_prefix": prefix} if prefix else {}
    translator = Translator.load(folder, dtype=dtype, threads=threads, text_handling=False, **prompt)
    return lambda lines, beam, alpha: translator.translate(lines, beam_size=beam, length_penalty_alpha=alpha)


def ctranslate2(folder, dtype, threads, prefix, threads_each=1):
    import ctranslate2
    import sentencepiece

    model = next(path for name in ("subwords.src.model", "spiece.model") if (path := Path(folder, name)).exists())
    pieces, end = sentencepiece.SentencePieceProcessor(str(model)), ["</s>"] if prefix else []  # T5's tokenizer adds it
    layout = {"inter_threads": threads // threads_each, "intra_threads": threads_each}
    translator = ctranslate2.Translator(folder, compute_type=dtype, **layout)

    def translate(lines, beam, alpha):
        sources = [pieces.encode(prefix + line, out_type=str) + end for line in lines]
        results = translator.translate_batch(sources, max_batch_size=32, beam_size=beam, length_penalty=alpha)
        return [pieces.decode(each.hypotheses[0]) for each in results]

    return translate


def main():
    translate = {"sockeye-lite": sockeye_lite, "CTranslate2": ctranslate2}[sys.argv[1]](**json.loads(sys.argv[2]))
    for request in map(json.loads, sys.stdin):
        clock = time.process_time if request["cpu_time"] else time.perf_counter
        started = clock()
        outputs = [line for lines in request["calls"] for line in translate(lines, request["beam"], request["alpha"])]
        print(json.dumps({"seconds": clock() - started, "outputs": outputs}), flush=True)


if __name__ == "__main__":
    main()
