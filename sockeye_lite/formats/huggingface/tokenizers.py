"""Makes our tokenizers for a Hugging Face model: its family's conventions, and one entry for each embedding row."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.tokenizer_files import NEW_LANGUAGE_PREFIX, Pieces, TokenizerFiles
from sockeye_lite.tokenization.pretrained import REGION_CODE, SCRIPT_CODE, Conventions, fill_rows, language_tags
from sockeye_lite.tokenization.prompt import PromptOptions
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab

logger = logging.getLogger(__name__)

# Each family by the name of its tokenizer class, without Tokenizer or TokenizerFast.
_FAMILIES = {
    **{"Marian": "marian", "T5": "t5", "MT5": "t5", "ByT5": "byt5", "Bart": "bart", "Roberta": "bart"},
    **{"MBart": "mbart", "MBart50": "mbart50", "M2M100": "m2m100", "Nllb": "nllb"},
}
# What a language's token looks like. The group is its code.
_LANGUAGE_TOKENS = {
    "mbart": f"({REGION_CODE.pattern})",
    "mbart50": f"({REGION_CODE.pattern})",
    "m2m100": "__([a-z][\\w-]*)__",
    "nllb": f"({SCRIPT_CODE.pattern})",
}


def read_tokenizers(
    files: Mapping[str, bytes], folder: Path, config: Config, generation: Mapping[str, Any], rows: tuple[int, int]
) -> TokenizerSet:
    """Returns tokenizers with `rows` entries for source and target. `generation` is generation_config.json."""
    try:
        return _Builder(TokenizerFiles(files, folder), config, generation).build(rows)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(f"The tokenizer files in {folder} are damaged ({type(error).__name__}: {error}).") from None


class _Builder:
    def __init__(self, files: TokenizerFiles, config: Config, generation: Mapping[str, Any]) -> None:
        self._files, self._config = files, config
        self._ids = config.values | {key: value for key, value in generation.items() if value is not None}
        self._family = self._choose_family()

    def _choose_family(self) -> str:
        name = self._files.config.get("tokenizer_class") or self._config.values.get("tokenizer_class")
        if not name:
            by_files = "m2m100" if "vocab.json" in self._files.files else "nllb"
            return {"mt5": "t5", "m2m_100": by_files}.get(self._config.model_type, self._config.model_type)
        if (short := re.sub("Tokenizer(Fast)?$", "", name)) not in _FAMILIES:
            raise InputError(
                f"{self._files.folder} has the tokenizer_class {name}. "
                f"These can be opened: {', '.join(f'{each}Tokenizer' for each in _FAMILIES)}."
            )
        return _FAMILIES[short]

    def build(self, rows: tuple[int, int]) -> TokenizerSet:
        files, family = self._files, self._family
        if family == "marian":
            source, target = files.marian("source"), files.marian("target")
        else:
            readers = {"t5": files.t5, "byt5": files.byt5, "bart": files.bart, "m2m100": files.m2m100}
            source = target = readers[family]() if family in readers else files.fairseq(family)
        languages = self._languages(source, rows[0])
        tokenizers = TokenizerSet(
            self._tokenizer(source, rows[0], languages, "source"),
            self._tokenizer(target, rows[1], {} if family == "marian" else languages, "target"),
            prompt=self._default_languages(languages, target) if family in _LANGUAGE_TOKENS else PromptOptions(),
        )
        if family == "marian":
            named = (str(files.config.get(key) or "") for key in ("source_lang", "target_lang"))
            tokenizers = tokenizers.with_published_languages(*named)
        prefix = self._config.get("prefix", str, "")
        tag, after_tag = tokenizers.source.split_tag(prefix)
        is_default = tokenizers.prefixed(["."])[0] == f"{tag} ."  # in the prefix, it would overrule --target-lang
        return tokenizers.with_prompt(PromptOptions(source_prefix=after_tag if is_default else prefix))

    def _languages(self, pieces: Pieces, rows: int) -> dict[str, str]:
        tokens = [token for number, token in sorted(pieces.tokens.items()) if number < rows]
        if self._family == "marian":
            return language_tags(tokens)
        pattern = re.compile(_LANGUAGE_TOKENS.get(self._family, "(?!)"))
        marked = pieces.controls | pieces.added
        languages = {match[1]: token for token in tokens if token in marked and (match := pattern.fullmatch(token))}
        if self._family in _LANGUAGE_TOKENS and not languages:
            raise InputError(
                f"{self._files.folder} is incomplete: its tokenizer files lack the ids of the language codes."
            )
        return languages

    def _default_languages(self, languages: Mapping[str, str], target: Pieces) -> PromptOptions:
        """A model that was tuned for one direction forces its target's code, or starts from it."""
        codes = {token: code for code, token in languages.items()}
        keys = ("forced_bos_token_id", "decoder_start_token_id")
        forced = [codes.get(target.tokens.get(self._ids.get(key, -1), "")) for key in keys]
        settings = self._files.config
        source, named = (
            settings.get(key) or settings.get(NEW_LANGUAGE_PREFIX + key) for key in ("src_lang", "tgt_lang")
        )
        return PromptOptions(
            source_lang=source if source in languages else None,
            target_lang=next((code for code in (*forced, named) if code in languages), None),
        )

    def _tokenizer(self, pieces: Pieces, rows: int, languages: dict[str, str], side: str) -> Tokenizer:
        folder, family = self._files.folder, self._family
        if lost := [
            token for number, token in pieces.tokens.items() if number >= rows and token not in pieces.controls
        ]:
            logger.warning("%s has no embedding for %s, so they are read as <unk>.", folder, name_some(lost))
        entries = fill_rows(pieces.tokens, rows)
        "".join(entries).encode()  # lone surrogates could never be written again
        # A legacy NLLB tokenizer also puts the target's code last, but the model was trained to write it first.
        legacy = family == "nllb" and side == "source" and self._files.config.get("legacy_behaviour")
        added = 1 + (family == "bart" or family in _LANGUAGE_TOKENS)
        has_last_position = self._config.model_type in ("marian", "bart", "mbart")
        conventions = Conventions(
            start_token="<s>" if family == "bart" else None,
            language_tokens=languages,
            language_place="after" if family == "mbart" or legacy else "before",
            added_tokens=sorted(pieces.added),
            control_tokens=sorted(pieces.controls - {"<unk>"}),
            max_tokens=max(1, self._config.positions - added) if has_last_position else None,
        )
        if (family, side) == ("marian", "source"):
            conventions = dataclasses.replace(conventions, language_place="tag")
        try:
            return pieces.kind(Vocab(entries, self._special(entries, side)), pieces.model, vars(conventions))
        except InputError as error:
            raise InputError(f"The tokenizer in {folder}: {error}") from None

    def _special(self, entries: list[str], side: str) -> SpecialIds:
        for token in ("</s>", "<unk>", *["<s>"] * (self._family == "bart")):
            if token not in entries:
                raise InputError(f"its {side} vocabulary lacks {token}.")
        eos, start = entries.index("</s>"), self._ids["decoder_start_token_id"]
        if side == "target" and self._ids["eos_token_id"] not in (eos, [eos]):
            raise InputError(f"its </s> is {eos}, but the model's eos_token_id is {self._ids['eos_token_id']}.")
        if type(start) is not int or not 0 <= start < self._config.vocab_sizes[1]:
            raise InputError(f"the model's decoder_start_token_id {start} is not in its vocabulary.")
        # mBART starts from a language code, and Marian from a row that it does not have.
        stands_in = self._family == "mbart" or start >= len(entries)
        pad = entries.index("<pad>") if "<pad>" in entries else eos
        return SpecialIds(pad, entries.index("<unk>"), eos if stands_in else start, eos)
