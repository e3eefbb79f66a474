"""`fit` and `load`: the commands' own path, for notebooks and scripts."""

import contextlib
import csv
import logging
import numbers
import os
import signal
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from sockeye_lite import constants as C
from sockeye_lite import train
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.log_file import logged_to_stderr
from sockeye_lite.core.options import flags_by_name, parse_values
from sockeye_lite.core.plugins import PluginOptions, import_plugins
from sockeye_lite.data_io.files.columns import find_header, inflection_columns
from sockeye_lite.data_io.files.lexicon import variants
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.inference import Translator
from sockeye_lite.metrics import as_record, reference_columns, text_scores
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from sockeye_lite.tools import export
from sockeye_lite.training.extensions.progress import TrainingProgress
from sockeye_lite.training.history import read_metrics

_COUNTS = ("updates", "epoch", "samples", "skipped-updates")
Data = StrPath | Iterable[Any]  # a path, two paths, (source, target) pairs, or a table such as a DataFrame


def fit(data: Data, output: StrPath, *, validation: Data | None = None, quiet: bool = False, **flags: Any) -> "Model":
    """Trains a model in the folder `output`, or resumes the run that it holds, and returns the model.

    `flags` are those of sockeye-lite-train, such as `time_budget="10m"`. Without `validation`, pairs are held out.
    """
    if flags.get("dry_run"):
        raise InputError("fit always trains. For a dry run, call sockeye_lite.train.dry_run.")
    with logged_to_stderr(logging.WARNING if quiet else logging.INFO), contextlib.ExitStack() as stack:
        for prefix, given in {"": data, **({} if validation is None else {"validation_": validation})}.items():
            files = stack.enter_context(_as_files(given, flags))
            names = ["parallel"] if len(files) == 1 else ["source", "target"]
            flags |= {prefix + name: path for name, path in zip(names, files, strict=True)}
        trainer = train.run({**flags, "output": output}, extensions=[TrainingProgress(live=not quiet)])
    if not trainer.finished:
        raise KeyboardInterrupt if trainer.signal == signal.SIGINT else SystemExit(128 + trainer.signal)
    return load(output, **{name: flags[name] for name in flags.keys() & {"threads", "kernels", "use_cpu"}})


def load(path: StrPath | Sequence[StrPath], **flags: Any) -> "Model":
    """Returns the model at anything that -m takes. `flags` are those of sockeye-lite-translate."""
    import_plugins(PluginOptions.pick(flags).plugin)
    return Model(path, {name: value for name, value in flags.items() if name != "plugin"})


