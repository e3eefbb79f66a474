"""What the commands that run a trained model share: the flags that choose it, and checks of its source factors."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import log_to_stderr
from sockeye_lite.core.options import option, options_by_name, warn_of_idle_options
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.table_formats import TableOptions
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import loading_groups
from sockeye_lite.inference.translator import FACTOR_SEPARATOR
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors


@dataclass(frozen=True)
class ModelChoice(TableOptions):
    """Models and files"""

    models: tuple[str, ...] = option(
        (),
        "A model folder, hf:ORG/NAME, an OPUS-MT zip or a params file. Several translate together.",
        aliases=("-m", "--model"),
        path=True,
    )
    checkpoints: tuple[int, ...] = option(
        (), "One number per model. Default: the best.", aliases=("-c", "--checkpoint"), minimum=0, maximum=10**9
    )
    output: str | None = option(None, "The file to write. Default: standard output.", aliases=("-o",), path=True)
    quiet: bool = option(False, "Show only warnings and errors.", aliases=("-q",))

    def load(self, options: dict[str, object]) -> Translator:
        log_to_stderr(logging.WARNING if self.quiet else logging.INFO)
        warn_of_idle_options(options, [DeviceOptions.pick(options)], options_by_name([DeviceOptions]))
        known = options_by_name(loading_groups())
        return Translator.load(
            self.models, checkpoints=self.checkpoints, **{name: options[name] for name in options.keys() & known}
        )


def require_factor_count(translator: Translator, paths: Sequence[str], flag: str) -> None:
    """Refuses files for another number of factors than the model's."""
    if paths and len(paths) != translator.num_source_factors:
        raise InputError(f"The model takes {translator.num_source_factors} {flag}, but {len(paths)} are given.")


def require_factors_fit(columns: Sequence[Sequence[str]], line_numbers: Sequence[int]) -> None:
    """Refuses a factor that lacks one value per word. `columns` are the lines of the words and of each factor."""
    require_parallel_factors([[len(normalize(line).split()) for line in each] for each in columns], line_numbers)


def source_words(translator: Translator, lines: Sequence[str], factors: Sequence[Sequence[str]]) -> Sequence[str]:
    """Returns source lines without the factors that are written into them as word|factor."""
    if factors or not (count := translator.num_source_factors):
        return lines
    return [" ".join(word.rsplit(FACTOR_SEPARATOR, count)[0] for word in line.split()) for line in lines]
