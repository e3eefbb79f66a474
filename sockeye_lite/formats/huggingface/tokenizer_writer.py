"""Writes the files from which transformers' AutoTokenizer splits text as a model's own tokenizers do."""

import itertools
import json
import logging
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.conversion import UNKNOWN_PENALTY, subword_model, with_pieces
from sockeye_lite.formats.huggingface.files import CONFIG_NAME, TOKENIZER_NAMES, original
from sockeye_lite.formats.huggingface.tokenizers import NEW_LANGUAGE_PREFIX, SPECIAL_LISTS, added_token
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.languages import find_language
from sockeye_lite.tokenization.pretrained import JsonTokenizer, PretrainedSentencePiece, fill_rows, is_unused
from sockeye_lite.tokenization.subwords import WORD_START, SentencePieceTokenizer, load_sentencepiece, parse_model
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, WordTokenizer

logger = logging.getLogger(__name__)

PAD = "<pad>"
_KEPT_SHARE = 0.999  # of the rows. Unused ones are in the softmax too, and more of them would show in the scores
_TARGET_ONLY_SCORE = -1000.0  # such a piece then stands only where the source would have <unk>
_SETTINGS_NAME = "tokenizer_config.json"
_KEEP_SPACES = {"clean_up_tokenization_spaces": False}  # or decoding would delete the space of a French " ?"
_CLASSES = {"t5": "T5", "mt5": "T5", "bart": "Bart", "mbart": "MBart", "m2m_100": "Nllb"}  # if a folder names none
# These classes look some languages up in a list of their own, and fail to load with any other.
_FIXED_LANGUAGES = {"MBart50Tokenizer": ("src_lang",), "M2M100Tokenizer": ("src_lang", "tgt_lang")}


@dataclass(frozen=True)
class ExportedTokenizer:
    files: dict[str, bytes]
    source: list[str]  # the tokens in the order of the exported ids
    target: list[str]


def to_json(values: Mapping[str, Any]) -> bytes:
    return json.dumps(values, ensure_ascii=False, indent=2).encode() + b"\n"


def token_names(model: ModelBundle) -> tuple[list[str], list[str]]:
    """Returns the name in the export of each of our source ids and target ids.

    A model that starts from zeros gets a new <pad> for that, so a row that has this name already gives it up.
    """
    source, target = model.tokenizers.source_vocab.entries, model.tokenizers.target_vocab.entries
    if model.config.options.zero_start_id is None:
        return source, target

    def without_pad(entries: list[str]) -> list[str]:
        return fill_rows({number: entry for number, entry in enumerate(entries) if entry != PAD}, len(entries))

    only_pads = source[-1] == PAD and PAD not in target  # what the reader leaves of two vocabularies
    return without_pad(source[: len(source) - only_pads]), without_pad(target)


def export_tokenizer(model: ModelBundle, positions: int, *, for_adapters: bool = False) -> ExportedTokenizer:
    """Returns the tokenizer of a model that takes up to `positions` tokens.

    One `for_adapters` must suit their base: new tokens take its unused rows before it has to grow, and Marian's start
    keeps its id.
    """
    base_rows = max(model.config.adapters.base_vocab_sizes, default=None) if for_adapters else None
    sides = model.tokenizers.source, model.tokenizers.target
    if sides[0].pretrained and original(model, CONFIG_NAME).get("model_type") in _CLASSES:
        return _of_ancestor(model, base_rows)
    if all(type(each) in (SentencePieceTokenizer, PretrainedSentencePiece) for each in sides):
        return _marian(model, positions, base_rows)
    if all(type(each) is WordTokenizer for each in sides):
        return _words(model, positions)
    source, target = (TOKENIZERS.name_of(type(each)) for each in sides)
    raise InputError(
        f"transformers has no tokenizer that splits the source into {source} and the target into {target}. "
        "It needs --subwords on both sides or on neither."
    )


def _of_ancestor(model: ModelBundle, base_rows: int | None) -> ExportedTokenizer:
    """Returns the imported files, with the model's languages and the tokens that fine-tuning added."""
    files = {name: model.originals[name] for name in TOKENIZER_NAMES if name in model.originals}
    config, settings, tokenizers = original(model, CONFIG_NAME), original(model, _SETTINGS_NAME), model.tokenizers
    family = "M2M100" if config["model_type"] == "m2m_100" and "vocab.json" in files else _CLASSES[config["model_type"]]
    settings["tokenizer_class"] = (
        settings.get("tokenizer_class") or config.get("tokenizer_class") or f"{family}Tokenizer"
    )
    entries = list(dict.fromkeys([*tokenizers.source_vocab.entries, *tokenizers.target_vocab.entries]))
    rows = config.get("vocab_size") or len(entries)
    old, new = entries[:rows], entries[rows:]
    while base_rows and len(old) + len(new) > base_rows and is_unused(old[-1]) and len(old) - 1 >= rows * _KEPT_SHARE:
        old.pop()
    codes = [token for token in new if token in tokenizers.source.language_tokens.values()]
    if new and isinstance(tokenizers.source, JsonTokenizer):
        entries = old + new
        _extend_description(files, entries, len(old), codes)
        _move_added_tokens(files, settings, dict.fromkeys(range(len(old), len(entries))))
    elif new:
        pieces = [token for token in new if token not in codes]
        place = _extend_sentencepiece(files, pieces, len(old))
        entries = [*old[:place], *pieces, *old[place:], *codes]
        _move_added_tokens(files, settings, {number: number + len(pieces) for number in range(place, len(old))})
    _declare_languages(model, settings, {code: entries.index(code) for code in codes})
    return ExportedTokenizer(files | {_SETTINGS_NAME: to_json(settings | _KEEP_SPACES)}, entries, entries)


