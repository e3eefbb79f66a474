"""Prepared data: the folder that sockeye-lite-prepare-data writes and `train -d` maps into memory."""

import contextlib
import mmap
import os
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.data_io.corpus import ARRAY_NAMES, LINKS, SPELLINGS, Corpus, Spellings
from sockeye_lite.data_io.corpus_builder import FILE_NAMES, OPTIONAL_NAMES, CorpusOptions, encode_text
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.data_io.parallel_text import warn_of_idle_table_flags
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.upgrades import require_readable

FORMAT = 2
_SUMMARY_NAME = "data.yaml"
_UNFINISHED_NAME = _SUMMARY_NAME + files.PARTIAL_SUFFIX  # marks an interrupted attempt as ours
_INDEX_NAME = "index"
_OWN_NAMES = re.compile(
    r"data\.yaml\.partial|index|lengths|(source|target)\.ids|tokenizers\.json|vocab\..+\.json|subwords\..+\.model"
    f"|{SPELLINGS}|{re.escape(LINKS)}"
)


@dataclass(frozen=True)
class _Summary(Options):
    format: int = option(FORMAT, "The version of this layout.", minimum=1)
    max_seq_len: tuple[int, int] = option(1, "Longer pairs were dropped.", minimum=1)
    length_ratio: tuple[float, float] = option(0.0, "Mean and deviation.")
    checksum: int = option(0, "CRC-32 of the index and the tokenizers' files.")


def prepare(
    options: CorpusOptions, folder: Path, tokenizers: TokenizerSet | None = None, *, extend: bool = False
) -> None:
    """Encodes a corpus into a folder. The summary is written last, so a folder that has one is complete."""
    # The system's temporary folder may lie in memory, so copies of pipes go beside the result.
    text = options.text(Pipes(rereadable=options.learns_subwords, folder=folder))
    warn_of_idle_table_flags(options, [text])
    with files.reading(folder):
        present = os.listdir(folder) if folder.exists() else []
    if present and (_UNFINISHED_NAME not in present or not all(map(_OWN_NAMES.fullmatch, present))):
        raise InputError(f"{folder} is not empty. Choose another --output, or remove it first.")
    if tokenizers:
        text, tokenizers = text.for_fine_tuning(tokenizers)
    is_new = not folder.exists()
    files.make_folder(folder)
    files.write_flushed(folder / _UNFINISHED_NAME, b"")
    for name in set(present) - {_UNFINISHED_NAME}:
        files.remove(folder / name)
    try:
        with files.writing(folder), contextlib.ExitStack() as stack:
            arrays = {name: stack.enter_context(open(folder / name, "w+b")) for name in FILE_NAMES}
            encoded = encode_text(text, options, arrays, tokenizers, extend=extend)
            for array in arrays.values():
                array.flush()
                os.fsync(array.fileno())
    except InputError:
        for name in (*FILE_NAMES, _UNFINISHED_NAME):
            files.remove(folder / name)
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
    for name in OPTIONAL_NAMES:
        if not (folder / name).stat().st_size:
            files.remove(folder / name)
    for name, content in {_INDEX_NAME: encoded.index.tobytes(), **encoded.tokenizers.to_files()}.items():
        files.write_flushed(folder / name, content)
    checksum = _checksum(encoded.index.tobytes(), encoded.tokenizers, FORMAT)
    summary = _Summary(FORMAT, options.max_seq_len, encoded.length_ratio, checksum)
    files.write_atomically(folder / _SUMMARY_NAME, safe_yaml.dump(summary.plain()))


def open_prepared(folder: Path) -> Corpus:
    """Maps a prepared folder into memory."""
    summary = _read_summary(folder)
    tokenizers, index_bytes = TokenizerSet.load(folder), files.read_bytes(folder / _INDEX_NAME)
    if _checksum(index_bytes, tokenizers, summary.format) != summary.checksum:
        raise InputError(
            f"{folder} is damaged: {_SUMMARY_NAME}, index and vocabularies do not agree. Prepare the data again."
        )
    index = np.frombuffer(index_bytes, "<i8").reshape(-1, 4)
    buffers = {name: _map(folder / name, size) for name, size in zip(ARRAY_NAMES, index[-1], strict=False)}
    if (folder / LINKS).exists():
        buffers[LINKS] = _map(folder / LINKS, 2 * index[-1, 1])
    path = folder / SPELLINGS
    spellings = Spellings(_map(path, max(1, path.stat().st_size)), str(path)) if path.exists() else Spellings()
    return Corpus(
        str(folder), tokenizers, buffers, index, summary.max_seq_len, summary.length_ratio, spellings=spellings
    )


def _read_summary(folder: Path) -> _Summary:
    path = folder / _SUMMARY_NAME
    with files.reading(folder):
        if _SUMMARY_NAME not in os.listdir(folder):
            raise InputError(f"{folder} is not a finished folder of sockeye-lite-prepare-data: it has no {path.name}.")
    values, parsed = safe_yaml.load_mapping(path), {}
    for each in _Summary.declared():  # the format comes first, since a later one may have other keys
        if values.get(each.name) is None:
            problem = f"it lacks '{each.name}'" if values else "it is empty"
            raise InputError(f"{path} is damaged: {problem}. Prepare the data again.")
        try:
            parsed[each.name] = each.parse(values[each.name])
        except InputError:
            raise InputError(f"{path} is damaged: '{each.name}' has no valid value. Prepare the data again.") from None
        require_readable(folder, parsed["format"], FORMAT)
    return _Summary(**parsed)


def _checksum(index: bytes, tokenizers: TokenizerSet, version: int) -> int:
    contents = tokenizers.to_files()
    if version == 1:
        del contents[C.TOKENIZERS_NAME]
    return zlib.crc32(b"".join([index, *contents.values()]))


def _map(path: Path, size: int) -> mmap.mmap:
    with files.reading(path), open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size != size:
            raise InputError(f"{path} should hold {size:,} bytes, and is damaged. Prepare the data again.")
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
