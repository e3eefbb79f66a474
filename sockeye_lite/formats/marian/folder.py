"""A model as Marian trains it and OPUS-MT publishes it, in a folder or a zip."""

import contextlib
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

import yaml

from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.marian import layout
from sockeye_lite.formats.marian.layout import architecture, generation, open_arrays
from sockeye_lite.formats.marian.writer import DECODER_SETTINGS, write_zip
from sockeye_lite.formats.params_file import has_config
from sockeye_lite.formats.tensors import (
    StoredTensor,
    gather,
    open_zip,
    read_member,
    require_memory,
    require_tensors,
    unzipping,
)
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.pretrained import Conventions, PretrainedSentencePiece, fill_rows, language_tags
from sockeye_lite.tokenization.subwords import WORD_START, load_sentencepiece
from sockeye_lite.tokenization.tokenizer import Tokenizer, WordTokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import SpecialIds, Vocab

MAX_BYTES = 50_000_000  # of a file without weights
_MAX_RATIO = 20  # trained weights hardly compress at all

PREPROCESS_NAME = "preprocess.sh"
# OPUS-MT's script maps single characters to ASCII with sed. We read those rules, and never run it.
_SED_RULE = re.compile(r"""-e ['"]s/([^\x00-\x7f])( \*)?/((?:\\.|[^/\\])*)/g['"]""")


class Package:
    """Files are known by their last name alone, so that no name in a zip or in decoder.yml leads elsewhere."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        """The files can be read until `stack` closes."""
        self.path, self._stack = path, stack
        self._archive: zipfile.ZipFile | None = None
        if path.is_dir():
            with files.reading(path):
                members = [name for name in os.listdir(path) if (path / name).is_file()]
        else:
            self._archive = stack.enter_context(open_zip(path))
            members = [
                name for name in self._archive.namelist() if not name.startswith("__MACOSX/") and name[-1:] != "/"
            ]
        self._members = {PurePosixPath(name).name: name for name in members}
        if sum(name.endswith(".npz") for name in members) > len(self.ending_in(".npz")):
            raise InputError(f"{path} holds several models. Unpack it, and give the folder of one.")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def ending_in(self, *endings: str) -> list[str]:
        return sorted(name for name in self._members if name.endswith(endings))

    def read(self, name: str) -> bytes:
        member = self._member(name)
        if self._archive:
            return read_member(self._archive, member, MAX_BYTES)
        with files.reading(self.path / name), open(self.path / name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{self.path / name} is larger than {MAX_BYTES:,} bytes, the limit for such a file.")
        return content

    def open_weights(self, name: str) -> IO[bytes]:
        """Returns an .npz as a file that can seek. One in a zip is unpacked to a temporary file without a name."""
        member = self._member(name)
        if not self._archive:
            with files.reading(self.path / name):
                return self._stack.enter_context(open(self.path / name, "rb"))
        size = self._archive.getinfo(member).file_size  # no more than this is ever unpacked
        require_memory(size, str(self.path))
        if size > MAX_BYTES + _MAX_RATIO * self.path.stat().st_size:
            raise InputError(f"{self.path}: {name} would unpack to {size:,} bytes, which trained weights never do.")
        with unzipping(self.path), files.writing(tempfile.gettempdir()), self._archive.open(member) as packed:
            unpacked = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(packed, unpacked)
        return unpacked

    def _member(self, name: str) -> str:
        if name not in self._members:
            raise InputError(f"{self.path} is incomplete: it has no {name}.")
        return self._members[name]


def read_tokenizer(files: Mapping[str, bytes], side: str, vocab_name: str, rows: int, origin: str) -> Tokenizer:
    """Returns the tokenizer of the `side` source or target, with one entry for each of the embedding's `rows`."""
    model_name = vocab_name if vocab_name.endswith(".spm") else f"{side}.spm"
    try:
        tokens = _tokens(files[vocab_name], vocab_name)
        entries = fill_rows(tokens, rows)
        "".join(entries).encode()  # lone surrogates could never be written again
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{origin}: {vocab_name} is no vocabulary ({' '.join(str(error).split())}).") from None
    if missing := [token for token in ("</s>", "<unk>") if token not in entries]:
        raise InputError(f"{origin}: {vocab_name} lacks {missing[0]}.")
    if len(tokens) < rows * 0.99:  # Marian itself only ever cuts a vocabulary short
        raise InputError(f"{origin}: {vocab_name} has {len(tokens):,} entries, but the model has {rows:,}.")
    # Marian starts from zeros and pads with a mask, so </s> stands in for both tokens.
    eos = entries.index("</s>")
    vocab = Vocab(entries, SpecialIds(pad=eos, unk=entries.index("<unk>"), bos=eos, eos=eos))
    if model_name not in files:
        if sum(entry.startswith(WORD_START) for entry in entries) > rows / 10:
            raise InputError(f"{origin} is incomplete: its vocabulary holds pieces, but it has no {model_name}.")
        return WordTokenizer(vocab)
    script = files.get(PREPROCESS_NAME, b"").decode(errors="replace")
    conventions = Conventions(
        language_tokens=language_tags(entries) if side == "source" else {},
        language_place="tag" if side == "source" else "before",
        control_tokens=["</s>", "<s>", "<pad>"],
        replacements={old: re.sub(r"\\(.)", r"\1", new) for old, _, new in _SED_RULE.findall(script)},
        blanks_controls=r"\p{C}" in script,
    )
    try:
        return PretrainedSentencePiece(vocab, files[model_name], vars(conventions))
    except InputError as error:
        raise InputError(f"{origin}: {model_name} is {error}") from None


