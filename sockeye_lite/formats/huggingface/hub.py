"""Downloads hf:ORG/NAME[@REVISION] into Hugging Face's own cache. Nothing else in the package uses the network."""

import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.json_files import (
    ADAPTER_CONFIG_NAME,
    CONFIG_NAME,
    GENERATION_NAME,
    TOKENIZER_NAMES,
    read_object,
)
from sockeye_lite.formats.huggingface.weight_files import ADAPTER_WEIGHT_NAMES, INDEX_SUFFIX, WEIGHT_NAMES, shard_names

_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)


def download(name: str) -> Path:
    """Returns a folder with the files that we need of a model. An adapter's base model is downloaded too."""
    folder = _snapshot(name, cached_only=False)
    if (folder / ADAPTER_CONFIG_NAME).is_file() and not any((folder / each).is_file() for each in WEIGHT_NAMES):
        _snapshot(_base_name(read_object(folder / ADAPTER_CONFIG_NAME)), cached_only=False)
    return folder


def cached_base(adapter_config: Mapping[str, Any]) -> Path:
    """Returns the folder of an adapter's base model in the cache, without using the network."""
    name = _base_name(adapter_config)
    try:
        return _snapshot(name, cached_only=True)
    except InputError:
        raise InputError(
            f"The adapter's base model {name.removeprefix(C.HUB_PREFIX)} is neither a folder nor in the hub's cache. "
            f"Open it once as {C.HUB_PREFIX}ORG/NAME, or copy its files into the adapter's folder."
        ) from None


def _base_name(adapter_config: Mapping[str, Any]) -> str:
    revision = adapter_config.get("revision")
    return f"{C.HUB_PREFIX}{adapter_config.get('base_model_name_or_path')}" + (f"@{revision}" if revision else "")


def _snapshot(name: str, *, cached_only: bool) -> Path:
    """Fetches the small files, and then the weights in one format."""
    match = _NAME.fullmatch(name.removeprefix(C.HUB_PREFIX))
    if not match or ".." in name:
        raise InputError(f"{name} is not of the form {C.HUB_PREFIX}ORG/NAME or {C.HUB_PREFIX}ORG/NAME@REVISION.")
    fetch = functools.partial(_fetch, name, match[1], match[2], cached_only)
    folder = fetch(
        [CONFIG_NAME, GENERATION_NAME, ADAPTER_CONFIG_NAME, *TOKENIZER_NAMES], quiet=True
    )  # the cache mostly has them
    names: Sequence[str] = ADAPTER_WEIGHT_NAMES
    if not (folder / ADAPTER_CONFIG_NAME).is_file():
        if not (folder / CONFIG_NAME).is_file():
            raise InputError(f"{name} has no {CONFIG_NAME}, so it is no model of transformers.")
        Config(read_object(folder / CONFIG_NAME), name)  # refuses it before the long download
        names = WEIGHT_NAMES
    for each in sorted(names, key=lambda each: not (folder / each).is_file()):  # what the cache has will do
        if (folder / each).is_file() or (fetch([each]) / each).is_file():
            return fetch(shard_names(folder / each)) if each.endswith(INDEX_SUFFIX) else folder
    raise InputError(f"{name} has no {' and no '.join(each for each in names if not each.endswith(INDEX_SUFFIX))}.")


def _fetch(
    name: str, repository: str, revision: str | None, cached_only: bool, files: Sequence[str], *, quiet: bool = False
) -> Path:
    """Downloads those of `files` that the repository has. Without a network, the cache answers."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class NoBar(tqdm):
        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords | {"disable": True})

    try:
        options: dict[str, Any] = {
            "revision": revision,
            "local_files_only": cached_only,
            "tqdm_class": NoBar if quiet else None,
        }
        return Path(snapshot_download(repository, allow_patterns=list(files), **options))
    except Exception as error:  # the kinds differ between versions of the library and of its HTTP client
        raise InputError(_explain(error, name, repository)) from None


def _explain(error: BaseException, name: str, repository: str) -> str:
    from huggingface_hub import errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    log_in = "run `hf auth login` or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        return f"{name} is gated. Accept its terms on the hub's page of {repository}, then {log_in}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{name}: {repository} has no such revision."
    if isinstance(cause, errors.RepositoryNotFoundError) or status in (401, 404):
        return f"{name} was not found on the hub. Check its name. If it is private, {log_in}."
    if status:
        return f"The hub refused {name} with the HTTP status {status}. Download it in another way, and give its folder."
    if isinstance(cause, OSError) and cause.filename:
        return f"{name} cannot be stored in {cause.filename}: {cause.strerror}. HF_HOME chooses another place."
    reason = (str(cause).splitlines() or [type(cause).__name__])[0].rstrip(".")
    return f"{name} is not in the cache, and the hub cannot be reached ({reason}). Connect, or give a folder."
