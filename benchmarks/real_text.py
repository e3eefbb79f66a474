"""What text handling gains and costs, on Multi30k and on the system's message catalogues.

plain           one sentence on a line
paragraphs      four sentences on a line
capitals        sentences in capitals
glossary        50 terms that the references use
catalogues      200 C format strings, which must keep their placeholders. It needs msgfmt
t5-catalogues   the same with t5-small
"""

import json
import os
import random
import re
import time
from collections import Counter
from functools import partial

import sacrebleu

from benchmarks.harness.bench import T5_PREFIX
from benchmarks.harness.data import bleu, read_catalogue
from benchmarks.harness.processes import Failure, Process

HANDLING = {"no": False, "yes": True}
# Written apart from the product's own patterns, so that it checks them.
PLACEHOLDER = re.compile(r"%(?:\d+\$)?[-+#0]*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[zjt])?[diouxXfgcspm%]")


def set_up(bench):
    """Returns the model's function that translates, the sources and the references."""
    translator = bench.load(bench.model, text_handling=True, threads=1).translator
    return translator.translate, *bench.data.sides(bench.options.split, "raw")


def plain(bench):
    translate, sources, references = set_up(bench)
    seconds, outputs = {name: [] for name in HANDLING}, {}
    for name in [*HANDLING] * 4:
        started = time.process_time()
        outputs[name] = translate(sources, text_handling=HANDLING[name])
        seconds[name].append(time.process_time() - started)
    for name in HANDLING:
        speed = len(sources) / min(seconds[name])
        yield {"handling": name, "BLEU": bleu(outputs[name], references), "lines/CPU second": speed}


def in_fours(lines):
    return [" ".join(lines[start : start + 4]) for start in range(0, len(lines), 4)]


def paragraphs(bench):
    """All outputs are scored in fours, since the n-grams across two sentences raise BLEU."""
    translate, sources, references = set_up(bench)
    outputs = {name: translate(in_fours(sources), text_handling=handling) for name, handling in HANDLING.items()}
    outputs["joined after translating"] = in_fours(translate(sources))
    for name, lines in outputs.items():
        yield {"handling": name, "BLEU": bleu(lines, in_fours(references))}


def capitals(bench):
    translate, sources, references = set_up(bench)
    for name, lines in {"as written": sources, "in capitals": [line.upper() for line in sources]}.items():
        yield {"input": name, "BLEU without case": bleu(translate(lines), references, lowercase=True)}


def words_of(line):
    return set(re.findall(r"\w+(?:[-']\w+)*", line))


def draw(mapping, count):
    return dict(random.Random(1).sample(sorted(mapping.items()), min(count, len(mapping))))


def find_terms(sources, references):
    """Returns the words that the references translate in one way at least twice, and nearly always."""
    sides = [[{word for word in words_of(line) if len(word) > 3} for line in side] for side in (sources, references)]
    source_counts, target_counts = (Counter(word for line in side for word in line) for side in sides)
    both = Counter((source, target) for one, other in zip(*sides, strict=True) for source in one for target in other)
    dice = {pair: 2 * count / (source_counts[pair[0]] + target_counts[pair[1]]) for pair, count in both.items()}
    return {
        source: target
        for source, target in sorted(dice, key=lambda pair: (dice[pair], pair))
        if source.islower() and dice[source, target] >= 0.7
        if both[source, target] >= max(2, 0.75 * source_counts[source])
    }


def glossary(bench):
    translate, sources, references = set_up(bench)
    terms = draw(find_terms(sources, references), 50)
    due = [(number, terms[word]) for number, line in enumerate(sources) for word in words_of(line.lower()) & set(terms)]
    for name, flags in {"no": {}, "yes": {"glossary": bench.write("terms", map("\t".join, terms.items()))}}.items():
        outputs = translate(sources, **flags)
        found = sum(bool(re.search(rf"\b(?:{term}|{term.capitalize()})\b", outputs[number])) for number, term in due)
        yield {"glossary": name, "terms due": len(due), "terms found": found, "BLEU": bleu(outputs, references)}


def format_strings(bench):
    """Returns the C format strings of the catalogues, with their translations."""
    return {
        source: target
        for path in bench.options.catalogues or sorted(bench.data.catalogues.glob("*.mo"))
        for source, target in read_catalogue(path).items()
        if PLACEHOLDER.search(source) and "%" not in PLACEHOLDER.sub("", source)
        if source.replace("\n", "").replace("\t", "").isprintable()
    }


def passes_msgfmt(bench, translations):
    quoted, header = partial(json.dumps, ensure_ascii=False), "Content-Type: text/plain; charset=UTF-8\n"
    entries = [f"#, c-format\nmsgid {quoted(source)}\nmsgstr {quoted(output)}\n" for source, output in translations]
    path = bench.write("messages", [f'msgid ""\nmsgstr {quoted(header)}\n', *entries])
    with Process(["msgfmt", "--check-format", "-o", os.devnull, path], timeout=60) as msgfmt:
        return msgfmt.wait() == 0


def catalogues(bench, model=None, **flags):
    if not (messages := draw(format_strings(bench), bench.scaled(200))):
        raise Failure("No format strings were found. Name German catalogues with --catalogues.")
    translator = bench.load(model or bench.model, text_handling=True, **flags).translator
    for name, handling in HANDLING.items():
        outputs = translator.translate(messages, text_handling=handling)
        pairs = list(zip(messages, outputs, strict=True))
        intact = sum(sorted(PLACEHOLDER.findall(one)) == sorted(PLACEHOLDER.findall(other)) for one, other in pairs)
        yield {
            **{"handling": name, "strings": len(messages), "with their placeholders": intact},
            "msgfmt": "passes" if passes_msgfmt(bench, pairs) else "fails",
            "chrF": sacrebleu.corpus_chrf(outputs, [list(messages.values())]).score,
        }


def t5_catalogues(bench):
    return catalogues(bench, bench.t5, source_prefix=T5_PREFIX)


PARTS = {
    part.__name__.replace("_", "-"): part for part in (plain, paragraphs, capitals, glossary, catalogues, t5_catalogues)
}
OPTIONS = {"only": list(PARTS), "model": None, "catalogues": None, "split": "test"}
SMOKE = {}
