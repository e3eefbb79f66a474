"""Reads a model folder of Sockeye 1.16 to 1.18 or 2.x, as it is. Its pickles are never opened."""

import re
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.params_file import load_weights
from sockeye_lite.formats.params_folder import folder_of, has_config, params_of
from sockeye_lite.formats.sockeye.config import read_values
from sockeye_lite.formats.sockeye.params import convert_weights
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.vocab_rows import move_rows, vocabs_by_table
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab, entries_of_json


@FORMATS.register("sockeye")
class SockeyeFolder(ModelFormat):
    def recognizes(self, path: Path) -> bool:
        config = folder_of(path) / C.CONFIG_NAME
        return has_config(config.parent) and safe_yaml.load_mapping(config).get(safe_yaml.TAG_KEY) == "ModelConfig"

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        return _read_model(folder_of(path), params_of(path, checkpoint))


def _read_model(folder: Path, params: Path) -> ModelBundle:
    path, major = folder / C.CONFIG_NAME, _major_version(folder / C.VERSION_NAME)
    stored, theirs = safe_yaml.load_mapping(path), load_weights(params)
    biased = {"transformer_attention_bias": any(name.endswith("att_self_i2h_bias") for name in theirs)}
    try:
        config = ModelConfig.from_values(read_values(stored, major) | biased)
        network = Network(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    weights = convert_weights(theirs, config, str(params))

    factors = range(1, len(config.data.factor_vocab_sizes) + 1)
    names = [C.SOURCE_VOCAB_NAME.format(0), C.TARGET_VOCAB_NAME, *map(C.SOURCE_VOCAB_NAME.format, factors)]
    as_stored = [_read_vocab(folder, name) for name in names]
    old, new = TokenizerSet.of_words(*as_stored), TokenizerSet.of_words(*map(_specials_first, as_stored))
    old_vocabs = vocabs_by_table(network, old)
    for name, vocab in vocabs_by_table(network, new).items():
        if vocab != old_vocabs[name] and len(weights.get(name, ())) == len(vocab):  # the caller refuses other sizes
            weights[name], _ = move_rows(weights[name], old_vocabs[name], weights[name], vocab)
    return ModelBundle(config, new, weights)


def _major_version(path: Path) -> int:
    version = read_bytes(path).decode(errors="replace").strip()
    if not re.fullmatch(r"(1\.1[678]|2\.\d+)\.\S+", version):
        raise InputError(f"{path} says {version[:40]!r}, but only models of Sockeye 1.16 to 1.18 and 2.x are read.")
    return int(version[0])


def _read_vocab(folder: Path, name: str) -> Vocab:
    """Reads a vocabulary, also under the name that early versions gave it, without a number."""
    early = folder / name.replace(".0.", ".")
    path = early if early.exists() and not (folder / name).exists() else folder / name
    if not path.exists() and (pickled := early.with_suffix("")).exists():
        raise InputError(f"{pickled} is a pickle, which is never loaded. Save it as JSON, in {early.name}.")
    entries = entries_of_json(read_bytes(path), str(path))
    if missing := [symbol for symbol in C.SPECIAL_SYMBOLS if symbol not in entries]:
        raise InputError(f"{path} lacks {', '.join(missing)}.")
    return Vocab(entries)


def _specials_first(vocab: Vocab) -> Vocab:
    return Vocab([*C.SPECIAL_SYMBOLS, *(entry for entry in vocab.entries if entry not in C.SPECIAL_SYMBOLS)])
