"""Reads a model folder of Sockeye 1.16 to 1.18 or 2.x, as it is. Its pickles are never opened."""

import re
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.checkpoints.model_folder import SavedModel
from sockeye_lite.checkpoints.params_file import load_weights
from sockeye_lite.checkpoints.sockeye_config import read_values
from sockeye_lite.checkpoints.sockeye_params import convert_weights
from sockeye_lite.checkpoints.word_tables import move_rows, vocabs_by_table
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.data_io.codec import Codec
from sockeye_lite.data_io.vocab import Vocab, entries_of_json
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network


def is_sockeyes(folder: Path) -> bool:
    return safe_yaml.load_mapping(folder / C.CONFIG_NAME).get(safe_yaml.TAG_KEY) == "ModelConfig"


def read_sockeye_model(folder: Path, params: Path) -> SavedModel:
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
    old, new = _codec(as_stored), _codec([_specials_first(vocab) for vocab in as_stored])
    old_vocabs = vocabs_by_table(network, old)
    for name, vocab in vocabs_by_table(network, new).items():
        if vocab != old_vocabs[name] and len(weights.get(name, ())) == len(vocab):  # the caller refuses other sizes
            weights[name], _ = move_rows(weights[name], old_vocabs[name], weights[name], vocab)
    return SavedModel(config, new, weights)


def _major_version(path: Path) -> int:
    version = read_bytes(path).decode(errors="replace").strip()
    if not re.fullmatch(r"(1\.1[678]|2\.\d+)\.\S+", version):
        raise InputError(f"{path} says {version[:40]!r}, but only models of Sockeye 1.16 to 1.18 and 2.x are read.")
    return int(version[0])


def _read_vocab(folder: Path, name: str) -> Vocab:
    """Early versions had no number in the name."""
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


def _codec(vocabs: list[Vocab]) -> Codec:
    return Codec(vocabs[0], vocabs[1], tuple(vocabs[2:]))
