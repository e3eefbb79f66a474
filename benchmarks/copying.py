"""Trains with and without --copy on tasks that are made from Multi30k's text. Further flags go to the trainer."""

import argparse
import random
import re
import resource
import tempfile
from pathlib import Path

import sacrebleu
from harness import lines_of, measure, ours, write_lines

CONFUSED = {"a": "the", "the": "a", "in": "on", "on": "at", "at": "in", "is": "are", "are": "is", "of": "for"}
UMLAUTS = {"a": "ä", "o": "ö", "u": "ü"}


def with_errors(line, generator):
    """Confuses or drops some function words, and drops some endings."""
    words = []
    for word in line.split():
        draw = generator.random()
        if word in CONFUSED and draw < 0.15:
            words += [CONFUSED[word]] * (draw < 0.1)
        else:
            words.append(re.sub("(?<=...)(ing|s)$", "", word) if draw < 0.15 else word)
    return " ".join(words)


def correction(split):
    generator = random.Random(0)
    return [(with_errors(line, generator), line) for line in lines_of(split, "tok", "en")]


def inflected(lemma, tag):
    """An invented morphology: suffixes with vowel harmony, a circumfix, and an umlaut in the stem."""
    vowel = "a" if re.search("[aou][^aeiou]*$", lemma) else "e"
    return {
        "P": f"{lemma}l{vowel}r",
        "D": f"{lemma}{'t' if lemma[-1] in 'ptksh' else 'd'}{vowel}",
        "T": f"ge{lemma.rstrip('e')}t",
        "C": re.sub("[aou](?=[^aeiou]*$)", lambda found: UMLAUTS[found[0]], lemma) + "er",
    }[tag]


def inflection(split):
    """The validation lemmas are none of those for training."""
    generator = random.Random(0)
    lemmas = sorted({word for line in lines_of("train", "tok", "en") for word in line.split() if word.isalpha()})
    generator.shuffle(lemmas)
    tagged = [(lemma, generator.choice("PDTC")) for lemma in (lemmas[500:] if split == "train" else lemmas[:500])]
    return [(tag + lemma, inflected(lemma, tag)) for lemma, tag in tagged]


def translation(split):
    return list(zip(lines_of(split, "tok", "en"), lines_of(split, "tok", "de"), strict=True))


TASKS = {"correction": correction, "inflection": inflection, "translation": translation}


def run(folder, train, test, flags):
    """Returns the outputs for `test`, and the processor time of training."""
    model, before = folder / "model", resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    files = ["--parallel", write_lines(folder / "train.tsv", map("\t".join, train)), "--validation-split", 10]
    last_only = ["--checkpoint-interval", 10**6, "--overwrite-output"]
    measure(ours("train", "--config", "quick", *files, *last_only, "-o", model, "--threads", 1, *flags))
    seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
    sources = write_lines(folder / "test", [source for source, _ in test])
    measure(ours("translate", "-m", model, "-i", sources, "-o", folder / "output", "--threads", 1))
    return (folder / "output").read_text(encoding="utf-8").splitlines(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--pairs", type=int, default=3000)
    args, flags = parser.parse_known_args()
    train, test = TASKS[args.task]("train")[: args.pairs], TASKS[args.task]("val")[:500]
    references = [target for _, target in test]
    with tempfile.TemporaryDirectory() as folder:
        for copy in ([], ["--copy"]):
            outputs, seconds = run(Path(folder), train, test, [*flags, *copy])
            right = sum(map(str.__eq__, outputs, references)) / len(test)
            bleu = sacrebleu.corpus_bleu(outputs, [references], tokenize="none", force=True).score
            print(f"{'--copy' if copy else 'plain'}: {right:.1%} right, {bleu:.1f} BLEU, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
