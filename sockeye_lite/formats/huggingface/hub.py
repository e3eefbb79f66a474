"""Downloads hf:ORG/NAME[@REVISION] into Hugging Face's own cache. Nothing else in the package uses the network."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface import json_files
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.weight_files import ADAPTER_WEIGHT_NAMES, INDEX_SUFFIX, WEIGHT_NAMES, shard_names

_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)


def download(name: str, *, cached_only: bool = False) -> Path:
    """Returns a folder with the files that we need of a model: the small ones, and its weights in one format."""
    match = _NAME.fullmatch(name.removeprefix(C.HUB_PREFIX))
    if not match or ".." in name:
        raise InputError(f"{name} is not of the form {C.HUB_PREFIX}ORG/NAME or {C.HUB_PREFIX}ORG/NAME@REVISION.")
    fetch = functools.partial(_fetch, name, match[1], match[2], cached_only)
    configs = (json_files.CONFIG_NAME, json_files.GENERATION_NAME, json_files.ADAPTER_CONFIG_NAME)
    folder = fetch([*configs, *json_files.TOKENIZER_NAMES])
    if (folder / json_files.CONFIG_NAME).is_file():
        Config(json_files.read_object(folder / json_files.CONFIG_NAME), name)  # refuse before the long download
    elif not (folder / json_files.ADAPTER_CONFIG_NAME).is_file():
        raise InputError(f"{name} has no {json_files.CONFIG_NAME}, so it is no model of transformers.")
    names = WEIGHT_NAMES if (folder / json_files.CONFIG_NAME).is_file() else ADAPTER_WEIGHT_NAMES
    for each in sorted(names, key=lambda each: not (folder / each).is_file()):  # what the cache has will do
        if (folder / each).is_file() or (fetch([each]) / each).is_file():
            return fetch(shard_names(folder / each)) if each.endswith(INDEX_SUFFIX) else folder
    raise InputError(f"{name} has no {' and no '.join(each for each in names if not each.endswith(INDEX_SUFFIX))}.")


def _fetch(name: str, repository: str, revision: str | None, cached_only: bool, files: Sequence[str]) -> Path:
    """Downloads those of `files` that the repository has. Without a network, the cache answers."""
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=list(files), local_files_only=cached_only
            )
        )
    except Exception as error:  # the kinds differ between versions of the library and of its HTTP client
        if cached_only:
            raise InputError(
                f"The base model {repository} is neither a folder nor in the cache. Open it once as {name}, "
                "or copy its files into the adapter's folder."
            ) from None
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
