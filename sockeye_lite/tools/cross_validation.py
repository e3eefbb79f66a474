"""K-fold cross-validation. Each fold is an ordinary run in a folder of its own, so it resumes as any run does."""

import contextlib
import itertools
import json
import logging
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite import metrics, train
from sockeye_lite.config import fitting
from sockeye_lite.config.layers import Config, Layers
from sockeye_lite.config.placement import present_layout
from sockeye_lite.config.plan import all_groups
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import as_private_as
from sockeye_lite.core.named_files import inputs_of, parts_of, require_not_read
from sockeye_lite.core.options import Option, Options, option, options_by_name
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.lexicon import variants
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import warn_of_idle_table_flags
from sockeye_lite.inference import Translator
from sockeye_lite.inference.translator import FACTOR_SEPARATOR
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from sockeye_lite.tools.folds import Columns, GroupedText, fingerprint
from sockeye_lite.training import Extension, Limits
from sockeye_lite.training.distributed.communicator import connect
from sockeye_lite.training.distributed.shards import WorkerLayout
from sockeye_lite.training.extensions.saving import SaveOptions
from sockeye_lite.training.extensions.validation import ValidationOptions
from sockeye_lite.training.run_data import RunDataOptions
from sockeye_lite.training.run_folder import FolderLock, RunFolder
from sockeye_lite.upgrades import FOLDS_FORMAT, upgrade_folds

logger = logging.getLogger(__name__)

_IDENTITY_NAME, _RESULT_NAME, _MODEL_NAME, _FINAL_NAME = "cross-validation.json", "result.json", "model", "final"
_LOCK_NAME = ".lock"
_PART_NAME = re.compile(rf"fold-\d+|{_FINAL_NAME}")
_WRITTEN_IN_A_PART = re.compile(
    r"((train|validation|test)\.(source|target|factor-\d+)|test\.output|result\.json)(\.partial)?"
)
# Each fold's own files take the place of these.
_TEXT_OPTIONS = (
    *("source", "target", "parallel", "source_factors", "source_column", "target_column", "validation_split"),
    *("validation_source", "validation_target", "validation_parallel", "validation_source_factors"),
)
_TABLE_OPTIONS = ("parallel_columns", "parallel_header", "parallel_quotes")  # a fold needs them only for --monitor
_ONE_TIME = ("output", "overwrite_output", "reset_optimizer", "reshard")
_HARMLESS = ("monitor", "plugin", *_ONE_TIME)  # to change on resume


@dataclass(frozen=True)
class FoldOptions(Options):
    """Cross-validation"""

    folds: int = option(5, "Each fold is tested by a model that was trained on the others.", minimum=2)
    groups: tuple[str, ...] = option(
        (), "Files with one label for each pair. Pairs with the same label share a fold.", path=True
    )
    fold_seed: int = option(0, "For assigning pairs to folds. No other seed changes the folds.")
    final_model: bool = option(False, "End with one more model, from all the folds.")


@dataclass(frozen=True)
class FoldResult:
    pairs: int
    scores: dict[str, float]


@dataclass
class Outcome:
    results: list[FoldResult] = field(default_factory=list)
    signal: int = 0  # the one that stopped it early


