"""Writes the files from which transformers' AutoTokenizer splits text as a model's own tokenizers do."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.huggingface.json_files import CONFIG_NAME, TOKENIZER_NAMES
from sockeye_lite.formats.sentencepiece_file import UNKNOWN_PENALTY, subword_model, with_pieces
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.tokenization.languages import find_language
from sockeye_lite.tokenization.pretrained import PretrainedTokenizer, fill_rows
from sockeye_lite.tokenization.pretrained_json import JsonTokenizer
from sockeye_lite.tokenization.pretrained_pieces import PretrainedSentencePiece
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer, load_sentencepiece
from sockeye_lite.tokenization.tokenizer import TOKENIZERS
from sockeye_lite.tokenization.words import WordTokenizer

PAD = "<pad>"
_SETTINGS_NAME = "tokenizer_config.json"
_CLASSES = {"t5": "T5", "mt5": "T5", "bart": "Bart", "mbart": "MBart", "m2m_100": "Nllb"}  # if a folder names none


@dataclass(frozen=True)
class ExportedTokenizer:
    files: dict[str, bytes]
    source: list[str]  # the tokens in the order of the exported ids
    target: list[str]


def original(model: ModelBundle, name: str) -> dict[str, Any]:
    """Returns the content of a JSON file of the model's imported ancestor, or nothing."""
    return dict(json.loads(model.originals.get(name, b"{}")))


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


def export_tokenizer(model: ModelBundle, positions: int) -> ExportedTokenizer:
    """Returns the tokenizer of a model that takes up to `positions` tokens."""
    sides = model.tokenizers.source, model.tokenizers.target
    if sides[0].pretrained and original(model, CONFIG_NAME).get("model_type") in _CLASSES:
        return _of_ancestor(model)
    if all(type(each) in (SentencePieceTokenizer, PretrainedSentencePiece) for each in sides):
        return _marian(model, positions)
    if all(type(each) is WordTokenizer for each in sides):
        return _words(model, positions)
    source, target = (TOKENIZERS.name_of(type(each)) for each in sides)
    raise InputError(
        f"transformers has no tokenizer that splits the source into {source} and the target into {target}. "
        "It needs --subwords on both sides or on neither."
    )


def _of_ancestor(model: ModelBundle) -> ExportedTokenizer:
    """Returns the imported files, with the model's languages and the tokens that --extend-vocab added."""
    files = {name: model.originals[name] for name in TOKENIZER_NAMES if name in model.originals}
    config, settings, tokenizers = original(model, CONFIG_NAME), original(model, _SETTINGS_NAME), model.tokenizers
    family = "M2M100" if config["model_type"] == "m2m_100" and "vocab.json" in files else _CLASSES[config["model_type"]]
    settings["tokenizer_class"] = (
        settings.get("tokenizer_class") or config.get("tokenizer_class") or f"{family}Tokenizer"
    )
    prompt, source = tokenizers.prompt, tokenizers.source
    codes = source.conventions.language_tokens if isinstance(source, PretrainedTokenizer) else {}
    for key, side, language in (("src_lang", "source", prompt.source_lang), ("tgt_lang", "target", prompt.target_lang)):
        if codes and language:
            settings[key] = find_language(language, codes, f"--{side}-lang")

    entries = list(dict.fromkeys([*tokenizers.source_vocab.entries, *tokenizers.target_vocab.entries]))
    rows = config.get("vocab_size") or len(entries)
    if new := entries[rows:]:
        if isinstance(source, JsonTokenizer):
            _extend_description(files, entries, rows)
            moved: dict[int, int | None] = dict.fromkeys(range(rows, len(entries)))
        else:
            place = _extend_sentencepiece(files, new, rows)
            moved = {number: number + len(new) for number in range(place, rows)}
            entries = [*entries[:place], *new, *entries[place:rows]]
        _move_added_tokens(files, settings, moved)
    return ExportedTokenizer(files | {_SETTINGS_NAME: to_json(settings)}, entries, entries)


def _extend_description(files: dict[str, bytes], entries: Sequence[str], rows: int) -> None:
    """Makes all entries pieces of tokenizer.json's model. As added tokens, new ones would each end a word."""
    description = json.loads(files["tokenizer.json"])
    vocab = description["model"]["vocab"]
    if isinstance(vocab, dict):
        description["model"]["vocab"] = _numbered(entries)
    else:
        score = min(score for _, score in vocab) - UNKNOWN_PENALTY
        vocab[rows:] = []
        vocab += [[entry, score] for entry in entries[len(vocab) :]]
    description["added_tokens"] = [each for each in description.get("added_tokens", []) if each["id"] < rows]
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


def _marian(model: ModelBundle, positions: int) -> ExportedTokenizer:
    """Marian's tokenizer looks SentencePiece's pieces up by name, as ours do."""
    tokenizers = model.tokenizers
    source, target = _with_pad(model, *token_names(model))
    conventions = getattr(tokenizers.source, "conventions", None)
    added = dict.fromkeys(conventions.added_tokens, False) if conventions else {}
    settings = original(model, _SETTINGS_NAME) | _settings("MarianTokenizer", positions)
    settings |= {name: code for name, code in tokenizers.prompt.given().items() if name.endswith("_lang")}
    settings["separate_vocabs"] = source != target
    settings["added_tokens_decoder"] = {
        str(source.index(token)): {"content": token, "special": special}
        for token, special in (added | dict.fromkeys((PAD, "</s>", "<unk>"), True)).items()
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
    text, end = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "</s>", "type_id": 0}}
    description = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [text, end],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}, end],
            "special_tokens": {"</s>": {"id": "</s>", "ids": [ids["</s>"]], "tokens": ["</s>"]}},
        },
    }
    settings = _settings("PreTrainedTokenizerFast", positions) | {"model_input_names": ["input_ids", "attention_mask"]}
    settings |= {"bos_token": "<s>"} if "<s>" in ids else {}
    files = {"tokenizer.json": to_json(description), _SETTINGS_NAME: to_json(settings)}
    return ExportedTokenizer(files, entries, entries)


def _with_pad(model: ModelBundle, source: list[str], target: list[str]) -> tuple[list[str], list[str]]:
    """Gives a model that starts from zeros the last token that transformers starts from, with one id on both sides."""
    if model.config.options.zero_start_id is None:
        return source, target
    rows = max(len(source), len(target))
    return [*fill_rows(dict(enumerate(source)), rows), PAD], [*fill_rows(dict(enumerate(target)), rows), PAD]


def _settings(name: str, positions: int) -> dict[str, Any]:
    return {
        "tokenizer_class": name,
        "model_max_length": positions,
        "clean_up_tokenization_spaces": False,
        **{"pad_token": PAD, "eos_token": "</s>", "unk_token": "<unk>"},
    }


def _numbered(entries: Sequence[str]) -> dict[str, int]:
    return {entry: number for number, entry in enumerate(entries)}
