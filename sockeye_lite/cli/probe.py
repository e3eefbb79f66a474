"""sockeye-lite-probe"""

import logging
import sys
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import log_to_stderr
from sockeye_lite.core.named_files import require_no_part_of_a_model
from sockeye_lite.core.options import Options, Pattern, option, options_by_name, warn_of_idle_options
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.text import TextFile, TextOptions
from sockeye_lite.inference import Prober
from sockeye_lite.model.probes import UnitOptions
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

logger = logging.getLogger("sockeye_lite.cli")


_LINES_AT_ONCE = 32  # the arrays of one line may take megabytes


@dataclass(frozen=True)
class ProbeOptions(TextOptions):
    """Model and files"""

    model: str | None = option(None, "A model, as translate takes it.", aliases=("-m",), path=True)
    checkpoint: int | None = option(None, "Its number. Default: the best.", aliases=("-c",), minimum=0)
    source: str | None = option(None, "Source text.", aliases=("-s",), path=True)
    target: str | None = option(None, "Its translations. Default: the model's.", aliases=("-t",), path=True)
    output: str | None = option(None, "The .npz file to write.", aliases=("-o",), path=True)
    probes: tuple[Pattern, ...] = option(
        (), "Regular expressions that are searched in the probes' names. Default: all."
    )
    list_probes: bool = option(False, "Only print the name and width of each probe.")
    quiet: bool = option(False, "Show only warnings and errors.", aliases=("-q",))


_LOADING_GROUPS = (PromptOptions, UnitOptions, DeviceOptions)


def groups() -> list[type[Options]]:
    return [ProbeOptions, *_LOADING_GROUPS, PluginOptions]


def _read(options: ProbeOptions) -> list[list[str]]:
    """Returns the lines of the source, and of the target if there is one. The prober normalises them."""
    paths = [path for path in (options.source, options.target) if path]
    columns = [list(TextFile(path, options.encoding, verbatim=True).lines()) for path in paths]
    if len(columns[0]) != len(columns[-1]):
        raise InputError(f"{paths[0]} has {len(columns[0])} lines, but {paths[1]} has {len(columns[1])}.")
    return columns


def _arrays(prober: Prober, columns: list[list[str]], probes: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each array with its key, which begins with the number of its line."""
    for start in range(0, len(columns[0]), _LINES_AT_ONCE):
        lines = (column[start : start + _LINES_AT_ONCE] for column in columns)
        for number, arrays in enumerate(prober.probe(*lines, probes=probes, first_line=start + 1), start + 1):
            yield from ((f"{number}/{name}", array) for name, array in arrays.items())


def _write_npz(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """Does what `np.savez` does, without holding all arrays at once."""
    with files.output_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for key, array in arrays:
            with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def _probe(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("probe", groups()).read(arguments)
    options = ProbeOptions.pick(values)
    flags.require(values, "model", *(() if options.list_probes else ("source", "output")))
    exit_on_signals()
    log_to_stderr(logging.WARNING if options.quiet else logging.INFO)
    warn_of_idle_options(values, [DeviceOptions.pick(values)], options_by_name([DeviceOptions]))
    columns = [] if options.list_probes else _read(options)
    output = Path(options.output or "")
    if not options.list_probes and (options.output == "-" or (output.exists() and not output.is_file())):
        raise InputError(f"--output must name a regular file, such as probes.npz, not {options.output}.")
    require_no_part_of_a_model(output)
    loading = {name: values[name] for name in values.keys() & options_by_name(_LOADING_GROUPS)}
    checkpoints = None if options.checkpoint is None else [options.checkpoint]
    prober = Prober.load(values["model"], checkpoints=checkpoints, **loading)
    names = prober.probes_matching(options.probes)
    if options.list_probes:
        for name in values.keys() & {"source", "target", "output"}:
            logger.warning("--%s has no effect with --list-probes.", name)
        with results_stream(None) as stream:
            stream.writelines(f"{name}\t{prober.probes[name] or 'attention'}\n" for name in names)
        return
    _write_npz(output, _arrays(prober, columns, options.probes))
    logger.info("Wrote %d probes of %d lines to %s.", len(names), len(columns[0]), output)


def main(arguments: Arguments = None) -> int:
    return execute("probe", lambda: _probe(arguments))


if __name__ == "__main__":
    sys.exit(main())
