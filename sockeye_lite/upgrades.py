"""Brings what earlier releases stored up to today's format, so that the rest of the package reads only that.

Format 1 is that of version 0.1, and format 2 that of 0.2. tests/fixtures has runs of each.
"""

import json
from collections.abc import Mapping
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError

FORMAT = 3  # of model folders and training states
FOLDS_FORMAT = 2  # of cross-validation folders

Values = dict[str, Any]


def require_readable(name: object, found: object, newest: int = FORMAT) -> None:
    """Refuses a format of a later release."""
    if str(found) not in map(str, range(1, newest + 1)):
        raise InputError(f"{name} has format {found}, and this version reads up to {newest}. Upgrade sockeye-lite.")


def upgrade_options(stored: Mapping[str, Any]) -> Values:
    """Returns the options of a state or an `args.yaml`, with those of flags that are gone under today's names."""
    options = dict(stored)

    def take(name: str) -> Any:
        return options.pop(name, None) or options.pop(name.replace("_", "-"), None)

    if points := take("momentum_schedule"):
        options["momentum"] = points if isinstance(points, str) else ",".join(points)
    if best := take("keep_best_params"):
        options["keep_last_params"] = f"{take('keep_last_params') or 5}:{best}"
    if intervals := [each for each in map(take, ("tensorboard_interval", "wandb_interval")) if each]:
        options["dashboard_interval"] = intervals[0]
    return options


def upgrade_state(state: Values) -> Values:
    """Returns the values of a training state in today's format."""
    require_readable("The training state", state["format"])
    if state["format"] < 2:
        sums = state["trainer"]["extensions"]["TrainingStatistics"]["sums"]
        sums |= {"nll": sums.pop("surprise")} if "surprise" in sums else {}
        state = {"inherited": {}, "data": {}, "data_recipe": {"subwords": "unfitted", "split": [[], []]}, **state}
    if state["format"] < 3:
        model = state["trainer"]["model"]
        state = {"base": None, "kernels": [], "habits": None, "layout": None, **_with_layers(state)}
        state["memory"] = model.get("members", [model])[0].get("memory", {}).get("limit")
        state["options"].setdefault("dtype", "float32")
        state["data_recipe"] = {"legacy": True, "direction": None, **state["data_recipe"]}
    state.setdefault("asked", list(state["options"]))  # nothing tells which of them a rule has chosen
    return state


def upgrade_folds(record: Values, name: object) -> Values:
    """Returns the record of a cross-validation, from the file `name`, in today's format."""
    require_readable(name, record["format"], FOLDS_FORMAT)
    if record["format"] < 2 and "identity" in record:
        # The first records had no options, but most are in the identity. There, --groups is a checksum.
        flags = {key[2:].replace("-", "_"): value for key, value in record["identity"].items() if key[:2] == "--"}
        options = record.get("options", {key: value for key, value in flags.items() if key != "groups"})
        others = {key: value for key, value in record["identity"].items() if key[:2] != "--"}
        renamed = {"--" + key.replace("_", "-"): value for key, value in upgrade_options(flags).items()}
        record = {"legacy": True, "layout": None, **_with_layers(record | {"options": options})}
        record["identity"] = {"--dtype": "float32"} | others | renamed
        record["options"].setdefault("dtype", "float32")
        if not record["presets"]:  # `auto` then applied only where it was named
            record["options"].setdefault("encoder", "transformer")
    return record


def _with_layers(stored: Values) -> Values:
    """Presets were stored with their values, and a time budget as one of them. Format 1 did not name its own."""
    presets = dict(stored.get("presets", dict.fromkeys(("convs2s", "quick", "rnn", "small", "tiny"))))
    budget = presets.pop("--time-budget", {}).get("time-budget")
    layers = {"presets": list(presets), "time_budget": budget, "options": upgrade_options(stored["options"])}
    return {"configs": {}, **stored, **layers}


def upgrade_tokenizer_files(files: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """Adds the description that format 1 lacked. A side then had subwords if it had their model."""
    sides = {"source": C.SOURCE_SUBWORDS_NAME in files, "target": C.TARGET_SUBWORDS_NAME in files}
    description: Values = {
        side: {"type": "sentencepiece" if has_model else "words", "has_model": has_model, "special_ids": {}}
        for side, has_model in sides.items()
    }
    return {C.TOKENIZERS_NAME: json.dumps(description).encode(), **files}
