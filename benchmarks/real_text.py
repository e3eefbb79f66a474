"""Measures text handling on Multi30k, English to German, and on the system's own message catalogues.

    SOCKEYE_LITE_DATA=... python benchmarks/real_text.py MODEL
    SOCKEYE_LITE_DATA=... python benchmarks/real_text.py hf:google-t5/t5-small --only catalogues \\
        --source-prefix "translate English to German:"

MODEL is the preset `quick`, trained on the raw text. The catalogues need msgfmt.
The exit code is 1 if a target is missed.
"""

import argparse
import contextlib
import gettext
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import sacrebleu
from harness import lines_of, write_lines

from sockeye_lite.inference import Translator

CATALOGUES = Path("/usr/share/locale/de/LC_MESSAGES")
# Written apart from the product's own patterns, so that it checks them.
PLACEHOLDER = re.compile(r"%(?:\d+\$)?[-+#0]*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[zjt])?[diouxXfgcspm%]")


def bleu(outputs, references, lowercase=False):
    return sacrebleu.corpus_bleu(outputs, [references], lowercase=lowercase).score


def in_fours(lines):
    return [" ".join(lines[start : start + 4]) for start in range(0, len(lines), 4)]


def plain(translator, sources, references):
    seconds, outputs = {False: [], True: []}, {}
    for handling in (False, True) * 4:
        started = time.process_time()
        outputs[handling] = translator.translate(sources, text_handling=handling)
        seconds[handling].append(time.process_time() - started)
    off, on = (bleu(outputs[handling], references) for handling in (False, True))
    yield f"BLEU {off:.2f} without handling, {on:.2f} with it", on >= off - 0.2
    off, on = (len(sources) / min(seconds[handling]) for handling in (False, True))
    yield f"{off:.0f} lines per CPU second without handling, {on:.0f} with it", on >= 0.9 * off


def paragraphs(translator, sources, references):
    """Both outputs are scored in fours, since the n-grams across two sentences raise BLEU."""
    apart = bleu(in_fours(translator.translate(sources)), in_fours(references))
    off, on = (
        bleu(translator.translate(in_fours(sources), text_handling=handling), in_fours(references))
        for handling in (False, True)
    )
    yield f"BLEU {apart:.2f} one by one; in fours {off:.2f} without handling, {on:.2f} with it", on >= apart - 1


def capitals(translator, sources, references):
    written = bleu(translator.translate(sources), references, lowercase=True)
    upper = bleu(translator.translate([line.upper() for line in sources]), references, lowercase=True)
    yield f"BLEU without case {written:.2f} as written, {upper:.2f} in capitals", upper >= written - 1


def words_of(line):
    return set(re.findall(r"\w+(?:[-']\w+)*", line))


def draw_terms(sources, references, count):
    """Returns random pairs of words that the references use for each other at least twice, and nearly always."""
    sides = [[{word for word in words_of(line) if len(word) > 3} for line in side] for side in (sources, references)]
    source_counts, target_counts = (Counter(word for line in side for word in line) for side in sides)
    together = Counter(
        (source, target) for one, other in zip(*sides, strict=True) for source in one for target in other
    )
    dice = {pair: 2 * both / (source_counts[pair[0]] + target_counts[pair[1]]) for pair, both in together.items()}
    terms = {
        source: target
        for source, target in sorted(dice, key=lambda pair: (dice[pair], pair))
        if source.islower() and dice[source, target] >= 0.7
        if together[source, target] >= max(2, 0.75 * source_counts[source])
    }
    return dict(random.Random(1).sample(sorted(terms.items()), count))


def glossary(translator, sources, references):
    terms = draw_terms(sources, references, 50)
    with tempfile.TemporaryDirectory() as folder:
        path = write_lines(Path(folder, "terms.tsv"), map("\t".join, terms.items()))
        outputs = translator.translate(sources), translator.translate(sources, glossary=path)
    due = [(number, terms[word]) for number, line in enumerate(sources) for word in words_of(line.lower()) & set(terms)]
    off, on = (
        sum(bool(re.search(rf"\b(?:{term}|{term.capitalize()})\b", lines[number])) for number, term in due)
        for lines in outputs
    )
    yield f"of {len(due)} terms, {off} appear without the glossary, {on} with it", on == len(due)
    off, on = (bleu(lines, references) for lines in outputs)
    yield f"BLEU {off:.2f} without the glossary, {on:.2f} with it", on >= off


def draw_messages(count):
    """Returns random C format strings with their German translations."""
    messages = {}
    for path in sorted(CATALOGUES.glob("*.mo")):
        catalogue = {}
        with path.open("rb") as file, contextlib.suppress(UnicodeDecodeError):  # Python reads no header in Latin-1
            catalogue = gettext.GNUTranslations(file)._catalog
        for source, target in catalogue.items():
            is_format = (
                isinstance(source, str) and PLACEHOLDER.search(source) and "%" not in PLACEHOLDER.sub("", source)
            )
            if is_format and source.replace("\n", "").replace("\t", "").isprintable():
                messages[source] = target
    return dict(random.Random(1).sample(sorted(messages.items()), count))


def passes_msgfmt(sources, outputs):
    quoted = [[json.dumps(line, ensure_ascii=False) for line in side] for side in (sources, outputs)]
    entries = [f"#, c-format\nmsgid {source}\nmsgstr {output}\n" for source, output in zip(*quoted, strict=True)]
    header = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n'
    command = ["msgfmt", "--check-format", "-o", "-", "-"]
    checked = subprocess.run(command, input="\n".join([header, *entries]).encode(), capture_output=True, timeout=60)
    return checked.returncode == 0


def catalogues(translator, _sources, _references):
    messages = draw_messages(200)
    for handling in (False, True):
        outputs = translator.translate(messages, text_handling=handling)
        intact = sum(
            sorted(PLACEHOLDER.findall(source)) == sorted(PLACEHOLDER.findall(output))
            for source, output in zip(messages, outputs, strict=True)
        )
        passes = passes_msgfmt(messages, outputs)
        chrf = sacrebleu.corpus_chrf(outputs, [list(messages.values())]).score
        yield (
            f"{'with' if handling else 'without'} handling, {intact} of {len(messages)} strings keep their "
            f"placeholders, msgfmt {'passes' if passes else 'fails'}, chrF {chrf:.1f}",
            not handling or (intact == len(messages) and passes),
        )


def main():
    checks = {check.__name__: check for check in (plain, paragraphs, capitals, glossary, catalogues)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--split", default="test2016", choices=("val", "test2016"))
    parser.add_argument("--only", nargs="+", default=checks, choices=checks)
    parser.add_argument("--source-prefix")
    arguments = parser.parse_args()
    translator = Translator.load(arguments.model, source_prefix=arguments.source_prefix, text_handling=True, threads=1)
    sides = [lines_of(arguments.split, "raw", language) for language in ("en", "de")]
    missed = False
    for name in arguments.only:
        for result, is_met in checks[name](translator, *sides):
            print(f"{name}: {result}{'' if is_met else '  MISSED'}", flush=True)
            missed |= not is_met
    return missed


if __name__ == "__main__":
    sys.exit(main())
