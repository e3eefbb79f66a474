"""Writes the folder of an export to ONNX: the graphs, their weights, the tokenizer, the settings and translate.py."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.conversion import QuantizationOptions
from sockeye_lite.formats.format import FORMATS, ModelFormat, source_prefix
from sockeye_lite.formats.huggingface.tokenizer_writer import unigram_description
from sockeye_lite.formats.huggingface.writer import Description, origins_of
from sockeye_lite.inference.engine import max_output_lengths, wider_limit
from sockeye_lite.inference.options import UNLIMITED, SearchOptions, override, parse_generation
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.copying import CopyInputs
from sockeye_lite.tokenization.letters import LetterTokenizer
from sockeye_lite.tokenization.pretrained import (
    SENTINEL,
    ByteLevelBPE,
    ByteTokenizer,
    JsonTokenizer,
    PretrainedSentencePiece,
    PretrainedTokenizer,
    is_byte_piece,
    runnable_description,
)
from sockeye_lite.tokenization.subwords import WORD_START, DecomposingTokenizer, SentencePieceTokenizer, stand_ins
from sockeye_lite.tokenization.tokenizer import TOKENIZERS, Tokenizer, WordTokenizer
from sockeye_lite.tools.onnx import optimum
from sockeye_lite.tools.onnx.graph import WeightFile
from sockeye_lite.tools.onnx.networks import build_graphs

_SETTINGS_NAME, _PROGRAM_NAME = "translation.json", "translate.py"
_FOR_JAVASCRIPT = {
    "is_encoder_decoder": True,  # which only Python's classes know by themselves
    # Or a browser would look for quantized files, and would not fetch the weights.
    "transformers.js_config": {"dtype": "fp32", "use_external_data_format": True},
}
_SEARCH = (
    *("beam_size", "beam_rule", "early_stopping", "length_penalty_alpha", "length_penalty_beta", "eos_at_limit"),
    *("widens_limit", "min_output_length", "no_repeat_ngram_size", "repetition_penalty", "renormalize_logits"),
    *("forced_tokens", "suppress_tokens", "begin_suppress_tokens"),
)
_TOKENIZERS = (
    *(WordTokenizer, LetterTokenizer, DecomposingTokenizer, SentencePieceTokenizer),
    *(PretrainedSentencePiece, JsonTokenizer, ByteLevelBPE, ByteTokenizer),
)


@FORMATS.register("onnx")
class OnnxFormat(ModelFormat):
    options_type = QuantizationOptions
    main_file = _SETTINGS_NAME
    is_self_contained = True
    kept_search = (*_SEARCH, "bad_words_ids", "max_output_length", "max_input_len", "softmax_temperature")

    def write(self, model: ModelBundle, folder: Path) -> None:
        for tokenizer in model.tokenizers.columns:
            if type(tokenizer) not in _TOKENIZERS:
                raise InputError(f"The export to ONNX lacks the tokenizer {TOKENIZERS.name_of(type(tokenizer))}.")
        values = override(parse_generation(model.generation, model.generation_origin), {"text_handling": False})
        search = SearchOptions.pick(values)
        splitting, contents = _splitting(model.tokenizers.source)
        source = _source(model, search) | splitting | {"column": values.get("source_column")}
        settings = {"search": _search(model, search), "source": source, "target": _target(model, search)}
        if description := _imported(model):
            origins = origins_of(model, description.tokenizer, description.sizes)
            for side, each in zip(("source", "target"), origins, strict=True):
                settings[side]["graph_ids"] = np.argsort(each)[np.sum(each < 0) :].tolist()
            contents |= description.files(_FOR_JAVASCRIPT) | unigram_description(model, description.tokenizer)
            contents |= self._family_graphs(model, origins, folder)
        else:
            with self._weight_file(folder / "weights.bin") as weights:
                graphs = zip(("encoder", "decoder"), build_graphs(model, search, weights), strict=True)
            contents |= {f"{name}.onnx": graph.to_bytes(name) for name, graph in graphs}
        contents[_SETTINGS_NAME] = json.dumps(settings, ensure_ascii=False, indent=1).encode()
        contents[_PROGRAM_NAME] = Path(__file__).with_name(_PROGRAM_NAME).read_bytes()
        for name, content in contents.items():
            files.write_flushed(folder / name, content)

    def _family_graphs(self, model: ModelBundle, origins: list[np.ndarray], folder: Path) -> dict[str, bytes]:
        builders, contents = {"encoder_model": optimum.build_encoder, "decoder_model_merged": optimum.build_decoder}, {}
        files.make_folder(folder / "onnx")
        for (name, build), each in zip(builders.items(), origins, strict=True):
            with self._weight_file(folder / "onnx" / f"{name}.onnx_data") as weights:
                contents[f"onnx/{name}.onnx"] = build(model, each, weights).to_bytes(name)
        return contents

    @contextlib.contextmanager
    def _weight_file(self, path: Path) -> Iterator[WeightFile]:
        with open(path, "wb") as file:
            yield WeightFile(file, quantized=self.options.quantization == "int8")
            file.flush()
            os.fsync(file.fileno())


def _imported(model: ModelBundle) -> Description | None:
    """Describes a model for transformers if it was imported, and still has the shape of its family."""
    options = model.config.options
    if model.tokenizers.source.pretrained and not (model.others or options.copy or options.transducer):
        with contextlib.suppress(InputError):
            return Description(model)
    return None


def _longest_input(model: ModelBundle, search: SearchOptions) -> int:
    return search.max_input_len or model.config.data.max_seq_len[0]


def _search(model: ModelBundle, search: SearchOptions) -> dict[str, Any]:
    data, most = model.config.data, model.tokenizers.max_output_length or UNLIMITED
    limits = max_output_lengths(np.arange(_longest_input(model, search) + 1), search, data, most)
    special = Collator(model.config, model.tokenizers).target_special
    return {
        **{name: getattr(search, name) for name in _SEARCH},
        "bad_words_ids": [each.ids for each in search.bad_words_ids],
        "start_id": special.bos,
        "end_id": special.eos,
        "has_start_token": model.tokenizers.target.special.has_start_token,
        "never_generated": model.tokenizers.target.special.never_generated * search.suppress_special_tokens,
        "limits": limits.tolist(),  # by the length of the source
        "wider_limits": [wider_limit(limit, data, most) for limit in limits.tolist()],
    }


def _source(model: ModelBundle, search: SearchOptions) -> dict[str, Any]:
    tokenizers, source = model.tokenizers, model.tokenizers.source
    frame, columns = tokenizers.frames()[0], (source, *tokenizers.factors)
    tag, prefix = source.split_tag(source_prefix(model))
    ending = [[each.special.eos for each in columns]] * model.config.data.source_with_eos
    return {
        "normalizes": not tokenizers.verbatim,
        "tags": sorted(source.tags.values()),
        "tag": tag,
        "prefix": prefix.strip(),
        "prefix_length": source.prefix_length(prefix.strip()) if prefix.strip() else 0,
        "longest": _longest_input(model, search),
        "before": [[each] for each in frame.before],
        "after": ending + [[each] for each in frame.after],
        "unknown_ids": [each.special.unk for each in columns],
        "feature_ids": list(source.feature_ids),
        "vocabularies": [each.vocab.ids for each in columns],
    }


def _splitting(source: Tokenizer) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns how translate.py is to split a source into tokens, and the file that it needs for that."""
    settings, contents = {"tokenizer": TOKENIZERS.name_of(type(source)), **source.settings}, {}
    if isinstance(source, SentencePieceTokenizer):
        settings |= {"stand_ins": stand_ins(source.vocab), "kept_spaces": source.fitted_spaces}
        contents["source.model"] = source.fitted_model
    elif isinstance(source, PretrainedSentencePiece):
        contents["source.model"] = source.model or b""
    elif isinstance(source, JsonTokenizer):
        description, settings["spells_unknown"] = runnable_description(
            source.model or b"", source.conventions.splits_unknown
        )
        contents["source.json"] = description.encode()
    return settings, contents


