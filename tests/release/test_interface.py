"""A program that was written against the release's flags and public names keeps working."""

import pytest
import yaml

from tests.release import surface
from tests.toy import ROOT

RELEASE = ROOT / "tests" / "fixtures" / "release-0.1.0"
FLAGS, NAMES, PRESETS = (
    yaml.safe_load((RELEASE / f"{name}.yaml").read_text(encoding="utf-8")) for name in ("flags", "names", "presets")
)


def flag_breaks(old, new):
    """Yields each way in which a command line that used the flag `old` would fail or change its meaning."""
    if old["takes"] != new["takes"] and (old["takes"], new["takes"]) not in {("value", "list"), ("value", "pair")}:
        yield f"took {old['takes']} and takes {new['takes']}"
    if new["choices"] and (not old["choices"] or set(old["choices"]) - set(new["choices"])):
        yield f"had the choices {old['choices']} and has {new['choices']}"
    if old["default"] != new["default"]:
        yield f"had the default {old['default']} and has {new['default']}"


def call_breaks(old, new):
    """Yields each way in which a call that fitted the parameters `old` would fail or change its meaning."""
    if new is None:
        yield "is no longer a function"
        return
    old, new = ({name: rest for name, *rest in (each.split(" ", 2) for each in side)} for side in (old, new))
    kinds = [kind for kind, *_ in new.values()]
    positional = [name for name, (kind, *_) in new.items() if kind.startswith("positional")]
    for place, (name, (kind, *default)) in enumerate(old.items()):
        if kind.startswith("var_"):
            if kind not in kinds:
                yield f"no longer takes any {name}"
        elif name not in new:
            # A renamed parameter is fine if it can still be given in its place and by its old name.
            if "var_keyword" not in kinds or (kind != "keyword_only" and place >= len(positional)):
                yield f"has lost {name}"
        elif kind != "keyword_only" and positional[place : place + 1] != [name]:
            yield f"has moved {name}"
        elif default and (not new[name][1:] or default not in (["..."], new[name][1:])):
            yield f"has changed the default of {name}"
    for name, (kind, *default) in new.items():
        if name not in old and not default and not kind.startswith("var_"):
            yield f"requires {name}"


def name_breaks(old, new):
    if "value" in old and old["value"] != new.get("value"):
        yield f"was {old['value']} and is {new.get('value')}"
    for key in ("entries", "bases", "members"):
        yield from (f"has lost {each}" for each in old.get(key, ()) if each not in new.get(key, ()))
    yield from (
        f"requires subclasses to define {each}" for each in new.get("abstract", ()) if each not in old["abstract"]
    )
    if old.get("parameters") is not None:
        yield from call_breaks(old["parameters"], new.get("parameters"))
    for member, parameters in old.get("members", {}).items():
        if parameters is not None and member in new.get("members", ()):
            yield from (f"{member} {each}" for each in call_breaks(parameters, new["members"][member]))


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_keeps_its_names_choices_and_default(command):
    current = {name: flag for flag in surface.flags_of(command) for name in flag["names"]}
    breaks = [
        f"{name} {reason}"
        for old in FLAGS[command]
        for name in old["names"]
        for reason in (flag_breaks(old, current[name]) if name in current else ["is gone"])
    ]
    assert not breaks, "\n".join(breaks)


def test_every_preset_is_still_offered():
    listed = surface.help_text("train").partition("Presets:\n")[2].splitlines()
    assert set(PRESETS) <= {line.split()[0] for line in listed}


@pytest.mark.parametrize("name", NAMES)
def test_every_public_name_takes_the_calls_that_it_took(name):
    breaks = list(name_breaks(NAMES[name], surface.describe(surface.look_up(name))))
    assert not breaks, "\n".join(breaks)


@pytest.mark.parametrize(
    ("changed", "fits"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, c=2: None, True),
        (lambda b=1, a=None, *, c=2: None, False),
        (lambda a, b=1, *, renamed=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, b, *, c=2: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(changed, fits):
    released = surface.describe(lambda a, b=1, *, c=2: None)
    assert (not list(name_breaks(released, surface.describe(changed)))) == fits
