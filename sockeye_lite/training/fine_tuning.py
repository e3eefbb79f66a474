"""Takes initial weights from other models and from word vectors. Parameters move by name, and rows by token."""

import logging
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.options import Options, Pattern, option
from sockeye_lite.data_io.files.text import INVALID, TextFile, TextOptions
from sockeye_lite.formats.loading import is_bare_file, load_bare_weights, load_model
from sockeye_lite.formats.params_file import Arrays
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.ensemble import Architecture
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import require_fit
from sockeye_lite.model.vocab_rows import move_rows, reachable_rows, vocabs_by_table
from sockeye_lite.tokenization.pretrained import SENTINEL
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

_ADVICE = (" --allow-missing-params initialises them afresh.", " --ignore-extra-params leaves them out.")


def read_word_vectors(path: str, tokenizer: Tokenizer, width: int, encoding: str | None) -> dict[int, np.ndarray]:
    """Returns vectors by token id. A word's vector goes to the token that is the whole word, such as `▁dog`.

    A file that lists the tokens themselves, with their marks, is matched token by token.
    """
    vocab = tokenizer.vocab
    tokens = [normalize(token) for token in vocab.decode(range(len(vocab)))]
    by_token = {token: n for token, n in zip(tokens, vocab.encode(tokens), strict=True) if n != vocab.special.unk}
    words = {token: tokenizer.detokenize([token]) for token in by_token}
    marked = {token for token, word in words.items() if word and word != token}
    by_word = {word: by_token[token] for token, word in words.items() if tokenizer.tokenize(word) == [token]}
    by_token[vocab.unk_token] = by_word[vocab.unk_token] = vocab.special.unk

    vectors = dict(_read_vectors(path, by_token.keys() | by_word.keys(), width, encoding))
    ids = by_token if len(marked & vectors.keys()) >= len(by_word.keys() & vectors.keys()) or not marked else by_word
    return {ids[word]: vector for word, vector in vectors.items() if word in ids}


