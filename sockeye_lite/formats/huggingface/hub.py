"""Downloads hf:ORG/NAME[@REVISION] into Hugging Face's own cache. Nothing else in the package uses the network."""

import contextlib
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.files import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_WEIGHT_NAMES,
    CONFIG_NAME,
    GENERATION_NAME,
    INDEX_SUFFIX,
    TOKENIZER_NAMES,
    WEIGHT_NAMES,
    read_object,
    shard_names,
)

logger = logging.getLogger(__name__)

_NAME = re.compile(r"((?:\w[\w.-]*/)?\w[\w.-]*)(?:@(\w[\w./-]*))?", re.ASCII)
_SMALL_NAMES = (CONFIG_NAME, GENERATION_NAME, ADAPTER_CONFIG_NAME, *TOKENIZER_NAMES)
# The seconds for which the hub may be silent. The library itself would wait for ever.
_TIMEOUT, _TIMEOUT_IF_CACHED = 30, 3


def download(name: str) -> Path:
    """Returns a folder with the files that we need of a model. An adapter's base model is downloaded too."""
    folder = _Repository(name).latest()
    if (folder / ADAPTER_CONFIG_NAME).is_file() and not any((folder / each).is_file() for each in WEIGHT_NAMES):
        _Repository(_base_name(read_object(folder / ADAPTER_CONFIG_NAME))).latest()
    return folder


def cached_base(adapter_config: Mapping[str, Any]) -> Path:
    """Returns the folder of an adapter's base model in the cache, without using the network."""
    name = _base_name(adapter_config)
    with contextlib.suppress(InputError):  # it may be a path, which is no name on the hub
        if folder := _Repository(name).cached():
            return folder
    raise InputError(
        f"The adapter's base model {name.removeprefix(C.HUB_PREFIX)} is neither a folder nor in the hub's cache. "
        f"Open it once as {C.HUB_PREFIX}ORG/NAME, or copy its files into the adapter's folder."
    )


def _base_name(adapter_config: Mapping[str, Any]) -> str:
    revision = adapter_config.get("revision")
    return f"{C.HUB_PREFIX}{adapter_config.get('base_model_name_or_path')}" + (f"@{revision}" if revision else "")


class _Repository:
    """One revision of a model on the hub."""

    def __init__(self, name: str) -> None:
        match = _NAME.fullmatch(name.removeprefix(C.HUB_PREFIX))
        if not match or ".." in name:
            raise InputError(f"{name} is not of the form {C.HUB_PREFIX}ORG/NAME or {C.HUB_PREFIX}ORG/NAME@REVISION.")
        self._name, self._id, self._revision = name, match[1], match[2]

    def latest(self) -> Path:
        """Returns the model's folder in the cache, which is first brought up to date if the hub allows."""
        cached = self.cached()
        try:
            return self._download(cached)
        except InputError:
            raise
        except Exception as error:  # the kinds differ between versions of the library and of its HTTP client
            if not cached:
                raise InputError(_explain(error, self._name, self._id)) from None
            logger.info("The hub does not serve %s (%s), so the cache does.", self._name, _reason(error))
            return cached

    def cached(self) -> Path | None:
        """Returns the model's folder if the cache has all of it."""
        from huggingface_hub import snapshot_download

        options: dict[str, Any] = {"revision": self._revision, "allow_patterns": list(_SMALL_NAMES)}
        with contextlib.suppress(OSError, ValueError, InputError):
            folder = Path(snapshot_download(self._id, local_files_only=True, **options))
            if all((folder / each).is_file() for each in self._weight_names(folder, lambda _: False)):
                return folder
        return None

    def _download(self, cached: Path | None) -> Path:
        """Fetches the small files, and then the weights in one format. A file that the cache has costs no request."""
        from huggingface_hub import HfApi, hf_hub_download

        timeout = _TIMEOUT_IF_CACHED if cached else _TIMEOUT
        info = HfApi().model_info(self._id, revision=self._revision, timeout=timeout)
        listed = {each.rfilename for each in info.siblings or ()}
        config_name = ADAPTER_CONFIG_NAME if ADAPTER_CONFIG_NAME in listed else CONFIG_NAME
        if config_name not in listed:
            raise InputError(f"{self._name} has no {CONFIG_NAME}, so it is no model of transformers.")
        if is_new := not cached or cached.name != info.sha:
            logger.info("Downloading %s.", self._name)
        folder = Path(hf_hub_download(self._id, config_name, revision=info.sha)).parent

        def fetch(name: str) -> bool:
            return name in listed and bool(hf_hub_download(self._id, name, revision=info.sha))

        for name in (*_SMALL_NAMES, *self._weight_names(folder, fetch)):
            fetch(name)
        if is_new:  # only now does the revision's name lead here, so a download that breaks off spoils no older one
            hf_hub_download(self._id, config_name, revision=self._revision)
        return folder

    def _weight_names(self, folder: Path, fetch: Callable[[str], bool]) -> list[str]:
        """Returns the files of the weights, in a format that the folder has or else in the first that `fetch` finds."""
        names: Sequence[str] = ADAPTER_WEIGHT_NAMES
        if not (folder / ADAPTER_CONFIG_NAME).is_file():
            Config(read_object(folder / CONFIG_NAME), self._name)  # refuses it before the long download
            names = WEIGHT_NAMES
        name = next((each for each in names if (folder / each).is_file()), None) or next(filter(fetch, names), None)
        if not name:
            plain = (each for each in names if not each.endswith(INDEX_SUFFIX))
            raise InputError(f"{self._name} has no {' and no '.join(plain)}.")
        return shard_names(folder / name) if name.endswith(INDEX_SUFFIX) else [name]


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
    return f"{name} is not in the cache, and the hub cannot be reached ({_reason(cause)}). Connect, or give a folder."


def _reason(error: BaseException) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
