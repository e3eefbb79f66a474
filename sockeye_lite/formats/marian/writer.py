"""Writes a model as OPUS-MT publishes one: a flat zip, which OPUS-CAT installs and Marian decodes."""

import io
import json
import logging
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.conversion import (
    require_settings,
    require_transformer,
    subword_model,
    with_all_biases,
    with_zero_start,
)
from sockeye_lite.formats.format import source_prefix
from sockeye_lite.formats.marian import layout
from sockeye_lite.formats.marian.layout import ACTIVATIONS, CONFIG_ARRAY, architecture
from sockeye_lite.formats.tensors import scatter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.languages import closest_codes
from sockeye_lite.tokenization.pretrained import PretrainedSentencePiece, language_tags
from sockeye_lite.tokenization.subwords import WORD_START, SentencePieceTokenizer
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, WordTokenizer

logger = logging.getLogger(__name__)

DECODER_SETTINGS = ("beam_size", "length_penalty_alpha", "suppress_tokens")  # of which Marian can ban only <unk>
_WEIGHTS_NAME = "model.npz"
_SIDES = ("source", "target")
_KEPT_NAMES = {"preprocess.sh": "preprocess.sh", "postprocess.sh": "postprocess.sh", "LICENSE": "LICENSE"}
_KEPT_NAMES["README.md"] = "README.parent.txt"  # it credits the parent's makers
_DOWNLOAD_LINE = re.compile(rb"^\* download: .*/(?P<source>[a-z]{2,3})-(?P<target>[a-z]{2,3})/", re.MULTILINE)
_LARGEST_EPSILON = 1e-5  # transformers' own. Marian's 1e-6 in its place moves no score by more than rounding does
_LONGEST_KEY = 1000  # YAML wants a question mark before a longer one


def write_zip(model: ModelBundle, folder: Path) -> None:
    """Writes the zip into `folder`, under the name of its languages."""
    require_transformer(model.config, "Marian")
    settings = _settings(model.config)
    _require_same_arithmetic(model.config, settings)
    vocabs = [_with_bare_tags(each.vocab.entries) for each in (model.tokenizers.source, model.tokenizers.target)]
    tags = language_tags(vocabs[0])
    source = _language(model, "source")
    target = _language(model, "target", "mul" if len(tags) > 1 else None)
    pair = f"{source}-{target}"
    vocab_names = ["joint.vocab.yml"] * 2 if vocabs[0] == vocabs[1] else [f"{side}.vocab.yml" for side in _SIDES]
    decoder = {"relative-paths": True, "models": [_WEIGHTS_NAME], "vocabs": vocab_names, **_search(model)}
    contents = {
        **_subword_models(model),
        **{name: _vocab_file(vocab) for name, vocab in zip(vocab_names, vocabs, strict=True)},
        **{new: model.originals[old] for old, new in _KEPT_NAMES.items() if old in model.originals},
        "decoder.yml": safe_yaml.dump(decoder),
        **_descriptions(source, target, tags),
        _WEIGHTS_NAME: _npz(with_all_biases(model), settings),
    }
    if not model.config.encoder_options.transformer_sinusoid_endpoint:
        logger.warning(
            "Marian's sinusoids have slightly other frequencies than this model's, so its scores and some of its "
            "translations will differ. The exports to transformers and ctranslate2 have no such difference."
        )
    if (prefix := source_prefix(model)) and not (len(tags) > 1 and prefix in tags.values()):
        logger.warning("OPUS-CAT cannot put '%s' before each source, so this model suits only Marian itself.", prefix)
    with zipfile.ZipFile(folder / f"{pair}.zip", "w") as archive:
        for name, content in contents.items():
            member = zipfile.ZipInfo(name)  # without today's date, so that one model always gives one zip
            member.external_attr = (0o100755 if name.endswith(".sh") else 0o100644) << 16
            archive.writestr(member, content)


def _search(model: ModelBundle) -> dict[str, Any]:
    """Returns the search's part of decoder.yml. Marian's own limit of three times the source is too low for some."""
    values, (mean, deviation) = model.generation, model.config.data.length_ratio
    return {
        "beam-size": int(values.get("beam_size") or 5),
        "normalize": float(values.get("length_penalty_alpha", 1)),
        "max-length-factor": float(values.get("max_output_length_factor") or max(3, round(mean + 4 * deviation, 1))),
        "allow-unk": model.tokenizers.target.special.unk not in map(int, values.get("suppress_tokens") or ()),
    }


def _descriptions(source: str, target: str, tags: Mapping[str, str]) -> dict[str, bytes]:
    """Returns the files from which OPUS-CAT learns the languages. It adds a tag only if they list several targets."""
    pair, chosen = f"{source}-{target}", closest_codes(target, tags)
    targets = [*chosen, *sorted(tags.keys() - chosen)] if len(tags) > 1 else [target]
    metadata = {"modeltype": "transformer", "source-languages": [source], "target-languages": targets}
    if len(tags) > 1:
        metadata["use-target-labels"] = [tags[each] for each in targets]
    readme = (
        f"# {pair}\n\n* model: transformer\n* source language(s): {source}\n* target language(s): {' '.join(targets)}\n"
        f"* download: [{pair}.zip](./{pair}/{pair}.zip)\n"  # it installs the model under the folder in this link
    )
    return {"README.md": readme.encode(), "model.yml": safe_yaml.dump(metadata)}


