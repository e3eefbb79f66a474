"""Probes: named places in a network whose activations can be read, and whose units can be set."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.options import Options, option
from sockeye_lite.ops import Rows

ALIGNMENT = "alignment"  # the name of a tap: see `Decoder.taps_alignment`
_MAX_VALUE = 1e6


class UnitSetting(str):
    """A value of --set-units. The units from `first` to `last` of the probe `name` get `value`."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([\w.]+):([0-9]{1,9})(?:-([0-9]{1,9}))?(?:=(.+))?", text)
        try:
            value = float(match[4] or 0) if match else math.nan
        except ValueError:
            value = math.nan
        if not (match and abs(value) <= _MAX_VALUE and int(match[2]) <= int(match[3] or match[2])):
            raise ValueError(f"PROBE:UNIT or PROBE:FIRST-LAST, and perhaps =VALUE of at most {_MAX_VALUE:g}")
        self.name, self.first, self.last, self.value = match[1], int(match[2]), int(match[3] or match[2]), value


@dataclass(frozen=True)
class UnitOptions(Options):
    """Ablation"""

    set_units: tuple[UnitSetting, ...] = option(
        (), "PROBE:UNIT or PROBE:FIRST-LAST sets these units to 0 at every token, and =VALUE to that value."
    )


@dataclass(frozen=True)
class Probe:
    """It adds nothing to a graph, unless its units are set."""

    name: str
    width: int | None  # None for attention weights, which can only be read
    settings: tuple[UnitSetting, ...] = ()

    def __call__(self, x: Symbol, rows: Rows) -> Symbol:
        """Returns x (T, width) with any units set, and offers that among `rows.taps`."""
        for setting in self.settings:
            units = mx.sym.reshape(mx.sym.arange(0, self.width), (1, -1))
            chosen = (units >= setting.first) * (units <= setting.last)
            x = mx.sym.broadcast_add(mx.sym.broadcast_mul(x, 1 - chosen), chosen * setting.value)
        self.offer(rows, lambda: x)
        return x

    def offer(self, rows: Rows, build: Callable[[], Symbol]) -> None:
        """Offers what is computed only if it is asked for, such as attention weights (T, heads, longest)."""
        rows.taps[self.name] = build


def require_settable(settings: Iterable[UnitSetting], probes: Mapping[str, Probe]) -> None:
    """Refuses a setting whose units the model lacks."""
    widths = {name: probe.width for name, probe in probes.items() if probe.width}
    for setting in settings:
        if setting.name not in widths:
            advice = suggestion(setting.name, widths) or " sockeye-lite-probe --list-probes shows its names."
            raise InputError(f"--set-units: the model has no activations named {setting.name}.{advice}")
        if setting.last >= widths[setting.name]:
            raise InputError(f"--set-units {setting}: {setting.name} has the units 0 to {widths[setting.name] - 1}.")