def _declare_languages(model: ModelBundle, settings: dict[str, Any], new_ids: Mapping[str, int]) -> None:
    """Makes the model's languages the tokenizer's defaults, and lists the codes that it has gained."""
    for token, number in new_ids.items():
        settings.setdefault("added_tokens_decoder", {})[str(number)] = {"content": token, "special": True}
        for key in SPECIAL_LISTS:
            if isinstance(settings.get(key), list):
                settings[key].append(token)
    tokens, prompt = model.tokenizers.source.language_tokens, model.tokenizers.prompt
    kind = settings["tokenizer_class"].removesuffix("Fast")
    for key, side, language in (("src_lang", "source", prompt.source_lang), ("tgt_lang", "target", prompt.target_lang)):
        if not (tokens and language):
            continue
        settings[key] = code = find_language(language, tokens, f"--{side}-lang")
        if tokens[code] in new_ids and key in _FIXED_LANGUAGES.get(kind, ()):
            settings[NEW_LANGUAGE_PREFIX + key] = settings.pop(key)
            logger.warning(
                "transformers' %s cannot have a new code as its %s. Put the token %s before each %s that you encode.",
                *(kind, key, tokens[code], side),
            )


def _extend_description(files: dict[str, bytes], entries: Sequence[str], rows: int, codes: Sequence[str]) -> None:
    """Makes all entries pieces of tokenizer.json's model. As added tokens, new characters would each end a word."""
    description = json.loads(files["tokenizer.json"])
    vocab = description["model"]["vocab"]
    if isinstance(vocab, dict):
        description["model"]["vocab"] = _numbered(entries)
    else:
        score = min(score for _, score in vocab) - UNKNOWN_PENALTY
        vocab[rows:] = []
        vocab += [[entry, score] for entry in entries[len(vocab) :]]
    kept = [each for each in description.get("added_tokens", []) if each["id"] < rows]
    description["added_tokens"] = kept + [added_token(entries.index(code), code, {"special": True}) for code in codes]
    files["tokenizer.json"] = json.dumps(description, ensure_ascii=False).encode()
    for name in ("spiece.model", "sentencepiece.bpe.model"):  # they lack the new tokens
        files.pop(name, None)


def _extend_sentencepiece(files: dict[str, bytes], new: Sequence[str], rows: int) -> int:
    """Adds tokens to a SentencePiece model, and returns the id of the first.

    transformers numbers sentinels and language codes from the end of the pieces, so the new ones go before those.
    """
    name = "spiece.model" if "spiece.model" in files else "sentencepiece.bpe.model"
    place = len(load_sentencepiece(files[name])) + (name != "spiece.model")  # mBART has one more special token
    if "vocab.json" in files:  # M2M-100 looks its pieces up
        vocab = json.loads(files["vocab.json"])
        place = len(vocab)
        files["vocab.json"] = to_json(vocab | {token: number for number, token in enumerate(new, place)})
    if place > rows:
        raise InputError(f"{name} has more pieces than the parent has rows, so {name_some(new)} cannot be added to it.")
    files[name] = with_pieces(files[name], new)
    return place


def _move_added_tokens(files: dict[str, bytes], settings: dict[str, Any], moved: Mapping[int, int | None]) -> None:
    """Changes the ids in the lists of added tokens. A token that moves to None is removed."""
    listed = {moved.get(int(old), int(old)): each for old, each in settings.get("added_tokens_decoder", {}).items()}
    if listed:
        settings["added_tokens_decoder"] = {str(new): each for new, each in listed.items() if new is not None}
    if "added_tokens.json" in files:
        ids = {token: moved.get(old, old) for token, old in json.loads(files["added_tokens.json"]).items()}
        files["added_tokens.json"] = to_json({token: new for token, new in ids.items() if new is not None})


