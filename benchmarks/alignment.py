"""What --guided-alignment gains: the alignment error rate (AER) and BLEU of quick, on the validation pairs.

The truth is eflomal's links, so --peers must have eflomal. Another run of it guides the training, and has seen only
the training pairs.
"""

from benchmarks.harness.data import read_lines
from benchmarks.harness.processes import Failure, measure


def align(bench, pairs):
    """Returns a line of links for each pair, with at most one source word for each target word."""
    if not bench.peers.has("eflomal"):
        if not bench.smoke:
            raise Failure("--peers must name an environment with eflomal.")
        # The generated text translates word for word.
        return [" ".join(f"{place}-{place}" for place in range(len(source.split()))) for source, _ in pairs]
    eflomal, links = bench.peers.folder / "bin/eflomal-align", bench.new_path("links")
    measure(["env", "OMP_NUM_THREADS=1", eflomal, *bench.write_pairs(pairs), "-f", links, "--n-samplers", 1])
    return read_lines(links)


def error_rate(found, wanted):
    """Returns the AER in percent, with every wanted link as a sure one."""
    ours = {(row, f"{source}-{target}") for row, links in enumerate(found) for source, target in links}
    theirs = {(row, link) for row, line in enumerate(wanted) for link in line.split()}
    return 100 - 200 * len(ours & theirs) / (len(ours) + len(theirs))


def guidance(bench):
    test = bench.data.pairs("val", "tok")
    for size in bench.sizes(10_000):
        train = bench.data.pairs("train", "tok")[:size]
        wanted = align(bench, test + train)[: len(test)]
        data = [*bench.write_pairs(train), "--guided-alignment", bench.write("links", align(bench, train))]
        for weight in (0.0, 0.1):
            flags = [*bench.quick, "--max-updates", 600, "--guided-alignment-weight", weight]
            model = bench.train("model", *flags, *data).model
            found = bench.load(model).translator.align(*zip(*test, strict=True))
            scores = {"AER": error_rate(found, wanted), "BLEU": bench.bleu(model, "val", "tok")}
            yield {"pairs": size, "weight": weight, **scores}


PARTS = {"guidance": guidance}
OPTIONS = {"only": list(PARTS), "peers": None, "sizes": None, "flags": []}
SMOKE = {}
