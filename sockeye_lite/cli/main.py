"""sockeye-lite, which lists the commands and runs one. It also holds what the help of each command opens with."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

from sockeye_lite import __version__
from sockeye_lite.core.errors import suggestion


class Command(NamedTuple):
    summary: str
    example: str  # its arguments
    common: str  # the options that --help shows. --help-all has the others


COMMANDS = {
    "train": Command(
        "Trains or fine-tunes a model. The same command starts a run and continues it.",
        "-s train.en -t train.de -o model --time-budget 10m",
        "source target parallel output time_budget params source_prefix lora_rank validation_source validation_target "
        "dry_run threads",
    ),
    "translate": Command(
        "Translates lines of text, or whole subtitle, PO, XLIFF and HTML files.",
        "-m model -i input.en -o output.de",
        "models input output source_prefix source_lang target_lang memory glossary beam_size nbest_size threads",
    ),
    "evaluate": Command(
        "Scores translations against references, and compares systems.",
        "-r test.de -i output.de",
        "references hypotheses lexicon source metrics worst confusions json",
    ),
    "serve": Command(
        "Translates over HTTP, with LibreTranslate's API and a page to try the models.",
        "-m model",
        "models host port language_pairs source_prefix memory suggestions glossary api_key_file dtype threads",
    ),
    "export": Command(
        "Writes a model for ONNX Runtime, CTranslate2, transformers, PEFT or Marian, or as a small folder.",
        "-m model --format ctranslate2 -o exported",
        "model output format quantization member checkpoint",
    ),
    "clean": Command(
        "Drops the pairs of a corpus that would harm training, and lists them with the reasons.",
        "-s train.en -t train.de -o clean.en clean.de",
        "source target parallel output test_sets keep models",
    ),
    "mine": Command(
        "Finds the sentences of two unaligned texts that translate each other.",
        "-m model -s news.en -t news.de -o mined.tsv",
        "models source target output documents known_pairs threshold",
    ),
    "prepare-data": Command(
        "Turns a corpus of any size into a folder that train -d maps into memory.",
        "-s train.en -t train.de --subwords bpe:16000 -o data",
        "source target parallel output subwords max_seq_len like",
    ),
    "cross-validate": Command(
        "Trains and tests on each of several folds. The same command starts it and continues it.",
        "--parallel lexicon.tsv --folds 5 -o folds",
        "source target parallel output folds groups final_model time_budget params threads",
    ),
    "score": Command(
        "Scores given pairs, one line for each: by default -ln p of the target, per token.",
        "-m model -s test.en -t test.de",
        "models source target parallel output output_type source_prefix threads",
    ),
    "average": Command(
        "Averages checkpoints of a run, and validates the mean.",
        "model -o model/params.average",
        "output count strategy metric",
    ),
    "report": Command(
        "Writes one self-contained page about runs, and about systems' outputs on a test set.",
        "model -o report.html",
        "output references hypotheses source",
    ),
    "probe": Command(
        "Writes a model's activations and attention weights for given text into a NumPy file.",
        "-m model -s test.en -t test.de -o probes.npz",
        "model source target output probes list_probes",
    ),
}


def module_of(command: str) -> ModuleType:
    return importlib.import_module(f"sockeye_lite.cli.{command.replace('-', '_')}")


def _overview() -> str:
    return "\n".join(
        [
            "Train a model on your own text, and translate with it:\n",
            *(f"  sockeye-lite {name} {COMMANDS[name].example}" for name in ("train", "translate")),
            "\nCommands:",
            *(f"  {name:16}{command.summary}" for name, command in COMMANDS.items()),
            "\nsockeye-lite COMMAND --help explains one. sockeye-lite-COMMAND runs it too.",
        ]
    )


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in COMMANDS:
        return int(module_of(name).main(rest))
    if name not in ("-h", "--help", "help", "--version"):
        advice = suggestion(name, COMMANDS) or " sockeye-lite --help lists them."
        print(f"sockeye-lite: error: There is no command '{name}'.{advice}", file=sys.stderr)
        return 2
    print(f"sockeye-lite {__version__}" if name == "--version" else _overview())
    return 0


if __name__ == "__main__":
    sys.exit(main())
