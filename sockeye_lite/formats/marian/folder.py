"""A model as Marian trains it and OPUS-MT publishes it: an .npz, vocabularies, SentencePiece models and decoder.yml."""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.archives import open_zip
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.marian import names
from sockeye_lite.formats.marian.config import architecture, generation
from sockeye_lite.formats.marian.npz import open_arrays
from sockeye_lite.formats.marian.package import Package
from sockeye_lite.formats.marian.tokenizers import PREPROCESS_NAME, read_tokenizer
from sockeye_lite.formats.marian.writer import DECODER_SETTINGS, write_zip
from sockeye_lite.formats.params_folder import has_config
from sockeye_lite.formats.tensors import StoredTensor, gather, require_tensors
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

DECODER_NAME = "decoder.yml"
_KEPT_NAMES = ("source.spm", "target.spm", PREPROCESS_NAME, "postprocess.sh", "README.md", "LICENSE")
_MAX_LENGTH = 511  # what transformers allows OPUS-MT, without </s>


@FORMATS.register("marian")
class MarianFolder(ModelFormat):
    suffix = ".zip"
    keeps_languages = True
    kept_search = DECODER_SETTINGS

    def recognizes(self, path: Path) -> bool:
        if not path.is_dir():
            return path.suffix.lower() in (".zip", ".npz")
        return not has_config(path) and ((path / DECODER_NAME).is_file() or any(path.glob("*.npz")))

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        if checkpoint is not None:
            raise InputError(f"{path} is a Marian model, which has no numbered checkpoints. Give one .npz instead.")
        chosen = path.name if path.suffix == ".npz" and path.is_file() else None
        with contextlib.ExitStack() as stack:
            package = Package(path.parent if chosen else path, stack)
            if package.ending_in(".bpe") and "source.spm" not in package:
                raise InputError(
                    f"{path} splits text with Moses and subword-nmt ({package.ending_in('.bpe')[0]}), which cannot be "
                    "done exactly here. Choose a model that has source.spm."
                )
            decoder = _decoder_settings(package, chosen)
            weights_name, vocab_names = chosen or _weights_name(package, decoder), _vocab_names(package, decoder)
            origin = str(package.path / weights_name)
            archive = stack.enter_context(open_zip(package.open_weights(weights_name), origin))
            arrays, settings = open_arrays(archive, origin)
            tensors = names.in_our_layout(arrays)
            values = architecture(settings, origin) | _embeddings(tensors, origin)
            network = Network(ModelConfig.imported(values, origin))
            table = names.name_table(network)
            require_tensors(table, tensors, network.parameters, origin)
            weights = gather(table, tensors, origin)
            files = {name: package.read(name) for name in (*vocab_names, *filter(package.__contains__, _KEPT_NAMES))}
        source, target = (
            read_tokenizer(files, side, name, values[f"{side}_vocab_size"], str(package.path))
            for side, name in zip(("source", "target"), vocab_names, strict=True)
        )
        values |= {"zero_start_id": target.special.bos, "max_seq_len": _MAX_LENGTH, "length_ratio": (2.0, 0.5)}
        return ModelBundle(
            ModelConfig.imported(values, origin),
            TokenizerSet(source, target).with_published_languages(*_languages(files.get("README.md", b""))),
            weights,
            generation(decoder, target.special.unk),
            {name: files[name] for name in _KEPT_NAMES if name in files},
        ).untied_by_vocab()

    def write(self, model: ModelBundle, folder: Path) -> None:
        write_zip(model, folder)


def _decoder_settings(package: Package, chosen: str | None) -> dict[str, Any]:
    """Reads decoder.yml. Training writes one beside each model, as model.npz.decoder.yml."""
    candidates = (
        f"{chosen}.{DECODER_NAME}",
        DECODER_NAME,
        f"model.npz.{DECODER_NAME}",
        *package.ending_in(DECODER_NAME),
    )
    name = next((name for name in candidates if name in package), None)
    return safe_yaml.parse_mapping(package.read(name), package.path / name) if name else {}


def _listed(decoder: Mapping[str, Any], key: str) -> list[str]:
    value = decoder.get(key) or []
    return [PurePosixPath(str(each)).name for each in (value if isinstance(value, list) else [value])]


def _weights_name(package: Package, decoder: Mapping[str, Any]) -> str:
    listed = _listed(decoder, "models") or [name for name in package.ending_in(".npz") if "optimizer" not in name]
    if not listed:
        raise InputError(f"{package.path} is no Marian model: it has no .npz. Any other model must be unpacked.")
    if len(listed) > 1:
        raise InputError(f"{package.path} has several models: {name_some(listed)}. Give the path of one.")
    if not listed[0].endswith(".npz"):
        raise InputError(f"{package.path} has the model {listed[0]}, and only an .npz can be opened.")
    return listed[0]


def _vocab_names(package: Package, decoder: Mapping[str, Any]) -> list[str]:
    listed = _listed(decoder, "vocabs") or 2 * package.ending_in("vocab.yml", "vocab.spm", ".vocab")
    if len(listed) != 2:
        raise InputError(f"{package.path} needs a {DECODER_NAME} whose vocabs are those of one source and the target.")
    if any(name.endswith(".fsv") for name in listed):
        raise InputError(f"{package.path} has a factored vocabulary (.fsv), which cannot be opened.")
    return listed


def _languages(readme: bytes) -> tuple[str, str]:
    """Returns the two codes of the folder in the README's link, where OPUS-CAT finds them too."""
    link = re.search(r"^\* download: .*/(\w+)-(\w+)/", readme.decode(errors="replace"), re.MULTILINE)
    return (link[1], link[2]) if link else ("", "")


def _embeddings(tensors: Mapping[str, StoredTensor], origin: str) -> dict[str, Any]:
    """Returns the keys of our config that say how large the embeddings are, and which are tied."""
    shared = tensors.get(names.SHARED_EMBEDDING)
    source, target = (shared or tensors.get(f"{side}_Wemb") for side in ("encoder", "decoder"))
    if not (source and target and source.shape and target.shape):
        raise InputError(f"{origin} is incomplete: its weights lack {names.SHARED_EMBEDDING}.")
    kind = "src_" * bool(shared) + "trg" + "_softmax" * (names.OUTPUT_WEIGHT not in tensors)
    return {
        "source_vocab_size": source.shape[0],
        "target_vocab_size": target.shape[0],
        "output_bias": names.OUTPUT_BIAS in tensors,
        **({"weight_tying": True, "weight_tying_type": kind} if kind != "trg" else {}),
    }
