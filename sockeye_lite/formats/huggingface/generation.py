"""Converts between transformers' generation settings and a bundle's `generation`, its defaults for the search.

transformers' lengths count the start token, and `max_length` a forced </s> too. Ours count neither.
"""

import json
import logging
from collections.abc import Mapping
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.vocab import SpecialIds

logger = logging.getLogger(__name__)

_DEFAULT_TOP_K = 50
# Settings that have another name here at most: our name, the type, and the value that has no effect.
_RENAMED: dict[str, tuple[str, type, float]] = {
    "length_penalty": ("length_penalty_alpha", float, 1.0),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", int, 0),
    "repetition_penalty": ("repetition_penalty", float, 1.0),
}
EXPORTED_SETTINGS = (
    *("beam_size", "sample", "softmax_temperature", "min_output_length", "max_output_length", "forced_tokens"),
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", *(name for name, _, _ in _RENAMED.values())),
)
# Settings that change transformers' output and that we lack, each with the value that has no effect.
_UNSUPPORTED = {
    "num_return_sequences": 1,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "token_healing": False,
    **dict.fromkeys(("sequence_bias", "exponential_decay_length_penalty", "force_words_ids", "constraints")),
    **dict.fromkeys(("forced_decoder_ids", "stop_strings", "max_time", "dola_layers", "watermarking_config")),
}
_UNSUPPORTED_IN_SAMPLING = {"top_p": 1, "typical_p": 1, "min_p": 0, "top_h": None, "epsilon_cutoff": 0, "eta_cutoff": 0}