def run(options: Mapping[str, Any], *, extensions: Callable[[], Iterable[Extension]] = tuple) -> Outcome:
    """Starts or resumes as sockeye-lite-cross-validate does. `extensions` gives new ones for each fold."""
    layers = Layers.read(options, [FoldOptions])
    begun = _earlier_record(layers.values())
    layers = layers.resuming(begun) if begun else layers.beginning()
    given, own = layers.values(), options_by_name([FoldOptions])
    if given.get("time_budget"):  # each fold gets it, and a config's length must not pass for a flag
        chosen = layers.flags.keys() | begun.get("options", {})
        given = {name: value for name, value in given.items() if name in chosen or name not in fitting.LENGTHS}
    legacy = begun.get("legacy", False)
    folds = _Folds(FoldOptions.pick(given), {name: value for name, value in given.items() if name not in own}, legacy)
    inputs = list(inputs_of({**given, "config": layers.configs}, layers.declared))
    require_not_read(_own_files(folds.output), inputs)
    # The values of the presets are among the given ones, but each fold must fit those of `auto` and `adapt`.
    folds.configs = [Config(name, {}, is_preset=True) for name in layers.presets]
    if folds.overwrite:
        folds.rehearse()
    has_layout = begun.get("layout") and not given.get("reshard")
    layout = WorkerLayout(**begun["layout"]) if has_layout else present_layout(DeviceOptions.pick(given), connect())
    record = {
        "identity": folds.identity(),
        "options": {name: _as_typed(layers.declared[name], given[name]) for name in sorted(given.keys() - _ONE_TIME)},
        "layout": asdict(layout),
        "legacy": legacy,
        **layers.record(),
    }
    outcome = Outcome()
    with as_private_as(inputs, folds.output), _claimed(folds.output, record, overwrite=folds.overwrite):
        for name, tested in folds.parts():
            folder = folds.output / name
            result = _stored_result(folder, folds.limits)
            if result is None:
                logger.info("Training %s.", folder)
                flags = folds.prepare(folder, tested)
                outcome.signal = train.run(flags, extensions=extensions(), layout=layout, legacy_data=legacy).signal
                if outcome.signal:
                    break
            if tested.any():
                outcome.results.append(result or folds.test(folder, tested))
    return outcome