def _read_vectors(
    path: str, wanted: Container[str], width: int, encoding: str | None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each wanted word with its vector. The file is streamed, so it may be huge."""
    invalid = []
    for number, line in enumerate(TextFile(path, encoding, strict=False).lines(), 1):
        word, *cells = line.replace("\t", " ").strip(" ").split(" ")
        is_header = number == 1 and len(cells) == 1 and (word + cells[0]).isdecimal()
        if is_header or not line.strip():
            continue
        if INVALID in line[line.index(word) + len(word) :]:
            raise InputError(f"{path}, line {number}: the numbers are not text. Save binary vectors as text first.")
        if INVALID in word:  # word2vec cuts long words, even within a character
            invalid.append(number)
        if word not in wanted and number > 2:
            continue
        if len(cells) != width:
            raise InputError(f"{path}, line {number}: {len(cells)} numbers, but the embeddings are {width} wide.")
        try:
            vector = np.array(cells, np.float32)
        except ValueError:
            vector = np.array([np.nan])
        if not np.isfinite(vector).all():
            raise InputError(f"{path}, line {number}: not a word followed by finite numbers.")
        if word in wanted:
            yield word, vector
    if invalid:
        logger.warning(
            "%s: skipped %d word(s) with invalid bytes, the first at line %d. "
            "If the file has another encoding, name it with --encoding.",
            *(path, len(invalid), invalid[0]),
        )


class _Part(str):
    def __init__(self, text: str) -> None:
        pattern, _, self.path = text.partition("=")
        if not pattern or not self.path:
            raise ValueError("REGEX=FILE_OR_FOLDER")
        self.pattern, self.paths = Pattern(pattern), [self.path]


@dataclass(frozen=True)
class PretrainedOptions(TextOptions):
    """Fine-tuning"""

    params: str | None = option(
        None,
        "Fine-tune this model: hf:google-t5/t5-small, a model folder, an OPUS-MT zip or a params file.",
        aliases=("-p",),
        path=True,
    )
    params_from: tuple[_Part, ...] = option(
        (), "REGEX=FILE_OR_FOLDER: take the matching parameters from another parent."
    )
    allow_missing_params: bool = option(False, "Initialise afresh what --params lacks.", needs="params")
    ignore_extra_params: bool = option(False, "Leave out what only --params has.", needs="params")
    extend_vocab: bool = option(False, "Add the corpus's new words to the parent's vocabularies.", needs="params")
    source_embeddings: str | None = option(
        None, "Word vectors for the source, as word2vec or fastText text.", path=True
    )
    target_embeddings: str | None = option(None, "The same for the target.", path=True)

    @property
    def are_given(self) -> bool:
        return bool(self.params or self.params_from or self.source_embeddings or self.target_embeddings)

    @property
    def name_one_exact_file(self) -> bool:
        """True if the weights are just those of one bare params file."""
        only_params = not set(self.changed_flags()) - {"--params", "--encoding"}
        return bool(self.params and only_params and is_bare_file(self.params))


def load_parent(path: str | None) -> ModelBundle | None:
    """Reads the model at `path`. Returns None for a bare params file, which describes no model."""
    return load_model(path) if path and not is_bare_file(path) else None


def require_whole_base(options: PretrainedOptions) -> None:
    """Refuses a run with adapters whose frozen base would hold random layers, which it could never learn."""
    if not options.params:
        raise InputError("--lora-rank trains adapters on a pretrained model. Name that model with --params.")
    if options.allow_missing_params:
        raise InputError(
            "--lora-rank freezes all but the adapters, and --allow-missing-params adds parameters that would stay "
            "random. Leave out one or the other. Without --lora-rank, --freeze can limit what is trained."
        )


def inherited_options(parent: ModelBundle) -> dict[str, Any]:
    """Returns the options that a child takes from its parent unless they are given, and its `generation` settings."""
    generation = dict(parent.generation)
    decoding = {
        f"decode_{name}": generation[name] for name in ("beam_size", "length_penalty_alpha") if name in generation
    }
    values = {name: value for each in reversed(parent.members) for name, value in each.config.to_values().items()}
    if parent.others:
        turns = [Architecture.of(each.config.options, parent.config.options) for each in parent.members]
        period = next(size for size in range(1, len(turns) + 1) if turns[size:] == turns[: len(turns) - size])
        values |= {"ensemble_size": len(turns), "ensemble_architectures": turns[1:period]}
    values["word_by_word"] = generation.get("learned_from_sentences", False)
    return {**values, **decoding, "generation": generation}


def inherited_generation(inherited: Mapping[str, Any], references: Sequence[str]) -> dict[str, Any]:
    """Returns the parent's search settings. A child whose `references` hold T5's sentinels is meant to write them."""
    generation = dict(inherited.get("generation", {}))
    if "strip_sentinels" in generation and any(map(SENTINEL.search, references)):
        del generation["strip_sentinels"]
    return generation


def require_parent_tokens(parent: TokenizerSet, child: TokenizerSet) -> None:
    """Refuses data whose ids are not those of a parent that brings a pretrained tokenizer."""
    for old, new in zip(parent.columns, child.columns, strict=False):
        if old.pretrained and not (old.splits_like(new) and old.vocab.entries == new.vocab.entries[: len(old.vocab)]):
            raise InputError(
                "The model of --params works only with its own tokenizer. Leave out --source-vocab and "
                "--target-vocab, and prepare data with --like and that model."
            )


def warn_of_bare_file(path: str) -> None:
    logger.warning("%s has no vocabularies beside it, so embedding rows are matched by position.", path)


def pretrained_weights(
    options: PretrainedOptions,
    config: ModelConfig,
    tokenizers: TokenizerSet | None,
    fresh: Mapping[str, np.ndarray],
    model: ModelBundle | None,
) -> Arrays:
    """Returns the parameters that `options` provide, but for adapters. New rows are made from those of `fresh`.

    `model` is the one at `options.params`, if the caller has read it already.
    """
    network = Network(config)
    needed = {name: each for name, each in network.parameters.items() if not is_adapter(name)}
    loaded: Arrays = {}
    parts = [
        (part, _Parent(part.path, load_parent(part.path), network, tokenizers, fresh, part.pattern))
        for part in options.params_from
    ]
    taken = {name for _, parent in parts for name in parent.weights}
    if options.params:
        parent = _Parent(options.params, model or load_parent(options.params), network, tokenizers, fresh)
        parent.weights = {name: array for name, array in parent.weights.items() if name not in taken}
        parent.require_same_arithmetic(
            lenient=options.allow_missing_params or options.ignore_extra_params or bool(parts)
        )
        require_fit(
            parent.weights,
            {name: parameter for name, parameter in needed.items() if name not in taken},
            options.params,
            allow_missing=options.allow_missing_params,
            ignore_extra=options.ignore_extra_params,
            advice=_ADVICE,
        )
        if extra := [name for name in parent.weights if name not in fresh]:
            logger.info("Left out: %s.", ", ".join(extra))
        loaded |= {name: array for name, array in parent.weights.items() if name in fresh}
        logger.info("Loaded %d parameters from %s.", len(loaded), options.params)
    for part, parent in parts:
        wanted = {name: parameter for name, parameter in needed.items() if part.pattern.finds(name)}
        if not wanted:
            raise InputError(
                f"--params-from: '{part.pattern}' matches no parameter. Names look like {name_some(list(fresh))}."
            )
        parent.require_same_arithmetic(lenient=True)
        require_fit(parent.weights, wanted, part.path, ignore_extra=True)
        loaded |= {name: parent.weights[name] for name in wanted}
        logger.info("Loaded from %s: %s.", part.path, ", ".join(wanted))
    for path, table, side in (
        (options.source_embeddings, network.source_table, 0),
        (options.target_embeddings, network.target_table, 1),
    ):
        if path:
            if tokenizers is None:
                raise InputError("Word vectors need an iterator that knows its vocabularies.")
            start = loaded.get(table.name, fresh[table.name])
            loaded[table.name] = _with_vectors(start, path, tokenizers.columns[side], options.encoding)
    if missing := [name for name in fresh if name not in loaded]:
        logger.info("Freshly initialised: %s.", ", ".join(missing))
    return loaded


class _Parent:
    """A pretrained model's weights, with its embedding rows moved to the new vocabularies."""

    def __init__(
        self,
        path: str,
        model: ModelBundle | None,
        network: Network,
        tokenizers: TokenizerSet | None,
        fresh: Mapping[str, np.ndarray],
        pattern: Pattern | None = None,
    ) -> None:
        self._path, self._config = path, network.config
        self._model = model
        weights = model.weights if model else load_bare_weights(path, network.config.without_adapters())
        self.weights = {name: array for name, array in weights.items() if pattern is None or pattern.finds(name)}
        if self._model is None:
            warn_of_bare_file(path)
        elif tokenizers:
            old = vocabs_by_table(Network(self._model.config), self._model.tokenizers)
            for name, vocab in vocabs_by_table(network, tokenizers).items():
                if (
                    name in self.weights
                    and vocab != old[name]
                    and self.weights[name].shape[1:] == fresh[name].shape[1:]
                ):
                    trained, start, is_imported = self.weights[name], fresh[name], tokenizers.target.pretrained
                    if is_imported or network.config.adapters.lora_rank:  # otherwise fresh rows are soon learned
                        codes = tokenizers.source.language_tokens.values()
                        start = reachable_rows(trained, old[name], start, vocab, near_unk=is_imported, codes=codes)
                    self.weights[name], kept = move_rows(trained, old[name], start, vocab)
                    logger.info("Remapped %s by token: kept %d rows, %d are new.", name, kept, len(vocab) - kept)

    def require_same_arithmetic(self, *, lenient: bool) -> None:
        """Refuses settings that differ. Another head count or activation fits every shape, yet spoils the weights."""
        if self._model is None:
            return
        old, new = self._model.config, self._config
        groups: list[tuple[Options, Options, int | None]] = [] if lenient else [(old.options, new.options, None)]
        for side, name in enumerate(("encoder", "decoder")):
            theirs, ours = old.side(side).options, new.side(side).options
            if type(theirs) is type(ours) and any(each.startswith(f"{name}.") for each in self.weights):
                groups.append((theirs, ours, side))
        for theirs, ours, place in groups:
            for each in (each for each in theirs.declared() if each.fixed and each.name != "num_embed"):
                before, now = getattr(theirs, each.name), getattr(ours, each.name)
                if (
                    (before[place] != now[place])
                    if each.is_pair and place is not None and before and now
                    else before != now
                ):
                    way_out = "" if place is not None else ", or pass --allow-missing-params and --ignore-extra-params"
                    raise InputError(
                        f"{self._path} was trained with {each.flag} {each.plain(before)}, not {each.plain(now)}. "
                        f"Leave the flag out{way_out}."
                    )


def _with_vectors(table: np.ndarray, path: str, tokenizer: Tokenizer, encoding: str | None) -> np.ndarray:
    vectors = read_word_vectors(path, tokenizer, table.shape[1], encoding)
    if not vectors:
        raise InputError(f"{path} has no word of the vocabulary.")
    table = table.copy()
    table[list(vectors)] = list(vectors.values())
    logger.info("Loaded vectors for %d of %d words from %s.", len(vectors), len(tokenizer.vocab), path)
    return table
