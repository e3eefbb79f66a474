"""The part of sockeye-lite-translate that writes subtitles, PO and XLIFF files back in their own format."""

import contextlib
import logging
from collections.abc import Mapping, Sequence

from sockeye_lite.cli.command import results_stream
from sockeye_lite.cli.progress_bar import progress_bar
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.documents import Document
from sockeye_lite.inference import Translator

logger = logging.getLogger("sockeye_lite.cli")

# Options that are about lines, each with the one value that suits a document.
_FIXED = {
    "output_type": "translation",
    "nbest_size": 1,
    "input_column": None,
    "input_factors": (),
    "text_handling": True,
}


def translate_document(
    document: Document,
    translator: Translator,
    given: Mapping[str, object],
    output: str | None,
    chunk_size: int,
    bar: bool,
) -> None:
    """Translates with text handling, whatever the model's default, and only then opens the output."""
    for name, value in _FIXED.items():
        if given.get(name, value) != value:
            raise InputError(
                f"{document.name} is written back in its own format, so leave out {flag_of(name)}. "
                "--input-format text translates its lines as they are."
            )

    def translate(lines: Sequence[str]) -> list[str]:
        done: list[str] = []
        with progress_bar() if bar else contextlib.nullcontext() as show:
            for start in range(0, len(lines), chunk_size):
                done += translator.translate(
                    lines[start : start + chunk_size], text_handling=True, first_line=start + 1
                )
                if show:
                    show(len(done) / len(lines), f"{len(done):,} of {len(lines):,} texts")
        return done

    text = document.translate(translate, translator.tokenizers.prompt.target_lang or "")
    with results_stream(output) as stream:
        stream.write(text)
    kept = f" Entries left as they were: {document.kept:,}." if document.kept else ""
    logger.info("%s: texts translated: %s.%s", document.name, f"{len(document.passages):,}", kept)
