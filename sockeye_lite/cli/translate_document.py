"""The part of sockeye-lite-translate that writes subtitles, catalogues and web pages back in their own format."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from sockeye_lite.cli.command import results_stream, stored_format
from sockeye_lite.cli.progress_bar import progress_bar
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.syntax.detection import BILINGUAL_FORMATS
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.documents import DOCUMENTS, Document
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
    file: TextFile, format_name: str, translator: Translator, given: Mapping[str, Any], chunk_size: int, bar: bool
) -> None:
    """Translates a file. If the output is a catalogue in the same format, its translations are kept."""
    for name, value in _FIXED.items():
        if given.get(name, value) != value:
            raise InputError(
                f"{file.name} is written back in its own format, so leave out {flag_of(name)}. "
                "--input-format text translates its lines as they are."
            )
    if translator.num_source_factors:
        raise InputError(f"The model needs factors for each word, which {file.name} cannot give. Translate plain text.")
    prompt, output = translator.tokenizers.prompt, given.get("output")

    def read(file: TextFile) -> Document:
        languages = prompt.source_lang or "", prompt.target_lang or ""
        return DOCUMENTS[format_name](file.name, "".join(file.valid_text()), languages)

    def translate(lines: Sequence[str]) -> list[str]:
        done: list[str] = []
        with progress_bar() if bar else contextlib.nullcontext() as show:
            for start in range(0, len(lines), chunk_size):
                done += translator.translate(lines[start : start + chunk_size], first_line=start + 1)
                if show:
                    show(len(done) / len(lines), f"{len(done):,} of {len(lines):,} texts")
        return done

    document = read(file)
    if merges := format_name in BILINGUAL_FORMATS and stored_format(output) == format_name:
        document = document.continuing(read(TextFile(given["output"], given.get("encoding"))))
    with results_stream(output, keeps_translations=merges) as stream:
        stream.write(document.translate(translate))
    kept = f" Entries left as they were: {document.kept:,}." if document.kept else ""
    logger.info("%s: texts translated: %s.%s", document.name, f"{len(document.passages):,}", kept)