def _with_bare_tags(entries: Sequence[str]) -> list[str]:
    """Returns a vocabulary whose language tags are spelled as OPUS-CAT adds them. Our subwords mark them as words."""
    tags = set(language_tags(entry.removeprefix(WORD_START) for entry in entries).values()).difference(entries)
    return [entry[1:] if entry.removeprefix(WORD_START) in tags else entry for entry in entries]


def _settings(config: ModelConfig) -> dict[str, Any]:
    """Returns the settings in the .npz. It also spells out the defaults that CTranslate2's converter asks for."""
    options, tying = config.encoder_options, config.options
    activations = {ours: theirs for theirs, ours in ACTIVATIONS.items()}
    inner = options.transformer_feed_forward_num_hidden
    return {
        "type": "transformer",
        "dim-emb": options.transformer_model_size[0],
        "dim-vocabs": [config.data.source_vocab_size, config.data.target_vocab_size],
        "enc-depth": config.options.num_layers[0],
        "dec-depth": config.options.num_layers[1],
        "tied-embeddings-all": tying.ties_embeddings and tying.ties_output,
        "tied-embeddings-src": tying.ties_embeddings and not tying.ties_output,
        "tied-embeddings": tying.ties_output and not tying.ties_embeddings,
        "transformer-heads": options.transformer_attention_heads[0],
        "transformer-dim-ffn": inner[0],
        **({"transformer-decoder-dim-ffn": inner[1]} if inner[0] != inner[1] else {}),
        "transformer-ffn-depth": 2,
        "transformer-ffn-activation": activations.get(options.transformer_activation_type, "swish"),
        "transformer-preprocess": "",
        "transformer-postprocess": "dan",
        "transformer-postprocess-emb": "d",
        "transformer-decoder-autoreg": "self-attention",
        "transformer-no-projection": False,
        "transformer-guided-alignment-layer": "last",
    }


def _require_same_arithmetic(config: ModelConfig, settings: dict[str, Any]) -> None:
    """Compares the model with what the reader makes of the settings."""
    free = ["output_bias", "zero_start_id", "transformer_attention_bias", "transformer_feed_forward_bias"]
    free.append("transformer_sinusoid_endpoint")  # Marian has no setting for it, and a warning says so
    if config.encoder_options.transformer_norm_epsilon <= _LARGEST_EPSILON:
        free.append("transformer_norm_epsilon")
    fixed = architecture(safe_yaml.parse_mapping(safe_yaml.dump(settings), CONFIG_ARRAY), CONFIG_ARRAY)
    require_settings(config, "Marian", fixed, free)


def _language(model: ModelBundle, side: str, default: str | None = None) -> str:
    """Returns a side's code, from the flags or the model, or else from the files of its imported ancestor."""
    link = _DOWNLOAD_LINE.search(model.originals.get("README.md", b""))
    inherited = json.loads(model.originals.get("tokenizer_config.json", b"{}")).get(f"{side}_lang")
    given = getattr(model.tokenizers.prompt, f"{side}_lang")
    for code in [given] if given else [link and link[side].decode(), inherited, default]:
        if language := re.fullmatch(r"([a-z]{2,3})([-_]\w+)*", str(code or "").lower()):
            return language[1]
    reason = f"'{given}' is no such code" if given else "the model names none"
    raise InputError(f"OPUS-CAT needs a --{side}-lang of two or three letters, such as en, and {reason}.")


def _subword_models(model: ModelBundle) -> dict[str, bytes]:
    contents = {}
    for side, tokenizer in zip(_SIDES, model.tokenizers.columns, strict=True):
        if type(tokenizer) in (SentencePieceTokenizer, PretrainedSentencePiece):
            contents[f"{side}.spm"] = subword_model(tokenizer)
        elif type(tokenizer) is WordTokenizer:
            logger.warning("The %s has no subwords. Marian decodes such a model, but OPUS-CAT does not.", side)
        else:
            raise InputError(f"Marian has no place for the {side}'s tokenizer, {TOKENIZERS.name_of(type(tokenizer))}.")
    return contents


def _vocab_file(entries: Sequence[str]) -> bytes:
    """Returns a vocabulary as YAML. Each key is quoted, so that `no`, `#` and `null` stay text."""

    def key(token: str) -> str:
        escaped = re.sub(r'["\\]', r"\\\g<0>", token)
        escaped = re.sub("[\0-\x1f\x7f-\x9f]", lambda each: f"\\x{ord(each[0]):02x}", escaped)
        escaped = re.sub("[\u2028\u2029\ufeff\ufffe\uffff]", lambda each: f"\\u{ord(each[0]):04x}", escaped)
        return f'"{escaped}"' if len(escaped.encode()) < _LONGEST_KEY else f'? "{escaped}"\n'

    return "".join(f"{key(token)}: {number}\n" for number, token in enumerate(entries)).encode()


def _npz(model: ModelBundle, settings: dict[str, Any]) -> bytes:
    tensors = scatter(layout.name_table(Network(model.config)), with_zero_start(model))
    arrays: dict[str, Any] = {
        name: np.ascontiguousarray(array.T if layout.is_transposed(name) else np.atleast_2d(array), np.float32)
        for name, array in tensors.items()
    }
    arrays[CONFIG_ARRAY] = np.frombuffer(safe_yaml.dump(settings) + b"\0", np.int8)
    content = io.BytesIO()
    np.savez(content, **arrays)  # Marian cannot read a compressed one
    return content.getvalue()
