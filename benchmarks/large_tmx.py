"""Prepares translation memories (TMX) of Multi30k repeated, and times how soon harmful XML is refused."""

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path
from xml.sax.saxutils import escape

from harness import lines_of, measure, ours

START, END = '<tmx version="1.4"><header srclang="en"/><body>\n', "</body></tmx>\n"
UNIT = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n'
ENTITIES = "".join(f'<!ENTITY e{number + 1} "{f"&e{number};" * 10}">' for number in range(12))
HARMFUL = {
    "An entity bomb": f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{ENTITIES}]>{START}{UNIT.format("&e12;", "")}{END}',
    "A million nested elements": START + UNIT.format("<hi>" * 10**6 + "</hi>" * 10**6, "") + END,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, nargs="+", default=[100_000, 1_000_000])
    sides = [map(escape, lines_of("train", "bpe", language)) for language in ("en", "de")]
    units = list(map(UNIT.format, *sides))
    with tempfile.TemporaryDirectory() as name:
        memory = Path(name, "memory.tmx")
        for count in parser.parse_args().units:
            with open(memory, "w", encoding="utf-8") as file:
                file.writelines(itertools.chain([START], itertools.islice(itertools.cycle(units), count), [END]))
            prepared = measure(ours("prepare-data", "--parallel", memory, "-o", Path(name, str(count))))
            size = memory.stat().st_size / 1e6
            print(
                f"{count:>10,} units, {size:.0f} MB: {prepared.seconds:.1f} s, {prepared.megabytes:.0f} MB", flush=True
            )
        for title, content in HARMFUL.items():
            memory.write_text(content)
            command, started = ours("prepare-data", "--parallel", memory, "-o", Path(name, "none")), time.perf_counter()
            result = subprocess.run(list(map(str, command)), capture_output=True, timeout=60)
            print(f"{title}: exit code {result.returncode} after {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