def _tokens(content: bytes, name: str) -> dict[int, str]:
    """Returns a vocabulary's tokens by id. It is a SentencePiece model, YAML, or one token on each line."""
    if name.endswith(".spm"):
        processor = load_sentencepiece(content)
        return dict(enumerate(processor.id_to_piece(list(range(len(processor))))))
    text = content.decode("utf-8-sig")
    if not name.endswith((".yml", ".yaml", ".json")):
        return dict(enumerate(text.replace("\r\n", "\n").removesuffix("\n").split("\n")))
    # Marian writes control characters as they are, which YAML forbids or takes for the end of a line.
    hidden = re.sub(
        "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029]", lambda each: chr(0x10_0000 + ord(each[0])), text
    )
    scalars = []
    for event in yaml.parse(hidden, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # so that `no` stays a string
        if isinstance(event, yaml.ScalarEvent):
            scalars.append(re.sub("[\U00100000-\U00102029]", lambda each: chr(ord(each[0]) - 0x10_0000), event.value))
        elif isinstance(event, yaml.NodeEvent) and (scalars or not isinstance(event, yaml.MappingStartEvent)):
            raise ValueError("it must map each token to a number")
    return dict(zip(map(int, scalars[1::2]), scalars[::2], strict=True))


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
            tensors = layout.in_our_layout(arrays)
            values = architecture(settings, origin) | _embeddings(tensors, origin)
            network = Network(ModelConfig.imported(values, origin))
            table = layout.name_table(network)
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
    shared = tensors.get(layout.SHARED_EMBEDDING)
    source, target = (shared or tensors.get(f"{side}_Wemb") for side in ("encoder", "decoder"))
    if not (source and target and source.shape and target.shape):
        raise InputError(f"{origin} is incomplete: its weights lack {layout.SHARED_EMBEDDING}.")
    kind = "src_" * bool(shared) + "trg" + "_softmax" * (layout.OUTPUT_WEIGHT not in tensors)
    return {
        "source_vocab_size": source.shape[0],
        "target_vocab_size": target.shape[0],
        "output_bias": layout.OUTPUT_BIAS in tensors,
        **({"weight_tying": True, "weight_tying_type": kind} if kind != "trg" else {}),
    }
