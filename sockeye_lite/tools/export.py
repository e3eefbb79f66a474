"""Exports a model, and says what stays behind."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option, options_by_name, warn_of_idle_options
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.formats import FORMATS, ModelFormat
from sockeye_lite.formats.format import WRITABLE_FORMATS, export_model, source_prefix
from sockeye_lite.formats.loading import load_model
from sockeye_lite.inference.options import HandlingOptions, SearchOptions, parse_generation
from sockeye_lite.inference.processors import require_known_ids
from sockeye_lite.inference.prompting import prompted
from sockeye_lite.inference.text.habits import habits_in_use
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from sockeye_lite.tools.onnx import writer as _  # noqa: F401 (it registers itself)

logger = logging.getLogger(__name__)

# The details of a search, in which each program goes its own way.
_SEARCH_DETAILS = {
    *("beam_rule", "early_stopping", "renormalize_logits", "ensemble_mode", "batch_size", "seed"),
    *("eos_at_limit", "widens_limit", "max_output_length_factor", "max_output_length_num_stds", "bucket_width"),
    *("suppress_special_tokens", "strip_unknown_words", "strip_sentinels"),
}
_WITHOUT_HANDLING: dict[str | None, str] = {
    "sentences": " Split lines into sentences yourself, and check their numbers and placeholders.",
    "words": " Pass one word at a time, in the case and the alphabet of the training data.",
}


@dataclass(frozen=True)
class ExportOptions(Options):
    """Export"""

    model: str | None = option(None, "A model folder, or a params file in one.", aliases=("-m",), path=True)
    checkpoint: int | None = option(None, "Its number. Default: the best.", aliases=("-c",), minimum=0)
    member: int | None = option(None, "Take only this model of an ensemble, counted from 1.", minimum=1)
    output: str | None = option(None, "A new or empty folder, or a new .zip for marian.", aliases=("-o",), path=True)
    format: str = option("ctranslate2", "What to write.", choices=WRITABLE_FORMATS)


def groups() -> list[type[Options]]:
    return [ExportOptions, *FORMATS.options_types(), PromptOptions, PluginOptions]


def export(values: Mapping[str, Any]) -> None:
    """Does what sockeye-lite-export does with these parsed flags."""
    options = ExportOptions.pick(values)
    kind, prompt = FORMATS[options.format], PromptOptions.pick(values)
    writer = kind(kind.options_type.pick(values))
    writer.source = Path(values["model"])
    warn_of_idle_options(values, [writer.options], options_by_name(FORMATS.options_types()))
    model = load_model(values["model"], options.checkpoint, merge=not kind.keeps_adapters)
    if options.member:
        model = _member(model, options.member)
    if kind.keeps_languages:
        model = replace(model, tokenizers=model.tokenizers.with_prompt(prompt))
    elif prompt.given():
        model = prompted(model, prompt)
    generation = parse_generation(model.generation, model.generation_origin)
    require_known_ids(SearchOptions.pick(generation), len(model.tokenizers.target_vocab))
    notes = _notes(model, generation, writer)
    export_model(model, Path(values["output"]), writer)
    logger.info("Wrote %s.", options.output)
    for note in notes:
        logger.warning("%s", note)


def _member(model: ModelBundle, number: int) -> ModelBundle:
    if number > len(model.members):
        raise InputError(f"There is no --member {number}: the model has {len(model.members)}.")
    return model.members[number - 1]


def _notes(model: ModelBundle, generation: Mapping[str, Any], writer: ModelFormat) -> list[str]:
    """Says what `translate` does with this model, and the program that runs the export does not."""
    if writer.is_lossless:
        return []
    prefix, tags, notes = source_prefix(model), model.tokenizers.source.tags, []
    if (prefix or len(tags) > 1) and not writer.is_self_contained:
        wanted = f"'{prefix}'" if prefix else f"a tag such as {min(tags.values())}"
        notes.append(f"The model expects {wanted} and a space before each source, which your own programs must add.")
    searching = {each.name for each in SearchOptions.declared()} - _SEARCH_DETAILS - set(writer.kept_search)
    if lost := [name for name, value in generation.items() if value and name in searching]:
        notes.append(f"These settings of the search stay behind: {', '.join(lost)}.")
    if (handling := HandlingOptions.pick(generation)).text_handling is not False:
        advice = _WITHOUT_HANDLING.get(habits_in_use(handling, model.tokenizers).text_unit, "")
        notes.append(f"Text handling stays behind, so the output is that of `translate --text-handling no`.{advice}")
    return notes