def from_generation_config(config: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Returns the `generation` with which our search gives the output of transformers' `generate()`.

    `config` is the content of generation_config.json, or of config.json if that is missing. `origin` names the file.
    Without a maximum length, our input-dependent limit applies: transformers' 20 tokens would cut translations.
    """
    settings = _Settings(config, origin)
    eos, forced_eos = settings.ids("eos_token_id"), settings.ids("forced_eos_token_id")
    if len(set(eos)) > 1:
        raise settings.error("eos_token_id", "one id, since only one token can end a sentence here")
    if forced_eos and set(forced_eos) != set(eos or forced_eos[:1]):
        raise settings.error("forced_eos_token_id", "the same id as eos_token_id")
    early_stopping = config.get("early_stopping") or False
    if early_stopping not in (True, False, "never"):
        raise settings.error("early_stopping", 'true, false or "never"')
    bad_words = [word for word in settings.id_lists("bad_words_ids") if word != eos[:1]]  # a lone </s> is ignored
    id_lists = {
        "forced_tokens": settings.ids("forced_bos_token_id")[:1],
        "suppress_tokens": sorted(
            {*settings.ids("suppress_tokens"), *(word[0] for word in bad_words if len(word) == 1)}
        ),
        "begin_suppress_tokens": settings.ids("begin_suppress_tokens"),
        "bad_words_ids": [" ".join(map(str, word)) for word in bad_words if len(word) > 1],
    }
    generation: dict[str, Any] = {
        "beam_size": settings.number("num_beams", int, 1, minimum=1),
        "beam_rule": "transformers",
        "early_stopping": "never" if early_stopping == "never" else "true" if early_stopping else "false",
        "eos_at_limit": "forced" if forced_eos else "none",
        "suppress_special_tokens": False,
        **_lengths(settings, forces_eos=bool(forced_eos)),
        **{name: ids for name, ids in id_lists.items() if ids},
    }
    for key, (name, kind, neutral) in _RENAMED.items():
        if (value := settings.number(key, kind, neutral)) != neutral:
            generation[name] = value
    if config.get("renormalize_logits") is True:
        generation["renormalize_logits"] = True
    unsupported: dict[str, Any] = dict(_UNSUPPORTED)
    if config.get("do_sample") and generation["beam_size"] == 1:
        generation["sample"] = settings.number("top_k", int, _DEFAULT_TOP_K, minimum=0)
        generation["softmax_temperature"] = settings.number("temperature", float, 1.0)
        unsupported |= _UNSUPPORTED_IN_SAMPLING
    else:
        unsupported["do_sample"] = False  # sampling within a beam search
    if ignored := [key for key, neutral in unsupported.items() if config.get(key) not in (None, neutral, [], {})]:
        logger.warning(
            "%s sets %s, which is not supported, so the output may differ from transformers'.",
            origin,
            ", ".join(ignored),
        )
    return generation


def _lengths(settings: "_Settings", *, forces_eos: bool) -> dict[str, int]:
    shortest = settings.number("min_new_tokens", int, None, minimum=0)
    if shortest is None:
        shortest = max(settings.number("min_length", int, 0) - 1, 0)
    steps = settings.number("max_new_tokens", int, None, minimum=1 + forces_eos)
    if steps is None and (max_length := settings.number("max_length", int, None, minimum=2 + forces_eos)):
        steps = max_length - 1
    longest = None if steps is None else steps - forces_eos
    lengths = {"min_output_length": min(shortest, longest or shortest), "max_output_length": longest}
    return {name: length for name, length in lengths.items() if length}


class _Settings:
    """Reads values of a parsed JSON file, and refuses those of the wrong kind by name."""

    def __init__(self, config: Mapping[str, Any], origin: str) -> None:
        self._config, self._origin = config, origin

    def error(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self._origin}: {key} must be {wanted}, not {json.dumps(self._config[key]):.60}.")

    def number(self, key: str, kind: type, default: Any, *, minimum: int | None = None) -> Any:
        value = self._config.get(key)
        if value is None:
            return default
        if type(value) not in (int, kind):
            raise self.error(key, "a whole number" if kind is int else "a number")
        if minimum is not None and value < minimum:
            raise self.error(key, f"at least {minimum}")
        return value

    def ids(self, key: str) -> list[int]:
        """Returns a list of ids. The file may have one id, or none, in its place."""
        value = self._config.get(key)
        ids = [] if value is None else value if isinstance(value, list) else [value]
        if not _are_ids(ids):
            raise self.error(key, "a token id or a list of them")
        return list(ids)

    def id_lists(self, key: str) -> list[list[int]]:
        lists = self._config.get(key) or []
        if not isinstance(lists, list) or not all(ids and _are_ids(ids) for ids in lists):
            raise self.error(key, "a list of lists of token ids")
        return lists


def _are_ids(values: Any) -> bool:
    return isinstance(values, list) and all(type(each) is int and each >= 0 for each in values)


def to_generation_config(
    generation: Mapping[str, Any], special: SpecialIds, default_max_output_length: int
) -> dict[str, Any]:
    """Returns the content of a generation_config.json that searches as `generation` does, as nearly as it can.

    Values may be text, as they come from a model folder. `special` are the target's ids. transformers has no limit
    that follows the input, so `default_max_output_length` stands in for ours.
    """
    values = {key: value for key, value in generation.items() if value is not None}
    forced = [int(each) for each in values.get("forced_tokens", ())]
    if len(forced) > 1:
        raise InputError(f"transformers can force only one first token, but the model has the forced_tokens {forced}.")
    forces_eos, samples = values.get("eos_at_limit") != "none", "sample" in values
    beams, shortest = 1 if samples else int(values.get("beam_size", 5)), int(values.get("min_output_length", 0))
    suppressed = {int(each) for each in values.get("suppress_tokens", ())}
    if _is_true(values.get("suppress_special_tokens", True)):
        suppressed.update(special.never_generated)
    bad_words = [[int(each) for each in str(word).split()] for word in values.get("bad_words_ids", ())]
    config = {
        "decoder_start_token_id": special.bos,
        "eos_token_id": special.eos,
        "pad_token_id": special.pad,
        "num_beams": beams,
        "max_length": 1 + int(values.get("max_output_length", default_max_output_length)) + forces_eos,
        "min_length": shortest + 1 if shortest else None,
        "forced_bos_token_id": forced[0] if forced else None,
        "forced_eos_token_id": special.eos if forces_eos else None,
        "bad_words_ids": [[each] for each in sorted(suppressed - {special.eos})] + bad_words or None,
        "suppress_tokens": [special.eos] if special.eos in suppressed else None,  # it cannot be a bad word
        "begin_suppress_tokens": [int(each) for each in values.get("begin_suppress_tokens", ())] or None,
        "renormalize_logits": _is_true(values.get("renormalize_logits")) or None,
        "early_stopping": {"true": True, "never": "never"}.get(values.get("early_stopping", "false")),
        **{key: kind(values[name]) for key, (name, kind, _) in _RENAMED.items() if name in values},
    }
    if beams == 1:  # transformers would warn of them
        config |= {"length_penalty": None, "early_stopping": None}
    if samples:
        temperature = float(values.get("softmax_temperature", 1))
        config |= {"do_sample": True, "top_k": int(values["sample"]), "temperature": temperature}
    elif beams > 1 and float(values.get("softmax_temperature", 1)) != 1:
        logger.warning("transformers has no softmax_temperature in a beam search, so its output may differ.")
    return {key: value for key, value in config.items() if value is not None}


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")
