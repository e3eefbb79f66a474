"""Makes the plan and the data of a stored run again, and refuses what may not have changed since."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.config.layers import AUTO, Layers
from sockeye_lite.config.plan import Plan
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import is_stream
from sockeye_lite.core.named_files import inputs_of
from sockeye_lite.core.stateful import State
from sockeye_lite.inference.options import parse_generation
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.training.ending import Outcome
from sockeye_lite.training.extensions.validation import ValidationOptions
from sockeye_lite.training.run_data import RunData, load_run_data
from sockeye_lite.training.saved_state import SavedState, StateStore

logger = logging.getLogger(__name__)


def resume(layers: Layers, state: SavedState) -> tuple[Plan, RunData]:
    """Takes `layers` that are `resuming` this state. A resumed run needs no parent."""
    stored = layers.stored
    _check_fitted(layers)
    plan = Plan.resolve(layers.values(), stored["inherited"])
    _check_options(stored["options"], plan)
    tokenizers = TokenizerSet.from_files(state.files, Path(plan.run.output or ""))
    recipe, copying = stored["data_recipe"], plan.architecture.copy
    data = load_run_data(plan.data, resumed=tokenizers, parent=None, extend=False, recipe=recipe, copying=copying)
    _check_data(stored["data"], data.fingerprints)
    return plan, data


def stored_run(folder: Path) -> tuple[Plan, RunData]:
    """Returns the plan and the data of the run in a folder, which stays as it is."""
    if not (state := StateStore(folder).load()):
        raise InputError(f"{folder} has no {C.TRAINING_STATE_DIRNAME} that names its data.")
    layers = Layers.read({"output": folder, "monitor": ()}).resuming(state.values())
    if any(not path.is_dir() and is_stream(path) for path in inputs_of(layers.values(), layers.declared)):
        raise InputError("The run read its data from a pipe.")
    return resume(layers, state)


def edited_generation(folder: Path, generation: Mapping[str, Any], plan: Plan, stored: State) -> dict[str, Any]:
    """Returns the entries of `decoding` in the folder's config that someone has set by hand, and no flag since."""
    before, now = ValidationOptions.pick(stored["options"]).generation_defaults, plan.validation.generation_defaults
    chosen = Outcome.read(folder)
    written = safe_yaml.parse_mapping(
        safe_yaml.dump({**generation, **(chosen.decoding if chosen else {})}), C.CONFIG_NAME
    )
    try:
        found = safe_yaml.load_mapping(folder / C.CONFIG_NAME).get("decoding")
        edits = (
            {name: value for name, value in found.items() if value != written.get(name)}
            if isinstance(found, dict)
            else {}
        )
        parse_generation(edits, C.CONFIG_NAME)
    except InputError:  # it is lost or damaged, and will be repaired
        return {}
    return {name: value for name, value in edits.items() if before.get(name) == now.get(name)}


def _check_fitted(layers: Layers) -> None:
    """Refuses what only the start of a run can choose."""
    if AUTO in layers.presets and AUTO not in layers.stored["presets"]:
        raise InputError(
            f"The run in --output was not begun with --config {AUTO}. Give --output alone to continue it, "
            "or choose another --output."
        )


def _check_options(stored: Mapping[str, object], plan: Plan) -> None:
    """Logs each option that differs from the `stored` one, and refuses those that may not change."""
    for each, new in plan.flags():
        old = stored.get(each.name, each.default)
        with contextlib.suppress(InputError):  # it may name a part of a plugin that is no longer in use
            old = each.plain(each.parse(old))
        if old == new:
            continue
        if each.fixed:
            raise _cannot_resume(each.flag, old, new)
        if each.name == "optimizer" and not plan.run.reset_optimizer:
            raise InputError(f"The run used --optimizer {old}, not {new}. To switch, add --reset-optimizer.")
        logger.info("Changed on resume: %s was %s and is now %s.", each.flag, old, new)


def _check_data(stored: Mapping[str, str], fingerprints: Mapping[str, str]) -> None:
    """Refuses training or validation data whose content differs from the `stored` fingerprints."""
    for name, old in stored.items():
        if old != fingerprints[name]:
            raise _cannot_resume(f"the {name}", old, fingerprints[name])


def _cannot_resume(what: str, old: object, new: object) -> InputError:
    return InputError(
        f"The run in --output cannot be resumed: {what} was {old} and is now {new}. "
        "Restore it, or leave the flag out to continue the run as it was begun. "
        "To go on from its weights in a new run, pass its folder as --params, with a new --output."
    )