def _target(model: ModelBundle, search: SearchOptions) -> dict[str, Any]:
    target, options = model.tokenizers.target, model.config.options
    tokens = target.vocab.decode(range(len(target.vocab)))
    hidden = {*target.special.never_generated, *[target.special.unk] * search.strip_unknown_words}
    heads = (Collator(each.config, each.tokenizers).head_inputs for each in model.members)
    return {
        "tokenizer": TOKENIZERS.name_of(type(target)),
        "kept_spaces": target.kept_spaces if isinstance(target, SentencePieceTokenizer) else "",
        "turned_marks": target.settings.get("turned_marks", []),
        "feature_ids": list(target.feature_ids),
        "sentinel_ids": [n for n, token in enumerate(tokens) if search.strip_sentinels and SENTINEL.fullmatch(token)],
        "unknown_id": target.special.unk,
        # For each id of the source, that of the same token here.
        "copy_ids": next((each.table.tolist() for each in heads if isinstance(each, CopyInputs)), None),
        "vocabulary": target.vocab.ids if options.copy else None,
        # The bytes of each id, as Latin-1, since a piece may be a part of a character.
        "pieces": [
            "" if number in hidden or target.is_control(token) else _bytes_of(target, token).decode("latin-1")
            for number, token in enumerate(tokens)
        ],
    }


def _bytes_of(target: Tokenizer, token: str) -> bytes:
    if isinstance(target, ByteLevelBPE | ByteTokenizer):
        return target.bytes_of(token)
    if is_byte_piece(token) and (isinstance(target, PretrainedTokenizer) or getattr(target, "has_bytes", False)):
        return bytes([int(token[3:5], 16)])
    return (f" {token} " if isinstance(target, WordTokenizer) else token.replace(WORD_START, " ")).encode()
