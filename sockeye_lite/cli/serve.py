"""sockeye-lite-serve"""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.errors import InputError, import_extra
from sockeye_lite.core.options import Options, flags_by_name, option, options_by_name, warn_of_idle_options
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.inference.options import DtypeOptions, HandlingOptions, MemoryOptions, SearchOptions, search_groups
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from sockeye_lite.tools.serving.models import LanguagePair, load_models
from sockeye_lite.tools.serving.options import API_KEY_VARIABLE, ServerOptions
from sockeye_lite.tools.serving.suggestions import Suggestions

logger = logging.getLogger("sockeye_lite.cli")


@dataclass(frozen=True)
class ServedModels(Options):
    """Models"""

    models: tuple[str, ...] = option(
        (),
        "Any models that translate takes. Each serves its own pair of languages.",
        aliases=("-m", "--model"),
        path=True,
    )
    language_pairs: tuple[LanguagePair, ...] = option(
        (),
        "One for each model, as in en:de de:en, or several for one multilingual model. Default: the models' own.",
    )


@dataclass(frozen=True)
class ServedPrompt(PromptOptions):
    """Data"""

    source_prefix: tuple[str, ...] = option(  # type: ignore[assignment]
        (), "Text that goes before each source. Give one for each model or pair; among several, '' is the model's own."
    )


@dataclass(frozen=True)
class ServedHandling(HandlingOptions):
    """Text handling"""

    glossary: tuple[str, ...] = option(  # type: ignore[assignment]
        (),
        "A table of source terms and their translations. Give one for each model or pair, or '' for none.",
        path=True,
    )


@dataclass(frozen=True)
class ServedSearch(SearchOptions):
    """Search"""

    # Each request asks for its own alternatives, and a sample would depend on the line's place in a batch.
    nbest_size: int = option(1, "", flag=False)
    sample: int | None = option(None, "", flag=False)
    seed: int = option(0, "", flag=False)


def translator_groups() -> list[type[Options]]:
    served = {SearchOptions: ServedSearch, HandlingOptions: ServedHandling}
    return [
        ServedPrompt,
        *(served.get(group, group) for group in search_groups()),
        MemoryOptions,
        DeviceOptions,
        DtypeOptions,
    ]


def groups() -> list[type[Options]]:
    return [ServedModels, ServerOptions, *translator_groups(), PluginOptions]


def _serve(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("serve", groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    chosen, options, devices = ServedModels.pick(values), ServerOptions.pick(values), DeviceOptions.pick(values)
    warn_of_idle_options(values, [devices], options_by_name([DeviceOptions]))
    server, app = (import_extra(f"sockeye_lite.tools.serving.{name}", "serve") for name in ("server", "app"))
    keys = options.api_keys()
    if options.suggestions and not keys:
        raise InputError(
            f"--suggestions change what everyone gets, so they need a key: --api-key-file, or ${API_KEY_VARIABLE}."
        )
    given = {name: values[name] for name in values.keys() & flags_by_name(translator_groups())}
    with server.bind(options, bool(keys)) as listener:
        models = load_models(chosen.models, chosen.language_pairs, given)
        suggestions = Suggestions(Path(options.suggestions), models) if options.suggestions else None
        logger.info("Serving %s.", ", ".join(model.title for model in models))
        server.run(app.create_app(models, options, keys, devices.cores, suggestions), listener, options.client_timeout)


def main(arguments: Arguments = None) -> int:
    return execute("serve", lambda: _serve(arguments))


if __name__ == "__main__":
    sys.exit(main())