class Model:
    """A trained model. `translator` has what goes beyond its methods, such as n-best lists and alignments."""

    def __init__(self, path: StrPath | Sequence[StrPath], flags: Mapping[str, Any]) -> None:
        self._paths = [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
        self._prompt, self._checkpoints = PromptOptions.pick(flags).given(), flags.get("checkpoints") or [None]
        self.translator = Translator.load(self._paths, **flags)

    @overload
    def translate(self, text: str, **flags: Any) -> str: ...
    @overload
    def translate(self, text: Iterable[Any], **flags: Any) -> list[str]: ...
    def translate(self, text: str | Iterable[Any], **flags: Any) -> str | list[str]:
        """Returns the translation of a text, or a list for several. A text's line breaks stay where they are.

        A model of words also takes a table, or rows such as ("walk", "V;PST").
        """
        texts = [text] if isinstance(text, str) else self._texts(text)
        lines = [[each] if self.translator.remembers_whole(each) else each.split("\n") for each in texts]
        outputs = iter(self.translator.translate([line for each in lines for line in each], **flags))
        results = ["\n".join(next(outputs) for _ in each) for each in lines]
        return results[0] if isinstance(text, str) else results

    def learn(self, source: str, target: str) -> None:
        """Adds an approved pair to the memory at once. It lasts only as long as this object."""
        self.translator.learn(self._texts([source])[0], _text_of(target, "The target"))

    def _texts(self, data: Iterable[Any]) -> list[str]:
        is_table = isinstance(data, Mapping) or hasattr(data, "columns")
        items = list(_table_of(data)[1] if is_table else data)
        if not (self.translator.reads_rows and items and isinstance(items[0], list | tuple | Mapping)):
            if is_table and items and len(items[0]) > 1:
                raise InputError("The data is a table. Pass only the column that is to be translated.")
            return [_text_of(each[0] if is_table else each, f"Text {n}") for n, each in enumerate(items, 1)]
        rows = (row.values() if isinstance(row, Mapping) else row for row in items)
        return ["\t".join(cell if isinstance(cell, str) else "" for cell in row) for row in rows]

    def evaluate(self, data: Data, **flags: Any) -> dict[str, Any]:
        """Translates the sources of `data`, and returns the scores as `sockeye-lite-evaluate --json` names them.

        `flags` say how the data is read, as `parallel_columns` does.
        """
        options = ParallelOptions.pick(parse_values(flags, flags_by_name([ParallelOptions])))
        with _as_files(data, flags) as files:
            sources, targets = ParallelText(files, options).for_model(self.translator.tokenizers).columns()
        pairs = [pair for pair in zip(sources, targets, strict=True) if any(map(str.strip, pair))]
        if not pairs:
            raise InputError("There is no pair to evaluate on.")
        outputs = self.translator.translate([source for source, _ in pairs])
        return as_record(text_scores(outputs, *reference_columns(variants([target for _, target in pairs]))))

    def fine_tune(self, data: Data, output: StrPath, **flags: Any) -> "Model":
        """Adapts a copy of the model to `data`, as `fit` does, and returns it."""
        path, number = self._path("fine-tuned"), self._checkpoints[0]
        parent = path if number is None else Path(path, C.PARAMS_NAME.format(number))
        return fit(data, output, **{"params": parent, **self._prompt, **flags})

    def export(self, path: StrPath, format: str = "ctranslate2", **flags: Any) -> None:
        """Writes the model for another program. `flags` are those of sockeye-lite-export."""
        own = {"model": self._path("exported"), "checkpoint": self._checkpoints[0], "output": path, "format": format}
        with logged_to_stderr(logging.WARNING):
            export.export(parse_values(own | self._prompt | flags, flags_by_name(export.groups())))

    @property
    def history(self) -> list[dict[str, Any]]:
        """One row for each checkpoint of the run that made the model, ready for a DataFrame."""
        path = Path(self._paths[0], C.METRICS_NAME)
        return [
            {"checkpoint": each.number} | {key: int(n) if key in _COUNTS else n for key, n in each.values.items()}
            for each in (read_metrics(path) if path.is_file() else ())
        ]

    def __repr__(self) -> str:
        prompt, configs = self.translator.tokenizers.prompt, self.translator.configs
        facts = ["reads words" if self.translator.translates_words else "reads sentences"]
        facts += [f"{prompt.source_lang or '?'} to {prompt.target_lang}"] if prompt.target_lang else []
        kinds = " and ".join(
            sorted({kind for each in configs for kind in (each.options.encoder, each.options.decoder)})
        )
        facts += [f"an ensemble of {len(configs)} ({kinds})" if len(configs) > 1 else kinds]
        facts += [
            f"{sum(each.size for config in configs for each in Network(config).parameters.values()):,} parameters"
        ]
        facts += [f"trained for {row['updates']:,} updates" for row in self.history[-1:] if "updates" in row]
        return f"<Model {' + '.join(self._paths)}: {', '.join(facts)}>"

    def _path(self, action: str) -> str:
        if len(self._paths) > 1:
            raise InputError(f"Models from several folders cannot be {action} together. Load one of them.")
        return self._paths[0]


@contextlib.contextmanager
def _as_files(data: Data, flags: Mapping[str, Any]) -> Iterator[list[str]]:
    """Gives the paths of `data`. Pairs in memory lie in a temporary table meanwhile, and so in no model folder."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if (
        isinstance(paths, list | tuple)
        and len(paths) in (1, 2)
        and all(isinstance(p, str | os.PathLike) for p in paths)
    ):
        yield list(map(os.fspath, paths))
        return
    titles, rows = _table_of(data)
    chosen = [number for side in ParallelOptions.pick(flags).parallel_columns or () for number in side.numbers]
    header = None if chosen else find_header(["\t".join(titles)], None)
    rows = list(rows)
    texts = [list(map(str, row)) for row in rows[:1000]]
    if inflections := not chosen and inflection_columns(texts, [title.lower() for title in titles]):
        chosen = [number for side in inflections for number in side.numbers]
    if not (chosen or len(titles) == 2 or (header and (header.sides or header.languages))):
        raise InputError(
            f"The data has the columns {name_some(titles, 9)}. Which are source and target? "
            'Pass only those two, or name them, as in parallel_columns="1:2".'
        )
    needed = chosen or (header and header.sides) or (range(1, 3) if len(titles) == 2 else ())
    with tempfile.TemporaryDirectory() as folder:
        with open(
            path := os.path.join(folder, "data.csv"), "w", encoding="utf-8", errors="replace", newline=""
        ) as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            if inflections:
                roles = dict(zip(chosen, ("lemma", "features", "form"), strict=True))
                writer.writerow(roles.get(number, "") for number in range(1, len(titles) + 1))
            else:
                writer.writerow(titles if header else ["source", "target", *titles[2:]])
            for number, cells in enumerate(rows, 1):
                if len(cells) != len(titles):
                    raise InputError(f"Row {number} of the data has {len(cells)} cell(s), not {len(titles)}.")
                writer.writerow(
                    _text_of(cell, f"Row {number} of the data, column {titles[column - 1]},")
                    if column in needed or isinstance(cell, str)
                    else ""
                    for column, cell in enumerate(cells, 1)
                )
        yield [path]


def _table_of(data: Any) -> tuple[list[str], Iterable[Sequence[Any]]]:
    """Returns the titles and the rows of a DataFrame, a mapping of columns, or a sequence of rows or records."""
    data = data.to_pydict() if hasattr(data, "to_pydict") else data  # Arrow
    names = list(data if isinstance(data, Mapping) else getattr(data, "columns", ()))
    if names:
        columns = [list(data[name]) for name in names]
        if len(set(map(len, columns))) > 1:
            raise InputError("The columns of the data differ in length.")
        return list(map(str, names)), zip(*columns, strict=True)
    rows = list(data)
    if not rows or any(isinstance(row, str | bytes) or not isinstance(row, Iterable) for row in rows):
        raise InputError(
            "The data must be a path, two paths, a table, or (source, target) pairs, of which it has none."
        )
    if isinstance(rows[0], Mapping):
        return list(map(str, rows[0])), ([row.get(key) for key in rows[0]] for row in rows)
    rows = list(map(list, rows))
    if len(rows) == 2 and len(rows[0]) == len(rows[1]) > 3:
        raise InputError("The data seems to be a list of sources and one of targets. Pass zip(sources, targets).")
    return [str(number) for number in range(1, len(rows[0]) + 1)], rows


def _text_of(cell: object, place: str) -> str:
    if isinstance(cell, str | numbers.Integral):
        return str(cell)
    if cell is None or str(cell).lower() in ("nan", "<na>", "nat"):
        raise InputError(
            f"{place} is missing. Drop such rows, as with dropna(). pandas also takes words such as 'null' and 'NA' "
            "for missing, unless it reads with keep_default_na=False."
        )
    raise InputError(f"{place} holds {cell!r:.40}, which is no text. Convert it with str.")
