"""Loads the models that are served, and finds the one for a pair of languages."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.inference import Translator
from sockeye_lite.tokenization.languages import common_languages, language_name, language_tag, matches, same_language
from sockeye_lite.tools.serving.options import Refusal

LANGUAGE_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_@-]{0,34}")
AUTO = "auto"
_OWN_OPTIONS = ("source_prefix", "glossary")
_LISTED_AS = {"zh": "zh-Hans"}  # as LibreTranslate does. Weblate would ask a listed zh for Traditional Chinese too


class LanguagePair(str):
    """Two language codes, as in en:de."""

    def __init__(self, text: str) -> None:
        self.source, _, self.target = text.partition(":")
        if not (LANGUAGE_CODE.fullmatch(self.source) and LANGUAGE_CODE.fullmatch(self.target)):
            raise ValueError("two language codes, as in en:de")


@dataclass(frozen=True, eq=False)
class ServedModel:
    path: str
    translator: Translator
    source: str | None  # None stands for any language
    target: str | None

    @property
    def title(self) -> str:
        return " to ".join(language_name(code) if code else "any language" for code in (self.source, self.target))


def load_models(paths: Sequence[str], pairs: Sequence[LanguagePair], options: Mapping[str, Any]) -> list[ServedModel]:
    """Loads each model for its pair of languages.

    `options` are those of `Translator.load`, but the prefix and the glossary are lists with one item for each model.
    """
    if pairs and options.keys() & {"source_lang", "target_lang"}:
        raise InputError("Give either --language-pairs, or --source-lang and --target-lang.")
    if pairs and len(paths) not in (1, len(pairs)):
        raise InputError(f"--language-pairs needs one pair for each of the {len(paths)} models.")
    languages = [{"source_lang": pair.source, "target_lang": pair.target} for pair in pairs] or [{}] * len(paths)
    paths = list(paths) * (len(languages) // len(paths))
    models: list[ServedModel] = []
    options = {**options, "shares_memory": True} if len(paths) > 1 else options
    for path, settings, chosen in zip(paths, _for_each_model(options, len(paths)), languages, strict=True):
        try:
            loaded = _load(path, settings | chosen)
        except InputError as error:
            if not chosen:
                raise
            raise InputError(f"{path}, for {':'.join(chosen.values())} of --language-pairs: {error}") from None
        for model in loaded:
            if len(paths) > 1 and not (model.source and model.target):
                raise InputError(f"{path} does not know its languages. Give --language-pairs, with one for each model.")
            for other in models:
                _require_distinct(model, other)
            models.append(model)
    return models


def _for_each_model(options: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Returns the options of each model. One model's prefix or glossary would spoil what the others write."""
    settings = [{name: value for name, value in options.items() if name not in _OWN_OPTIONS} for _ in range(count)]
    for name in filter(options.get, _OWN_OPTIONS):
        if len(options[name]) != count:
            raise InputError(
                f"{flag_of(name)} takes one value for each model or pair of languages, in their order: {count} here, "
                f"not {len(options[name])}. Give '' for a model that needs none, and quote a value with spaces."
            )
        for each, value in zip(settings, options[name], strict=True):
            if value or count == 1:  # alone, an empty prefix removes the model's own, as in translate
                each[name] = value
    return settings


def _require_distinct(model: ServedModel, other: ServedModel) -> None:
    if model.source != other.source:
        return
    if model.target == other.target:
        raise InputError(f"Two models translate {model.title}. Each needs a pair of languages of its own.")
    first, second = (
        (each.path, each.translator.tokenizers.prefixed(["text"]), each.translator.tokenizers.frames())
        for each in (model, other)
    )
    if first == second and not same_language(model.target or "", other.target or ""):
        raise InputError(
            f"{model.path} would write the same text for {other.title} as for {model.title}. Leave out one of these "
            "pairs, or tell them apart with a --source-prefix for each."
        )


def _load(path: str, options: Mapping[str, Any]) -> list[ServedModel]:
    """One of our own models serves each of its target languages, unless `options` name one."""

    def is_news(record: logging.LogRecord) -> bool:
        return "has no language codes" not in record.getMessage()  # here, languages also choose the model

    (prompting := logging.getLogger("sockeye_lite.inference.prompting")).addFilter(is_news)
    try:
        translator = Translator.load(path, **options)
    finally:
        prompting.removeFilter(is_news)
    tokenizers = translator.tokenizers
    if tokenizers.missing_tag_warning(["text"]):
        if not tokenizers.source.pretrained:
            own = ({**options, "target_lang": code, "shares_memory": True} for code in tokenizers.source.tags)
            return [model for each in own for model in _load(path, each)]
        codes = ", ".join(sorted(tokenizers.source.tags))
        raise InputError(f"{path} writes several languages: {codes}. Choose among them with --language-pairs.")
    translator.warm_up()
    source, target = tokenizers.prompt.source_lang, tokenizers.prompt.target_lang
    return [ServedModel(path, translator, source and language_tag(source), target and language_tag(target))]


def choose_model(models: Sequence[ServedModel], source: str, target: str) -> ServedModel:
    """Returns the one model that fits a request. pt-BR finds a model for pt, unless another is for pt-BR itself."""
    fitting = [each for each in models if _fits(target, each.target) and (source == AUTO or _fits(source, each.source))]
    if len(fitting) > 1:
        fitting = [each for each in fitting if each.target == language_tag(target)] or fitting
        fitting = [each for each in fitting if each.source == language_tag(source)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    pairs = ", ".join(f"{each.source or 'any'} to {each.target or 'any'}" for each in fitting or models)
    if fitting:
        raise Refusal(400, f"Several models fit {source} to {target}. Ask for one of these: {pairs}.")
    raise Refusal(400, f"{source} to {target} is not supported. This server translates {pairs}.")


def _fits(wanted: str, code: str | None) -> bool:
    return code is None or wanted == code or matches(wanted, code)


def list_languages(models: Sequence[ServedModel]) -> list[dict[str, Any]]:
    """Returns each language with its targets. Clients ask only for listed ones, so "any" lists all common languages."""
    targets: dict[str, set[str]] = {}
    for model in models:
        sources, reached = (
            [_LISTED_AS.get(code, code)] if code else common_languages() for code in (model.source, model.target)
        )
        for code in (*sources, *reached):
            targets.setdefault(code, set()).update(reached if code in sources else ())
    return [{"code": code, "name": language_name(code), "targets": sorted(targets[code])} for code in sorted(targets)]
