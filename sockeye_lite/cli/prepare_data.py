"""sockeye-lite-prepare-data"""

import logging
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.backend import keep_freed_memory
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import as_private_as
from sockeye_lite.core.named_files import inputs_of
from sockeye_lite.core.options import Options, option, options_by_name
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.data_io.corpus_builder import CorpusOptions
from sockeye_lite.data_io.prepared import open_prepared, prepare
from sockeye_lite.formats.loading import load_model
from sockeye_lite.formats.model_folder import load_tokenizers
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger("sockeye_lite.cli")


@dataclass(frozen=True)
class PrepareOptions(Options):
    """Output"""

    output: str | None = option(None, "A new folder.", aliases=("-o",), path=True)
    like: str | None = option(
        None, "A prepared folder, or a model as --params takes it, whose vocabularies and subwords to use.", path=True
    )
    extend_vocab: bool = option(False, "Add the corpus's new words to the vocabularies of --like.")


def groups() -> list[type[Options]]:
    return [CorpusOptions, PrepareOptions, PluginOptions]


def _read_like(path: Path) -> tuple[TokenizerSet, dict[str, object]]:
    """Returns the tokenizers of prepared data or of a model, and the defaults that a pretrained one brings."""
    if os.path.isfile(path / "index"):
        corpus = open_prepared(path)
        return corpus.tokenizers, {"max_seq_len": corpus.max_lengths} if corpus.tokenizers.source.pretrained else {}
    if os.path.isfile(path / C.TARGET_VOCAB_NAME) and not (tokenizers := load_tokenizers(path)).source.pretrained:
        return tokenizers, {}  # the folder needs no weights
    model = load_model(path)
    return model.tokenizers, {"max_seq_len": model.config.data.max_seq_len}


def _prepare(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("prepare-data", groups()).read(arguments)
    flags.require(values, "output")
    exit_on_signals()
    like, extend = values.get("like"), values.get("extend_vocab", False)
    if extend and not like:
        raise InputError("--extend-vocab needs --like, the folder whose vocabularies it extends.")
    learning = {"subwords", "byte_fallback"}
    if like and (idle := values.keys() & (learning if extend else {*learning, "num_words", "word_min_count"})):
        raise InputError(f"--like brings its own vocabularies, so leave out --{min(idle).replace('_', '-')}.")
    tokenizers, defaults = _read_like(Path(like)) if like else (None, {})
    options = CorpusOptions.pick(defaults | values | {"has_chosen_max_seq_len": "max_seq_len" in values})
    if tokenizers and extend and tokenizers.source_vocab == tokenizers.target_vocab:
        options = replace(options, shared_vocab=True)  # the model's embeddings may be tied
    keep_freed_memory()
    output = Path(values["output"])
    with as_private_as(inputs_of(values, options_by_name(groups())), output):
        prepare(options, output, tokenizers, extend=extend)
    logger.info("Wrote %s.", output)


def main(arguments: Arguments = None) -> int:
    return execute("prepare-data", lambda: _prepare(arguments))


if __name__ == "__main__":
    sys.exit(main())
