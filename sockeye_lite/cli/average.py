"""sockeye-lite-average"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.config.resuming import stored_run
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import muted
from sockeye_lite.core.options import Options, option
from sockeye_lite.formats.params_file import Arrays
from sockeye_lite.inference import Translator
from sockeye_lite.training.averaging import AveragingOptions, Scorer, Scores, average
from sockeye_lite.training.extensions.validation import score_outputs, translate_pairs

_MOST_LINES = 2000  # of the validation data


@dataclass(frozen=True)
class AverageOutput(Options):
    """Output"""

    output: str | None = option(
        None, "A params file. If it lies in MODEL, translate -m takes it.", aliases=("-o",), path=True
    )


def groups() -> list[type[Options]]:
    return [AveragingOptions, AverageOutput]


def _average(arguments: Arguments) -> None:
    parser = flags.Parser("average", groups())
    parser.usage = "%(prog)s MODEL [options]\n       %(prog)s PARAMS PARAMS... -o PATH"
    parser.add_argument("inputs", nargs="+", metavar="MODEL", help="the folder of a run, or several params files")
    values = parser.read(arguments)
    flags.require(values, "output")
    exit_on_signals()
    if len(values["inputs"]) > 1 and (
        idle := [each.flag for each in AveragingOptions.declared() if each.name in values]
    ):
        raise InputError(f"All the given params files are averaged, so leave out {idle[0]}.")
    average(list(map(Path, values["inputs"])), Path(values["output"]), AveragingOptions.pick(values), _scorer)


def _scorer(folder: Path) -> Scorer:
    """Returns what translates the validation data of the run in `folder` with some weights, and scores that."""
    with muted():
        plan, data = stored_run(folder)
        translator, validation = Translator.load(folder), data.validation_sets["val"]
    numbers = np.arange(0, len(validation.pairs), math.ceil(len(validation.pairs) / _MOST_LINES))
    names = {"exact-match": "word accuracy"} if translator.translates_words else {"chrf": "chrF", "bleu": "BLEU"}

    def score(weights: Arrays) -> Scores:
        translator.set_weights(weights)
        outputs = [each.text for each in translate_pairs(translator, validation, numbers)]
        scores = score_outputs(validation, numbers, outputs, plan.validation.bleu_tokenizer, list(names))
        return {shown: scores[name] for name, shown in names.items()}

    return score


def main(arguments: Arguments = None) -> int:
    return execute("average", lambda: _average(arguments))


if __name__ == "__main__":
    sys.exit(main())
