"""Fine-tuning on 1,000 pairs of Multi30k, English to German, against training on those pairs alone.

    SOCKEYE_LITE_DATA=... python benchmarks/fine_tuning.py

The parent is a small Transformer that saw 10,000 other pairs. Each run keeps its best checkpoint on the validation set.
The exit code is 1 unless the child starts at its parent's perplexity and beats the model that had no parent.
"""

import math
import os
import sys
import tempfile
from pathlib import Path

from sockeye_lite import metrics, train
from sockeye_lite.checkpoints.history import read_metrics
from sockeye_lite.data_io.text import read_lines
from sockeye_lite.inference import Translator

ARCHITECTURE = {
    "subwords": "bpe:2000",
    "num_layers": "2:1",
    "transformer_model_size": 64,
    "transformer_attention_heads": 4,
    "transformer_feed_forward_num_hidden": 128,
    "weight_tying": True,
    "weight_tying_type": "src_trg_softmax",
    "weight_init": "small",
}
RECIPE = {
    "dropout": 0.1,
    "batch_size": 1024,
    "no_bucketing": True,
    "optimizer": "muon",
    "initial_learning_rate": 0.01,
    "learning_rate_scheduler_type": "linear-decay",
    "learning_rate_warmup": 20,
    "decode_and_evaluate": 0,
    "threads": 1,
}


def multi30k(part, language):
    return Path(os.environ["SOCKEYE_LITE_DATA"], "multi30k", f"{part}.tok.{language}.gz")


def run(folder, pairs, **options):
    """Trains on a slice of the training set, and returns the validation perplexity of each checkpoint."""
    files = {}
    for side, language in (("source", "en"), ("target", "de")):
        files[side], files[f"validation_{side}"] = folder.with_suffix(f".{language}"), multi30k("val", language)
        files[side].write_text("\n".join(list(read_lines(multi30k("train", language), None))[pairs]), encoding="utf-8")
    train.run({**RECIPE, **files, "output": folder, **options})
    return [row.values["perplexity-val"] for row in read_metrics(folder / "metrics")]


def measure(folder):
    """Greedy BLEU and perplexity per word on test2016. Unlike perplexity per subword, both compare vocabularies."""
    sources, references = (list(read_lines(multi30k("test2016", language), None)) for language in ("en", "de"))
    translator = Translator.load(folder, threads=1, beam_size=1)
    bleu = metrics.bleu(translator.translate(sources), references, tokenize="none")
    words = sum(len(line.split()) + 1 for line in references)
    perplexity = math.exp(sum(translator.score(sources, references)) / words)
    print(f"{folder.name}: BLEU {bleu:.1f}, perplexity per word {perplexity:.1f}", flush=True)
    return bleu


def main():
    if "SOCKEYE_LITE_DATA" not in os.environ:
        sys.exit("SOCKEYE_LITE_DATA must name the folder that holds multi30k/")
    with tempfile.TemporaryDirectory() as temporary:
        parent, child, alone = (Path(temporary, name) for name in ("parent", "fine-tuned", "alone"))
        new = slice(10_000, 11_000)
        best = min(run(parent, slice(10_000), **ARCHITECTURE, max_updates=500, checkpoint_interval=250))
        tuning = {"initial_learning_rate": 0.001, "max_updates": 40, "checkpoint_interval": 20}
        tuned = run(child, new, params=parent, validate_first=True, **tuning)
        print(f"Validation perplexity: parent {best:.4f}; child {tuned[0]:.4f} at first, {min(tuned):.4f} at best")
        run(alone, new, **ARCHITECTURE, max_updates=240, checkpoint_interval=40)
        _, with_parent, without = map(measure, (parent, child, alone))
    return int(not math.isclose(best, tuned[0], rel_tol=1e-5) or with_parent <= without)


if __name__ == "__main__":
    sys.exit(main())
