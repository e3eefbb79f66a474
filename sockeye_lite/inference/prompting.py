"""Gives a model the prefix and the languages that the user chose."""

import dataclasses
import logging

from sockeye_lite.core.options import flag_of
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.languages import same_language
from sockeye_lite.tokenization.prompt import PromptOptions
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)


def prompted(model: ModelBundle, options: PromptOptions) -> ModelBundle:
    """Returns the model with this prefix and these languages. Its search is forced to begin with a target's code."""
    tokenizers = model.tokenizers.with_prompt(options)
    _warn_of_idle_options(options, model.tokenizers, tokenizers)
    target = tokenizers.frames()[1]
    forced = {"forced_tokens": target.before} if target.language in target.before else {}
    return dataclasses.replace(model, tokenizers=tokenizers, generation={**model.generation, **forced})


def _warn_of_idle_options(options: PromptOptions, stored: TokenizerSet, tokenizers: TokenizerSet) -> None:
    source, target = tokenizers.frames()
    has_codes = {
        "source_lang": source.language is not None,
        "target_lang": target.language is not None or bool(tokenizers.source.tags),
    }
    for name, used in has_codes.items():
        given, own = getattr(options, name), getattr(stored.prompt, name)
        if given and not used and not (own and same_language(own, given)):
            reason = f"was trained for {own}" if own else "has no language codes"
            logger.warning("%s %s has no effect on the translation: the model %s.", flag_of(name), given, reason)
    tokens = tokenizers.source.tokenize(options.source_prefix or "")
    if tokenizers.source.special.unk in tokenizers.source_vocab.encode(tokens):
        logger.warning("The model does not know all tokens of --source-prefix '%s'.", options.source_prefix)
