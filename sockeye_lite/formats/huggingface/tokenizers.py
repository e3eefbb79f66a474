"""Reads the tokenizer files of a Hugging Face folder, and makes our tokenizers with its family's conventions."""

import dataclasses
import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.files import parse_object
from sockeye_lite.tokenization.pretrained import (
    HIDDEN,
    REGION_CODE,
    SCRIPT_CODE,
    ByteLevelBPE,
    ByteTokenizer,
    Conventions,
    JsonTokenizer,
    PretrainedSentencePiece,
    PretrainedTokenizer,
    fill_rows,
    language_tags,
)
from sockeye_lite.tokenization.subwords import load_sentencepiece
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import PromptOptions, TokenizerSet
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab

logger = logging.getLogger(__name__)

SPECIAL_LISTS = ("additional_special_tokens", "extra_special_tokens")  # before transformers 5, and since
NEW_LANGUAGE_PREFIX = "added_"  # before src_lang or tgt_lang, for a code that transformers would fail on
_FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_CONTROLS = {*_FAIRSEQ_SPECIALS, "<mask>"}
# A language's code or tag, or one of the rows with which M2M-100 pads its vocabulary.
_OWN_SPECIAL = re.compile(rf"{REGION_CODE.pattern}|{SCRIPT_CODE.pattern}|__[a-z][\w-]*__|>>.*<<|<?madeupword\d+>?")
_WORD_STEPS = [
    {"type": "WhitespaceSplit"},
    {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always", "split": True},
]

# Older folders do not list their language codes, which follow the pieces in this order.
_MBART_CODES = (
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV my_MM ne_NP nl_XX "
    "ro_RO ru_RU si_LK tr_TR vi_VN zh_CN"
)
_MBART50_CODES = _MBART_CODES + (
    " af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN"
    " te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"
)
_M2M100_CODES = {
    "m2m100": "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi hr "
    "ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or pa pl ps "
    "pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu",
    "wmt21": "en ha is ja cs ru zh de",
}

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


@dataclass
class Pieces:
    """One side's tokenizer, before it is fitted to the rows of a model."""

    kind: type[PretrainedTokenizer]
    model: bytes | None
    tokens: dict[int, str]  # by id
    controls: set[str] = field(default_factory=set)  # the model's own special tokens, which a text never produces
    added: set[str] = field(default_factory=set)  # tokens that are found whole in a text

    def add(self, number: int, token: str, *, special: bool) -> None:
        """A `special` token that someone added to steer the model, such as [TO_DE], must be found in a text too."""
        self.tokens[number] = token
        is_control = token in _CONTROLS or token in self.controls or (special and _OWN_SPECIAL.fullmatch(token))
        (self.controls if is_control else self.added).add(token)


class TokenizerFiles:
    """The tokenizer files of one folder. A family's method returns its `Pieces`."""

    def __init__(self, files: Mapping[str, bytes], folder: Path) -> None:
        self.files, self.folder = files, folder
        self.config = self._json("special_tokens_map.json") | self._json("tokenizer_config.json")

    def marian(self, side: str) -> Pieces:
        separate = side == "target" and self.config.get("separate_vocabs")
        tokens = self._vocab("target_vocab.json" if separate else "vocab.json")
        self._sentencepiece(f"{side}.spm")
        return self._with_added(Pieces(PretrainedSentencePiece, self.files[f"{side}.spm"], tokens))

    def byt5(self) -> Pieces:
        sentinels = [f"<extra_id_{number}>" for number in range(self._extra_ids(125))]
        tokens = dict(enumerate(["<pad>", "</s>", "<unk>", *map(chr, range(256)), *sentinels]))
        return self._with_added(Pieces(ByteTokenizer, None, tokens, added=set(sentinels)))

    def t5(self) -> Pieces:
        if "tokenizer.json" in self.files:
            return self._described(self._json("tokenizer.json"), splits_at_spaces=True)
        sentinels = [f"<extra_id_{number}>" for number in reversed(range(self._extra_ids(100)))]
        tokens = dict(enumerate([*self._sentencepiece("spiece.model"), *sentinels]))
        return self._with_added(Pieces(PretrainedSentencePiece, self.files["spiece.model"], tokens, added={*sentinels}))

    def bart(self) -> Pieces:
        if "tokenizer.json" in self.files:
            return self._described(self._json("tokenizer.json"))
        lines = self._file("merges.txt").decode().splitlines()
        vocab = {token: number for number, token in self._vocab("vocab.json").items()}
        merges = [each for each in lines if each and not each.startswith("#version")]
        made = {each.replace(" ", "") for each in merges}
        unmade = [token for token in vocab if len(token) > 1 and token not in made and token not in _CONTROLS]
        if len(unmade) > len(vocab) / 100 or any(each.count(" ") != 1 for each in merges):
            raise InputError(f"{self.folder / 'merges.txt'} is cut off, or does not belong to vocab.json.")
        prefix_space = bool(self.config.get("add_prefix_space"))
        added = self._with_added(Pieces(ByteLevelBPE, None, {}))
        model = {"type": "BPE", "vocab": vocab, "merges": merges}
        listed = self.config.get("added_tokens_decoder", {})
        return self._described(
            {
                "version": "1.0",
                "added_tokens": [added_token(*each, listed.get(str(each[0]), {})) for each in added.tokens.items()],
                "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True},
                "model": model,
            }
        )

    def fairseq(self, family: str) -> Pieces:
        """mBART, mBART-50 and NLLB put four special tokens where SentencePiece has three, and the codes at the end."""
        if "tokenizer.json" in self.files:
            return self._described(self._json("tokenizer.json"), splits_at_spaces=family != "nllb")
        codes = {"mbart": _MBART_CODES, "mbart50": _MBART50_CODES}  # NLLB's order varies, so a folder must list its ids
        name, last = "sentencepiece.bpe.model", [*codes[family].split(), "<mask>"] if family in codes else []
        tokens = dict(enumerate([*_FAIRSEQ_SPECIALS, *self._sentencepiece(name)[3:], *last]))
        return self._with_added(Pieces(PretrainedSentencePiece, self.files[name], tokens, set(last)))

    def m2m100(self) -> Pieces:
        name, tokens = "sentencepiece.bpe.model", self._vocab("vocab.json")
        self._sentencepiece(name)
        codes = [f"__{code}__" for code in _M2M100_CODES[self.config.get("language_codes", "m2m100")].split()]
        tokens |= dict(enumerate(codes, len(tokens)))
        return self._with_added(Pieces(PretrainedSentencePiece, self.files[name], tokens, set(codes)))

    def _described(self, description: dict[str, Any], *, splits_at_spaces: bool = False) -> Pieces:
        """Reads a tokenizer.json, and takes its control tokens out, so that a text which spells one stays text.

        For some families transformers always `splits_at_spaces`, though the file may keep a space at a line's end.
        """
        model = description["model"]
        steps = json.dumps(description.get("pre_tokenizer")) + json.dumps(description.get("normalizer"))[-2000:]
        byte_level = '"ByteLevel"' in steps
        if model.get("type") not in (None, "BPE", "Unigram") or not (byte_level or "\\u2581" in steps):
            raise InputError(f"{self.folder / 'tokenizer.json'} is neither byte-level BPE nor SentencePiece.")
        vocab = model["vocab"]
        numbered = vocab.items() if isinstance(vocab, dict) else ((each[0], n) for n, each in enumerate(vocab))
        pieces = Pieces(ByteLevelBPE if byte_level else JsonTokenizer, None, {n: token for token, n in numbered})
        for each in description.get("added_tokens", []):
            pieces.add(each["id"], each["content"], special=each["special"])
        pieces.controls |= _CONTROLS & set(pieces.tokens.values())
        kept = [each for each in description.get("added_tokens", []) if each["content"] in pieces.added]
        if isinstance(vocab, list):  # a unigram model would find them among its own pieces
            model["vocab"] = [[each[0] + HIDDEN, each[1]] if each[0] in pieces.controls else each for each in vocab]
        if splits_at_spaces and not byte_level:
            description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": _WORD_STEPS}
        model["dropout"] = None
        description |= {"added_tokens": kept, "post_processor": None, "padding": None, "truncation": None}
        pieces.model = json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode()
        return pieces

    def _with_added(self, pieces: Pieces) -> Pieces:
        pieces.controls |= _CONTROLS & set(pieces.tokens.values())
        listed = self.config.get("added_tokens_decoder", {})
        known = set(pieces.tokens.values())
        specials = {_content(each) for key in SPECIAL_LISTS for each in self.config.get(key) or []}
        added = {number: (token, token in specials) for token, number in self._json("added_tokens.json").items()}
        added |= {int(number): (each["content"], each.get("special", False)) for number, each in listed.items()}
        for number, (token, special) in added.items():
            # Marian's two vocabularies share this list, though their ids differ.
            if token not in known or pieces.tokens.get(number) == token:
                pieces.add(number, token, special=special)
        return pieces

    def _extra_ids(self, default: int) -> int:
        return min(int(self.config.get("extra_ids", default)), 10_000)

    def _file(self, name: str) -> bytes:
        if name not in self.files:
            raise InputError(f"{self.folder} is incomplete: its tokenizer needs {name}.")
        return self.files[name]

    def _json(self, name: str) -> dict[str, Any]:
        return parse_object(self.files.get(name, b"{}"), self.folder / name)

    def _vocab(self, name: str) -> dict[int, str]:
        return {number: token for token, number in parse_object(self._file(name), self.folder / name).items()}

    def _sentencepiece(self, name: str) -> list[str]:
        content = self._file(name)
        try:
            processor = load_sentencepiece(content)
        except InputError as error:
            raise InputError(f"{self.folder / name}: {error}") from None
        return list(processor.id_to_piece(list(range(len(processor)))))


def _content(token: Any) -> str:
    """A special token is written as a string, or as an object with its options."""
    return str(token["content"] if isinstance(token, dict) else token)


def added_token(number: int, token: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns an entry for the added_tokens of a tokenizer.json."""
    switches = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return {"id": number, "content": token, **{name: bool(options.get(name)) for name in switches}}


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