def _earlier_record(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the record of the cross-validation in --output that goes on, or nothing for a new one."""
    marker = Path(given.get("output") or "", _IDENTITY_NAME)
    if given.get("overwrite_output") or not (
        given.get("output") and os.path.isfile(marker) and _has_begun(marker.parent)
    ):
        return {}
    return _read_json(marker)


def _as_typed(declared: Option, value: Any) -> Any:
    """Returns a value as JSON holds it. A path stays relative, so that folders may move."""
    return replace(declared, path=False).plain(value)


class _Folds:
    """Splits the text into folds, and prepares and tests the run of each."""

    configs: Sequence[Config] = ()

    def __init__(self, options: FoldOptions, given: Mapping[str, Any], legacy: bool) -> None:
        """One that began under the `legacy` rules for data keeps them."""
        self._options, self._given = options, dict(given)
        if not self._given.get("output"):
            raise InputError("--output is required: the folder for the folds.")
        if self._given.get("prepared_data"):
            raise InputError("--prepared-data has a vocabulary from all of its pairs. Give the text itself.")
        if self._given.get("guided_alignment"):
            raise InputError("Cross-validation cannot use --guided-alignment, whose aligner has seen all the folds.")
        if self._given.get("dry_run"):
            raise InputError("--dry-run is for sockeye-lite-train. Give it the same flags, without those of the folds.")
        if connect().size > 1:
            raise InputError("Cross-validation runs as one process. Start it without mpiexec.")
        self.output, self.overwrite = Path(self._given.pop("output")), self._given.pop("overwrite_output", False)
        self.limits = Limits.pick(self._given)
        self._data = RunDataOptions.pick({**self._given, "legacy": legacy})
        text = self._data.text()
        for path in options.groups:
            text.pipes.add(path)
        validation = self._data.validation_text(text.pipes)
        if not self._data.monitor:
            warn_of_idle_table_flags(self._data, [text, validation] if validation else [text])
        self._text = GroupedText.read(text, options.groups)
        named = PromptOptions() if legacy else text.languages_for(PromptOptions())
        self._languages = {name: code for name, code in named.given().items() if code}  # no fold's file names them
        direction = named.source_lang or "", named.target_lang or ""
        self._validation = validation.expecting(direction).columns() if validation else None
        self._folds = self._text.assign_folds(options.folds, options.fold_seed)
        for _, tested in self.parts():  # what would stop a later fold is refused now
            self._split(tested)

    def identity(self) -> dict[str, Any]:
        """Returns the settings that all folds must share to be comparable, by their names in a message."""
        free = {*options_by_name([Limits, DeviceOptions, SaveOptions, ParallelOptions]), *_TEXT_OPTIONS, *_HARMLESS}
        flags = {
            each.flag: _as_typed(each, self._given[name])
            for name, each in options_by_name(all_groups()).items()
            if name in self._given.keys() - free and self._given[name] != each.parse(each.default)
        }
        return {
            "--folds": self._options.folds,
            "--fold-seed": self._options.fold_seed,
            "the training data": fingerprint(self._text.columns),
            "the validation data": self._validation and fingerprint(self._validation),
            "--groups": fingerprint([self._text.groups.tolist()]) if self._options.groups else None,
            "--validation-split": self._data.validation_split,
            **flags,
        }

    def parts(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yields the name of each run, and a mask of the pairs that it must not see."""
        for number in range(self._options.folds):
            yield f"fold-{number + 1}", self._folds == number
        if self._options.final_model:
            yield _FINAL_NAME, np.full(len(self._text), False)

    def rehearse(self) -> None:
        """Makes the first fold's checks in a temporary folder, so that a bad flag destroys no earlier results."""
        with tempfile.TemporaryDirectory() as folder:
            train.dry_run(self.prepare(Path(folder), self._folds == 0))

    def _split(self, tested: np.ndarray) -> dict[str, Columns]:
        """Returns the texts of a run by name. A final model holds out its own pairs, so that it can end on them too."""
        if self._validation:
            return {"train": self._text.take(~tested), "validation": self._validation}
        if not (tested.any() or self._options.groups or self._data.legacy or self._data.validation_split):
            return {"train": self._text.columns}
        held = self._text.hold_out(~tested, self._data.validation_split, self._options.fold_seed)
        return {"train": self._text.take(~tested & ~held), "validation": self._text.take(held)}

    def prepare(self, folder: Path, tested: np.ndarray) -> dict[str, Any]:
        """Writes a run's text, and returns its options."""
        replaced = (*_TEXT_OPTIONS, *(() if self._data.monitor else _TABLE_OPTIONS))
        options = {name: value for name, value in self._given.items() if name not in replaced}
        files.make_folder(folder)
        files.remove(folder / _RESULT_NAME)
        for name, columns in self._split(tested).items():
            prefix = "validation_" * (name == "validation")
            source, target, *factors = _write_columns(folder, name, columns)
            options |= {f"{prefix}source": source, f"{prefix}target": target, f"{prefix}source_factors": factors}
        model = folder / _MODEL_NAME
        if model.exists() and not RunFolder(model, overwrite=True).own_files():  # it holds only the user's files
            options["overwrite_output"] = True
        return {**options, **self._languages, "config": self.configs, "output": model}

    def test(self, folder: Path, tested: np.ndarray) -> FoldResult:
        """Scores a fold's best checkpoint on its test pairs."""
        words, targets, *factors = columns = self._text.take(tested)
        sources = list(map(_with_factors, words, *factors)) if factors else words
        translator = Translator.load(folder / _MODEL_NAME, **DeviceOptions.pick(self._given).plain())
        references = [targets] if self._data.legacy else _references(sources, targets)
        outputs, nll = translator.translate(sources), np.concatenate(translator.score_tokens(sources, references[0]))
        scores = metrics.text_scores(outputs, *references, tokenize=ValidationOptions.pick(self._given).bleu_tokenizer)
        values = {name: score.value for name, score in scores.items()}
        result = FoldResult(len(sources), {"perplexity": metrics.perplexity(nll.sum(), len(nll)), **values})
        _write_columns(folder, "test", columns)
        _write_lines(folder / "test.output", outputs)
        _write_json(folder / _RESULT_NAME, {"limits": self.limits.plain(), **vars(result)})
        logger.info("Tested %s: %s", folder, " ".join(f"{name}={value:.4g}" for name, value in result.scores.items()))
        return result


def _references(sources: Sequence[str], targets: Sequence[str]) -> list[list[str]]:
    """Returns columns of references: each pair's own first, then the other targets of its source, or blanks."""
    own, by_source = variants(targets), defaultdict[str, dict[str, None]](dict)
    for source, each in zip(sources, own, strict=True):
        by_source[source] |= dict.fromkeys(each)
    rows = (dict.fromkeys([each[0], *by_source[source]]) for source, each in zip(sources, own, strict=True))
    return metrics.reference_columns(rows)


def _with_factors(*lines: str) -> str:
    return " ".join(map(FACTOR_SEPARATOR.join, zip(*map(str.split, lines), strict=True)))


def _stored_result(folder: Path, limits: Limits) -> FoldResult | None:
    """Returns a fold's earlier result, unless the limits have changed and it may have more to train."""
    with contextlib.suppress(InputError, KeyError):  # it is measured again
        stored = _read_json(folder / _RESULT_NAME)
        if stored["limits"] == limits.plain():
            return FoldResult(stored["pairs"], stored["scores"])
    return None


@contextlib.contextmanager
def _claimed(output: Path, record: dict[str, Any], *, overwrite: bool) -> Iterator[None]:
    """Locks the folder for one cross-validation. If a new one is refused by its first fold, nothing is left."""
    marker, lock = output / _IDENTITY_NAME, FolderLock(output)
    try:
        with files.reading(output):
            names = sorted(set(os.listdir(output)) - {_LOCK_NAME, "lost+found", _IDENTITY_NAME + files.PARTIAL_SUFFIX})
        if names and _IDENTITY_NAME not in names:
            raise InputError(f"{output} holds {name_some(names)}, but no cross-validation. Choose another --output.")
        if _has_begun(output) and not overwrite:
            _require_same(_read_json(marker), record["identity"])
        else:
            _clear(output)
        _write_json(marker, record)
        try:
            yield
        except InputError:
            if not _has_begun(output):
                _clear(output)
            raise
    finally:
        lock.release(undo=not marker.exists())


def _has_begun(output: Path) -> bool:
    return any(output.glob(f"*/{_MODEL_NAME}/{C.TRAINING_STATE_DIRNAME}*")) or any(output.glob(f"*/{_RESULT_NAME}"))


def _own_files(output: Path) -> list[Path]:
    """Returns what a cross-validation has written into its parts' folders."""
    parts = [path for path in output.glob("*") if _PART_NAME.fullmatch(path.name)]
    models = (RunFolder(part / _MODEL_NAME, overwrite=True).own_files() for part in parts)
    locks = (part / _MODEL_NAME / _LOCK_NAME for part in parts)
    return [*itertools.chain(*models, locks, *(parts_of(part, _WRITTEN_IN_A_PART) for part in parts))]


def _clear(output: Path) -> None:
    """Removes a cross-validation. A folder stays if the user has put a file of their own into it."""
    own = _own_files(output)
    for path in own:
        files.remove(path)
    for folder in sorted({each for path in own for each in path.parents if output in each.parents}, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
    files.remove(output / _IDENTITY_NAME)


def _require_same(stored: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
    earlier = stored.get("identity", {})
    for name in {**identity, **earlier}:
        old, new = (each.get(name) for each in (earlier, identity))
        if old != new:
            raise InputError(
                f"The cross-validation in --output cannot be resumed: {name} was {_shown(old)} and is now "
                f"{_shown(new)}. Restore it, or choose another --output."
            )


def _shown(value: object) -> object:
    return "not given" if value is None else value


def _write_columns(folder: Path, name: str, columns: Columns) -> list[Path]:
    sides = ["source", "target", *(f"factor-{number}" for number in range(1, len(columns) - 1))]
    return [_write_lines(folder / f"{name}.{side}", lines) for side, lines in zip(sides, columns, strict=True)]


def _write_lines(path: Path, lines: Iterable[str]) -> Path:
    files.write_if_changed(path, "".join(line + "\n" for line in lines).encode())
    return path


def _write_json(path: Path, values: Mapping[str, Any]) -> None:
    _write_lines(path, [json.dumps({"format": FOLDS_FORMAT, **values}, indent=1)])


def _read_json(path: Path) -> dict[str, Any]:
    stored = None
    content = files.read_bytes(path)
    with contextlib.suppress(ValueError):
        stored = json.loads(content)
    if not isinstance(stored, dict) or "format" not in stored:
        raise InputError(f"{path} is damaged. Choose another --output, or begin again with --overwrite-output.")
    return upgrade_folds(stored, path)
