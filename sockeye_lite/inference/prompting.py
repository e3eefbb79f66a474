"""Gives a model the prefix and the languages that the user chose."""

import dataclasses
import logging
import re

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.languages import language_of_title, same_language
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet

logger = logging.getLogger(__name__)

TRANSLATION_PROMPT = re.compile(r"(?i)translate (?:(?:from )?(\w[\w ]{0,30}?) )?(?:in)?to (\w[\w ]{0,30}):")  # T5's


def prompted(model: ModelBundle, options: PromptOptions) -> ModelBundle:
    """Returns the model with this prefix and these languages. Its search is forced to begin with a target's code."""
    tokenizers = model.tokenizers.with_prompt(options)
    _require_own_languages(options, model.tokenizers, tokenizers)
    tokenizers = tokenizers.with_prompt(_languages_of_prefix(tokenizers.prompt))
    ids = tokenizers.source_vocab.encode(tokenizers.source.tokenize(options.source_prefix or ""))
    if unknown := ids.count(tokenizers.source.special.unk):
        problem = f"The model does not know all tokens of --source-prefix '{options.source_prefix}'."
        if unknown == len(ids):
            raise InputError(problem)
        logger.warning("%s It reads %d of them as <unk>.", problem, unknown)
    target = tokenizers.frames()[1]
    forced = {"forced_tokens": target.before} if target.language in target.before else {}
    return dataclasses.replace(model, tokenizers=tokenizers, generation={**model.generation, **forced})


def _languages_of_prefix(prompt: PromptOptions) -> PromptOptions:
    """Returns the languages that a prefix such as "translate English to German:" names."""
    named = TRANSLATION_PROMPT.match(prompt.source_prefix or "")
    source, target = (language_of_title(each or "") for each in named.groups()) if named else (None, None)
    return PromptOptions(source_lang=source, target_lang=target)


def _require_own_languages(options: PromptOptions, stored: TokenizerSet, tokenizers: TokenizerSet) -> None:
    """Refuses a language that contradicts the model's own, or its prefix, unless a code tells it the language."""
    source, target = tokenizers.frames()
    has_codes = {
        "source_lang": source.language is not None,
        "target_lang": target.language is not None or bool(tokenizers.source.tags),
    }
    named = _languages_of_prefix(tokenizers.prompt)
    for name, used in has_codes.items():
        # Another prefix, such as a language tag, may give the model another task.
        has_own_task = tokenizers.prompt.source_prefix == stored.prompt.source_prefix
        given, own = getattr(options, name), getattr(named, name) or (has_own_task and getattr(stored.prompt, name))
        if given and own and not used and not same_language(own, given):
            verb = "reads" if name == "source_lang" else "writes"
            raise InputError(f"{flag_of(name)} is {given}, but the model {verb} {own}. Leave the flag out.")
        if given and not (own or used):
            logger.warning("%s %s has no effect on the model, which has no language codes.", flag_of(name), given)
