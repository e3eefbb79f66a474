"""Corrections that clients suggest: a file that only grows, and the memories of the models that they are for."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.json_lines import json_line
from sockeye_lite.tools.serving.models import AUTO, ServedModel, choose_model
from sockeye_lite.tools.serving.options import Refusal

logger = logging.getLogger(__name__)

_START = b'{"source": '


class Suggestions:
    """The file is a corpus too, for --memory and for training."""

    def __init__(self, path: Path, models: Sequence[ServedModel]) -> None:
        """Teaches the models what the file holds already."""
        self._path, self._lock = path, threading.Lock()
        content = files.read_bytes(path) if path.exists() else b""
        *lines, last = content.split(b"\n")
        if is_cut := last.startswith(_START[: len(last)]) and not last.rstrip().endswith(b"}"):
            content = content[: len(content) - len(last)]  # a crash has left it, before its client got an answer
        for number, line in enumerate(lines if is_cut else [*lines, last], 1):
            if line.strip():
                self._replay(line, number, models)
        with files.writing(path):
            self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            os.ftruncate(self._file, len(content))
            os.write(self._file, b"" if is_cut else b"\n")
        files.flush_folder(path.parent)

    def _replay(self, line: bytes, number: int, models: Sequence[ServedModel]) -> None:
        try:
            record = json.loads(line)
            with contextlib.suppress(Refusal):  # it is for a model that is not served today
                has_languages = record.get("target_lang") or len(models) > 1
                source, target = record.get("source_lang") or AUTO, record.get("target_lang") or "und"
                model = choose_model(models, source, target) if has_languages else models[0]
                model.translator.learn(record["source"], record["target"])
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{self._path}, line {number}: this is no JSON object with a source and a target. "
                "Give other pairs as --memory, and a new file as --suggestions."
            ) from None

    def add(self, model: ServedModel, source: str, target: str) -> None:
        """Returns once the pair is on the disk and in the model's memory."""
        if model.translator.reads_rows or model.translator.num_source_factors:
            model.translator.learn(source, target)  # these may refuse a pair, which then must not reach the file
        languages = {"source_lang": model.source or "", "target_lang": model.target} if model.target else {}
        line = json_line({"source": source, "target": target, **languages})
        with self._lock:
            size = os.fstat(self._file).st_size
            try:
                if os.write(self._file, content := f"{line}\n".encode()) < len(content):
                    raise OSError(0, "The disk is full")
                os.fsync(self._file)
            except OSError as error:
                os.ftruncate(self._file, size)
                logger.error("Cannot write %s: %s.", self._path, error.strerror)
                raise Refusal(500, "The suggestion could not be saved. The server's log has the details.") from None
            model.translator.learn(source, target)
