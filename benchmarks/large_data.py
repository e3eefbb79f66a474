"""Time and memory on large inputs, which repeat Multi30k.

corpus        prepares line-aligned text, makes 12 updates of tiny on it, and resumes that run
tmx           prepares translation memories
harmful-xml   how soon an entity bomb and deep nesting are refused
"""

import itertools
import re
from xml.sax.saxutils import escape

from benchmarks.harness.processes import measure, ours

START, END = '<tmx version="1.4"><header srclang="en"/><body>', "</body></tmx>"
UNIT = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'


def repeated(lines, count):
    return itertools.islice(itertools.cycle(lines), count)


def corpus(bench):
    sides = bench.data.sides("train", "bpe")
    for size in bench.sizes(29_000, 1_160_000, 11_600_000):
        text, data = bench.write_sides(*(repeated(side, size) for side in sides)), bench.new_path("prepared")
        prepared = measure(ours("prepare-data", *text, "--shared-vocab", "-o", data))
        flags = ["--config", "tiny", "-d", data, *bench.data.validation("bpe"), "--decode-and-evaluate", 0]
        run = bench.train("model", *flags, "--max-updates", 12)
        yield {
            **{"pairs": size, "preparing, seconds": prepared.seconds, "pairs/s": size / prepared.seconds},
            **{"preparing, MB": prepared.megabytes, "training, MB": run.megabytes},
            "saving, seconds": float(re.findall(r"Saved the state of update \d+ in (\S+) s", run.output)[-1]),
            "resuming, seconds": measure(ours("train", "-o", run.model)).seconds,
        }


def prepare_tmx(bench, lines, exit_code=0):
    memory = bench.write("memory", lines)
    run = measure(ours("prepare-data", "--parallel", memory, "-o", bench.new_path("prepared")), exit_code)
    return {"file, MB": memory.stat().st_size / 1e6, **run.cells}


def tmx(bench):
    units = [UNIT.format(*map(escape, pair)) for pair in bench.data.pairs("train", "bpe")]
    for size in bench.sizes(100_000, 1_000_000):
        yield {"units": size, **prepare_tmx(bench, itertools.chain([START], repeated(units, size), [END]))}


def harmful_xml(bench):
    entities = "".join(f'<!ENTITY e{number + 1} "{f"&e{number};" * 10}">' for number in range(12))
    files = {
        "an entity bomb": [f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{entities}]>', START, UNIT.format("&e12;", ""), END],
        "a million nested elements": [START, UNIT.format("<hi>" * 10**6 + "</hi>" * 10**6, ""), END],
    }
    for name, lines in files.items():
        yield {"refused": name, **prepare_tmx(bench, lines, exit_code=2)}


PARTS = {"corpus": corpus, "tmx": tmx, "harmful-xml": harmful_xml}
OPTIONS = {"only": list(PARTS), "sizes": None, "flags": []}
SMOKE = {"sizes": [1000]}
