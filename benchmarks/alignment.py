"""Trains on Multi30k `tok` without and with --guided-alignment. Further flags go to the trainer.

It prints BLEU on `val`, and the alignment error rate (AER) there against eflomal. The alignments that guide training
come from a run of eflomal that has seen only the training pairs.
"""

import argparse
import tempfile
from pathlib import Path

from harness import bleu, lines_of, measure, ours, write_lines


def eflomal(program, folder, sources, targets):
    """Returns the alignment of each pair, with at most one source word for each target word."""
    files = ["-s", write_lines(folder / "sources", sources), "-t", write_lines(folder / "targets", targets)]
    measure([program, *files, "-f", folder / "links", "--overwrite", "--n-samplers", 1], OMP_NUM_THREADS="1")
    return (folder / "links").read_text(encoding="utf-8").splitlines()


def error_rate(found, wanted):
    """Returns the AER, with every wanted link as a sure one."""
    ours, theirs = (
        {(row, link) for row, line in enumerate(lines) for link in line.split()} for lines in (found, wanted)
    )
    return 1 - 2 * len(ours & theirs) / (len(ours) + len(theirs))


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("eflomal", help="the path of eflomal-align, from `pip install eflomal`")
    parser.add_argument("--pairs", type=int, default=29000)
    parser.add_argument("--weights", type=float, nargs="+", default=[0, 0.1], help="0 is no guidance")
    args, flags = parser.parse_known_args()
    train = [lines_of("train", "tok", language)[: args.pairs] for language in ("en", "de")]
    test = [lines_of("val", "tok", language) for language in ("en", "de")]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wanted = eflomal(args.eflomal, folder, test[0] + train[0], test[1] + train[1])[: len(test[0])]
        eflomal(args.eflomal, folder, *train)
        data = ["-s", folder / "sources", "-t", folder / "targets", "--guided-alignment", folder / "links"]
        source, target = write_lines(folder / "val.en", test[0]), write_lines(folder / "val.de", test[1])
        for weight in args.weights:
            model, output = folder / str(weight), folder / "output"
            measure(ours("train", "--config", "quick", *data, "--guided-alignment-weight", weight, "-o", model, *flags))
            using = ["-m", model, "-o", output, "--threads", 1]
            measure(ours("translate", *using, "-i", source))
            score = bleu(output.read_text(encoding="utf-8").splitlines(), "val").score
            measure(ours("score", *using, "-s", source, "-t", target, "--output-type", "score_with_word_alignments"))
            found = [line.split("\t")[1] for line in output.read_text(encoding="utf-8").splitlines()]
            print(f"weight {weight}: {score:.1f} BLEU, {error_rate(found, wanted):.1%} AER", flush=True)


if __name__ == "__main__":
    main()
