"""The tiny pretrained models of tests/fixtures/pretrained, and what other programs computed with them."""

import json
import shutil

from tests.toy import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "pretrained"
FAMILIES = ("marian", "marian-separate", "t5", "mt5", "byt5", "bart", "mbart", "mbart50", "m2m100", "nllb")


def expected(name):
    return json.loads((FOLDER / "expected" / f"{name}.json").read_text(encoding="utf-8"))


def languages(name):
    """The options that a multilingual model needs."""
    return dict(zip(("source_lang", "target_lang"), expected(name).get("languages") or (), strict=False))


def languages_to_write(name):
    """The same, with the target that a model with tags needs to translate or to be trained."""
    return {"target_lang": "deu"} if name == "marian-separate" else languages(name)


def copy_of(name, parent):
    return shutil.copytree(FOLDER / name, parent / name)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | changes), encoding="utf-8")
