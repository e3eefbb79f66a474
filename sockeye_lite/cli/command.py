"""What all commands share: logging, output and exit codes."""

import contextlib
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from sockeye_lite.core.errors import InputError, RunError, is_out_of_memory
from sockeye_lite.core.files import is_stream, output_file, writing
from sockeye_lite.core.log_file import log_to_stderr
from sockeye_lite.core.named_files import require_no_part_of_a_model
from sockeye_lite.core.process import exit_now
from sockeye_lite.core.process import exit_on_signals as exit_on_signals
from sockeye_lite.data_io.files.detection import BILINGUAL_FORMATS, FORMAT_NAMES
from sockeye_lite.data_io.files.table_formats import TableOptions
from sockeye_lite.data_io.files.text import TextFile

Arguments = Sequence[str] | None

_TO_SAVE_MEMORY = {
    **dict.fromkeys(
        ("train", "cross-validate"),
        "Lower --batch-size (and raise --update-interval to match), --max-seq-len or --threads, or make the model "
        "smaller. For a large corpus, use sockeye-lite-prepare-data.",
    ),
    "translate": "Lower --batch-size, --beam-size, --max-input-len or --threads.",
    "score": "Lower --batch-size or --threads.",
}


def execute(name: str, command: Callable[[], int | None], on_failure: Callable[[int], None] = lambda _: None) -> int:
    """Runs a command, and turns each expected failure into one message and an exit code."""
    log_to_stderr()
    try:
        code = command() or 0
        with writing("standard output"):
            sys.stdout.flush()
        return code
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        exit_now(signal.SIGINT)
    except Exception as error:
        if not (failure := _as_failure(error, name)):
            raise
        with contextlib.suppress(OSError):
            print(f"sockeye-lite-{name}: error: {failure}", file=sys.stderr, flush=True)
        on_failure(code := 2 if isinstance(failure, InputError) else 1)
        return code
    finally:
        _flush_or_discard(sys.stdout)
        _flush_or_discard(sys.stderr)


def _as_failure(error: Exception, command: str) -> InputError | RunError | None:
    """Returns the failure to tell the user of, or None if `error` is a fault of the program."""
    if isinstance(error, InputError | RunError):
        return error
    if is_out_of_memory(error):
        return RunError(f"Out of memory. {_TO_SAVE_MEMORY.get(command, '')}".strip())
    if isinstance(error, OSError) and error.filename is not None:  # from looking at a path; writes report themselves
        return InputError(f"Cannot read {error.filename}: {error.strerror}.")
    return None


def _flush_or_discard(stream: TextIO) -> None:
    """Drops what a closed pipe or terminal no longer takes. On its way out, Python would complain and exit with 120."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextlib.contextmanager
def results_stream(path: str | None, *, keeps_translations: bool = False) -> Iterator[TextIO]:
    """Opens standard output or an `output_file` for results, as UTF-8 whatever the locale.

    It replaces no part of a model, and a catalogue or a translation memory only if the caller `keeps_translations`.
    """
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        with writing("standard output"):
            yield sys.stdout
            sys.stdout.flush()
        return
    require_no_part_of_a_model(path)
    if not keeps_translations and (name := stored_format(path)) in BILINGUAL_FORMATS:
        raise InputError(
            f"{path} holds translations in the format {FORMAT_NAMES[name]}, and writing would destroy them. "
            "Choose another --output, or delete the file."
        )
    with output_file(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="\n")
        yield text
        text.detach()  # flushes it, and leaves the file open


def stored_format(path: str | None) -> str:
    """Returns the format of the file that an output would replace, if there is one and it has any."""
    with contextlib.suppress(InputError):
        if path and path != "-" and os.path.isfile(path) and os.path.getsize(path) and not is_stream(path):
            return TableOptions().format_of(TextFile(path, strict=False)) or ""
    return ""