def _marian(model: ModelBundle, positions: int, base_rows: int | None) -> ExportedTokenizer:
    """Marian's tokenizer looks SentencePiece's pieces up by name, as ours do."""
    tokenizers = model.tokenizers
    source, target = _with_pad(model, *token_names(model), base_rows)
    conventions = getattr(tokenizers.source, "conventions", None)
    added = dict.fromkeys(conventions.added_tokens, False) if conventions else {}
    settings = original(model, _SETTINGS_NAME) | _settings("MarianTokenizer", positions)
    settings |= {name: code for name, code in tokenizers.prompt.given().items() if name.endswith("_lang")}
    settings["separate_vocabs"] = source != target
    start = {"bos_token": "<s>"} if "<s>" in source and not tokenizers.source.pretrained else {}
    settings |= start
    settings["added_tokens_decoder"] = {
        str(source.index(token)): {"content": token, "special": special}
        for token, special in (added | dict.fromkeys((PAD, "</s>", "<unk>", *start.values()), True)).items()
        if token in source
    }
    files = {
        _SETTINGS_NAME: to_json(settings),
        "source.spm": subword_model(tokenizers.source),
        "target.spm": subword_model(tokenizers.target),
        "vocab.json": to_json(_numbered(source)),
    }
    if source != target:
        files["target_vocab.json"] = to_json(_numbered(target))
    return ExportedTokenizer(files, source, target)


def _words(model: ModelBundle, positions: int) -> ExportedTokenizer:
    """transformers has no tokenizer of words with two vocabularies, so the target's words join the source's."""
    joint = list(dict.fromkeys(itertools.chain(*token_names(model))))
    entries, _ = _with_pad(model, joint, joint)
    ids = _numbered(entries)
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
        "post_processor": _ending(ids["</s>"]),
    }
    settings = _settings("PreTrainedTokenizerFast", positions) | {"model_input_names": ["input_ids", "attention_mask"]}
    settings |= {"bos_token": "<s>"} if "<s>" in ids else {}
    files = {"tokenizer.json": to_json(description), _SETTINGS_NAME: to_json(settings)}
    return ExportedTokenizer(files, entries, entries)


def unigram_description(model: ModelBundle, tokenizer: ExportedTokenizer) -> dict[str, bytes]:
    """Returns a tokenizer.json by its name, for a model that lacks one. transformers.js reads no other file.

    It can describe only SentencePiece's unigram model, with one vocabulary and no language codes.
    """
    if "tokenizer.json" in tokenizer.files:
        return {}
    source, entries = model.tokenizers.source, tokenizer.source
    if not isinstance(source, PretrainedSentencePiece) or source.language_tokens or entries != tokenizer.target:
        return {}
    proto = parse_model(subword_model(source))
    if proto.trainer_spec.model_type != proto.trainer_spec.UNIGRAM:
        return {}
    scores, rules = {each.piece: each.score for each in proto.pieces}, proto.normalizer_spec.precompiled_charsmap
    special = PAD, "</s>", "<unk>"
    spaces = {"type": "Metaspace", "replacement": WORD_START, "prepend_scheme": "always"}
    added = [each for each in entries if each in special or each in source.conventions.added_tokens]
    description = {
        "version": "1.0",
        "added_tokens": [added_token(entries.index(each), each, {"special": each in special}) for each in added],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": b64encode(rules).decode()} if rules else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "model": {
            "type": "Unigram",
            "unk_id": entries.index("<unk>"),
            "vocab": [[each, scores.get(each, _TARGET_ONLY_SCORE)] for each in entries],
            "byte_fallback": proto.trainer_spec.byte_fallback,
        },
        "post_processor": _ending(entries.index("</s>")),
        "decoder": spaces,
    }
    return {"tokenizer.json": to_json(description)}


def _ending(end_id: int) -> dict[str, Any]:
    """Returns the post-processor that appends </s>."""
    text, end = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [text, end],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}, end],
        "special_tokens": {"</s>": {"id": "</s>", "ids": [end_id], "tokens": ["</s>"]}},
    }


def _with_pad(
    model: ModelBundle, source: list[str], target: list[str], base_rows: int | None = None
) -> tuple[list[str], list[str]]:
    """Gives a model that starts from zeros the last token that transformers starts from, with one id on both sides."""
    if model.config.options.zero_start_id is None:
        return source, target
    rows = max(len(source), len(target))
    source, target = (fill_rows(dict(enumerate(each)), rows) for each in (source, target))
    for each in (source, target):
        each.insert(base_rows or rows, PAD)
    return source, target


def _settings(name: str, positions: int) -> dict[str, Any]:
    return {
        "tokenizer_class": name,
        "model_max_length": positions,
        **_KEEP_SPACES,
        **{"pad_token": PAD, "eos_token": "</s>", "unk_token": "<unk>"},
    }


def _numbered(entries: Sequence[str]) -> dict[str, int]:
    return {entry: number for number, entry in enumerate(entries)}
