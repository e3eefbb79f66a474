"""The part of sockeye-lite-translate that writes files back in their own format, one by one or by the folder."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sockeye_lite.cli.command import results_stream, stored_format
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import make_folder
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.files.detection import BILINGUAL_FORMATS, detect_format
from sockeye_lite.data_io.files.document import Document, Provenance
from sockeye_lite.data_io.files.html import Html
from sockeye_lite.data_io.files.po import Catalogue
from sockeye_lite.data_io.files.subtitles import Ass, Srt, WebVtt
from sockeye_lite.data_io.files.text import TextFile
from sockeye_lite.data_io.files.xliff import Xliff
from sockeye_lite.data_io.parallel_text import catalogue_paths, language_of_path, languages_of
from sockeye_lite.inference import Translator
from sockeye_lite.tokenization.languages import closest_codes, language_tag
from sockeye_lite.training.extensions.progress import progress_bar

logger = logging.getLogger("sockeye_lite.cli")

DOCUMENTS: dict[str, type[Document]] = {
    "ass": Ass,
    "html": Html,
    "po": Catalogue,
    "srt": Srt,
    "vtt": WebVtt,
    "xliff": Xliff,
}
NO_CONFIDENCE = "The model was not calibrated on validation pairs, so its outputs have no confidence."

# Options that are about lines, each with the one value that suits a document.
_FIXED = {
    "output_type": "translation",
    "nbest_size": 1,
    "input_column": None,
    "input_factors": (),
    "text_handling": True,
}


@dataclass(frozen=True)
class DocumentTranslator:
    load: Callable[..., Translator]  # takes further options
    given: Mapping[str, Any]
    chunk_size: int
    review_below: float
    shows_bar: bool

    def translate_folder(self, folder: Path, output: str | None) -> None:
        """Fills in each catalogue that is in a language of the model, and writes it to its place below `output`."""
        if not output or output == "-" or Path(output).is_file():
            raise InputError(f"{folder} is a folder, so --output must name one too. It may be the same.")
        formats = {path: name for path in catalogue_paths(folder) if (name := detect_format("#", path.name))}
        languages = {
            path: DOCUMENTS[name](str(path), self._open(path).whole_text()).language or language_of_path(path)
            for path, name in formats.items()
        }
        tokenizers, found = self.load().tokenizers, sorted(set(map(language_tag, filter(None, languages.values()))))
        written = [tokenizers.prompt.target_lang] if tokenizers.prompt.target_lang else list(tokenizers.source.tags)
        if len(found) > 1 and not written:
            raise InputError(f"{folder} has catalogues for {name_some(found, 50)}. Name one with --target-lang.")
        chosen = [
            path
            for path, code in languages.items()
            if (closest_codes(code, written) if code else not found) or not written
        ]
        if not chosen:
            raise InputError(f"{folder} has no PO or XLIFF file for {' or '.join(written) or 'any language'}.")
        for path in chosen:
            make_folder((place := output / path.relative_to(folder)).parent)
            self.translate_file(self._open(path), formats[path], str(place), languages[path])
        if len(chosen) < len(languages):
            logger.info("Catalogues that are not for %s: %d.", " or ".join(written), len(languages) - len(chosen))

    def translate_file(self, file: TextFile, format_name: str, output: str | None, language: str = "") -> None:
        """If the output is a catalogue in the same format, its translations are kept."""
        for name, value in _FIXED.items():
            if self.given.get(name, value) != value:
                raise InputError(
                    f"{file.name} is written back in its own format, so leave out {flag_of(name)}. "
                    "--input-format text translates its lines as they are."
                )
        translator, text, kind = self.load(), file.whole_text(), DOCUMENTS[format_name]
        if translator.num_source_factors:
            raise InputError(
                f"The model needs factors for each word, which {file.name} cannot give. Translate plain text."
            )
        document = kind(file.name, text, languages_of(translator.tokenizers))
        if translator.tokenizers.missing_tag_warning(["text"]) and (language := document.language or language):
            translator = self.load(target_lang=language)
            document = kind(file.name, text, languages_of(translator.tokenizers))
        if (is_bilingual := format_name in BILINGUAL_FORMATS) and not translator.is_calibrated:
            logger.log(logging.WARNING if "review_below" in self.given else logging.INFO, NO_CONFIDENCE)
        if merges := is_bilingual and stored_format(output) == format_name:
            old = self._open(output or "")
            document = document.continuing(kind(old.name, old.whole_text(), document.model_languages))
        if translator.memory:
            document.recall(translator.memory)
        with results_stream(output, keeps_translations=merges) as stream:
            stream.write(document.translate(lambda lines: self._translate(translator, document, lines)))
        doubtful = sum(each.is_doubtful for each in document.provenances.values()) * is_bilingual
        counts = {
            "From the memory": document.recalled
            + sum(each.origin == "memory" for each in document.provenances.values()),
            "Doubtful": doubtful,
            "Entries left as they were": document.kept,
        }
        more = "".join(f" {name}: {count:,}." for name, count in counts.items() if count)
        logger.info(
            "%s: texts translated: %s.%s", document.name, f"{len(document.passages) + document.recalled:,}", more
        )

    def _open(self, path: str | Path) -> TextFile:
        return TextFile(path, self.given.get("encoding"))

    def _translate(self, translator: Translator, document: Document, lines: Sequence[str]) -> list[str]:
        done: list[str] = []
        context = "" if isinstance(document, Catalogue) else None  # its entries with a context have been looked up
        with progress_bar() if self.shows_bar else contextlib.nullcontext() as show:
            for start in range(0, len(lines), self.chunk_size):
                chunk = lines[start : start + self.chunk_size]
                for line, (best, *_) in zip(
                    chunk, translator.translate_nbest(chunk, first_line=start + 1, context=context), strict=True
                ):
                    is_doubtful = best.confidence is not None and best.confidence < self.review_below
                    document.provenances[line] = Provenance(best.origin, best.match, best.confidence, is_doubtful)
                    done.append(best.text)
                if show:
                    show(len(done) / len(lines), f"{len(done):,} of {len(lines):,} texts")
        return done
