"""No option is accepted and ignored: each one of each command takes effect, is warned about or is refused.

A new option gets a sample value from its declaration. If that is not enough, add a case in tests/option_cases.py.
"""

import importlib
import json
import logging
import re
import shutil
import sys
from unittest import mock

import pytest
import yaml

from sockeye_lite.cli import flags
from sockeye_lite.cli.main import COMMANDS, module_of
from sockeye_lite.cli.train import read_options
from sockeye_lite.config import layers
from sockeye_lite.config.layers import Layers
from sockeye_lite.config.plan import all_groups
from sockeye_lite.core.options import flags_by_name
from sockeye_lite.core.workers import Workers
from sockeye_lite.inference import SCORE_PROCESSORS
from sockeye_lite.inference.native_engine import NativeEngine
from sockeye_lite.lr_scheduler import SCHEDULERS
from sockeye_lite.model import DECODERS
from sockeye_lite.model.replica import Replica
from sockeye_lite.training import EXTENSIONS, OPTIMIZERS
from tests.option_cases import BASES, CASES, DORMANT, POSITIONAL, REFUSED, TRAIN
from tests.pretrained import FOLDER
from tests.toy import SIZES, as_flags, call, isolate_plugins, metrics_of, read_lines, reversal_pairs, write_lines

DECLARED = {
    command: flags_by_name(module_of(command).groups())
    for command in COMMANDS
    if command != "serve"  # it does not end by itself; test_serve.py and test_serve_limits.py try its flags
}
OPTIONS = [(command, name) for command, declared in DECLARED.items() for name in declared]

PLUGIN = """
import logging
from sockeye_lite.inference import SCORE_PROCESSORS, ScoreProcessor

logging.getLogger("sockeye_lite").warning("The plugin is imported.")

@SCORE_PROCESSORS.register("nothing")
class Nothing(ScoreProcessor):
    def __call__(self, active, ids, scores):
        scores -= 1
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, toy, reverser):
    """A folder whose subfolder `in` holds the files that the cases name."""
    (folder := tmp_path_factory.mktemp("options") / "in").mkdir()
    for name, count in (("a", 50), ("b", 6)):
        sources, targets = reversal_pairs(count, seed=count)
        write_lines(folder / f"{name}.src", sources)
        write_lines(folder / f"{name}.trg", targets)
        write_lines(folder / f"{name}.upper", map(str.upper, targets))
        write_lines(folder / f"{name}.out", (line + ",a" for line in targets))
        write_lines(folder / f"{name}.groups", (line[0] for line in sources))
        write_lines(folder / f"{name}.tsv", map("\t".join, zip(sources, targets, strict=True)))
    (folder / "latin-1.src").write_bytes(b"\xe9 " + (folder / "a.src").read_bytes())
    write_lines(folder / "three.tsv", (f"{line}\ta a a a a a a" for line in read_lines(folder / "b.tsv")))
    write_lines(folder / "quoted.tsv", ['"a b"\t"b a"'] * 30)
    write_lines(folder / "titled.tsv", ["en\tde", "a b\tb a"])
    write_lines(folder / "typed", ["a b, b a"] * 30)
    write_lines(folder / "a.po", ['msgid "a b c"', 'msgstr ""'])
    write_lines(folder / "one", ["a b"])
    write_lines(folder / "a.tmx", ['<tmx version="1.4"/>'])
    write_lines(folder / "many", (f"{number} x{number}" for number in range(200)))
    write_lines(folder / "a.links", ["0-1 1-0"] * 50)
    write_lines(folder / "terms.tsv", ["a\tz"])
    write_lines(folder / "vectors", ["a" + " 1" * 32])
    write_lines(folder / "plugin.py", [PLUGIN])
    tokens = ["<pad>", "<unk>", "<s>", "</s>", "a"]
    write_lines(folder / "vocab.json", [json.dumps({token: number for number, token in enumerate(tokens)})])
    metrics = shutil.copytree(reverser, folder / "model") / "metrics"
    *earlier, last = read_lines(metrics)
    write_lines(metrics, [*earlier, last.replace("perplexity-val=", "perplexity-val=9")])  # the last is not the best
    toy.train(folder / "untrained", max_updates=0)
    toy.train(folder / "ensemble", ensemble_size=2, max_updates=0)
    toy.train(
        folder / "uneven",
        source=folder / "a.src",
        target=write_lines(folder / "sorted", sorted(reversal_pairs(50, 1)[0])),
        max_updates=0,
    )
    write_lines(folder / "b.wide", ("x\t" + line for line in reversal_pairs(6, seed=6)[0]))
    write_lines(folder / "a.wide", ("a\t" + line for line in reversal_pairs(50, seed=50)[0]))
    factors = {"source_factors": toy.target, "validation_source_factors": toy.val_target}
    toy.train(folder / "factored", **factors, source_factors_combine="sum", max_updates=0)
    call("prepare-data", "-s", folder / "b.src", "-t", folder / "b.trg", "-o", folder / "prepared")
    text = ("-s", folder / "a.src", "-t", folder / "a.trg")
    call("train", *text, "--params", FOLDER / "t5", "--lora-rank", 2, "--max-updates", 0, "-o", folder / "adapted")
    return folder.parent


def sample(each, current):
    """Returns a value for an option that differs from its `current` one."""
    current = each.parse(each.default if current is None else current)
    current = current[0] if isinstance(current, tuple) and current else current
    if each.choices is not None:
        return next(choice for choice in reversed(list(each.choices)) if choice not in (current, "none"))
    if each.item_type is bool:
        return True
    if each.item_type is int:
        return 2 * current if current else 2
    assert each.item_type is float, f"{each.flag} needs a case."
    return current / 2 if current else 0.5


def prerequisites(command, name):
    """Returns the options that put into use the part which `name` belongs to, and those that it declares to need."""
    each, options = DECLARED[command][name], {}
    selectors = {"decoder": DECODERS, "optimizer": OPTIMIZERS, "learning_rate_scheduler_type": SCHEDULERS}
    for selector, registry in {**selectors, "extensions": EXTENSIONS}.items() if command == "train" else ():
        if part := next((part for part in registry if name in flags_by_name([registry.options_type(part)])), None):
            options[selector] = part
    if stack := options.get("decoder"):
        options |= {**dict.fromkeys(SIZES["transformer"]), "encoder": stack, **SIZES[stack]}
    if each.needs and each.needs.split()[0] in DECLARED[command]:
        needed, *values = each.needs.split()
        options[needed] = (
            values[0] if values else CASES.get(needed, [None])[0] or sample(DECLARED[command][needed], None)
        )
    return options


def case(command, name):
    """Returns the options of a command without `name`'s sample value, and that value."""
    value, more = CASES.get(f"{command} {name}") or CASES.get(name) or (None, {})
    options = {**BASES[command], **prerequisites(command, name), **more}
    value = sample(DECLARED[command][name], options.get(name)) if value is None else value
    if name in ("encoder", "decoder"):
        options |= {"rnn_num_hidden": 32, "cnn_num_hidden": 32, "transformer_model_size": 32}
        value = "rnn"
    return {key: each for key, each in options.items() if each is not None}, value


@pytest.fixture
def observe(root, monkeypatch):
    """Runs a command in an empty folder. Returns its result, and all that it did but repeat its options."""
    graphs, run, start_workers = [], Replica.run, Workers.__init__
    monkeypatch.setattr(Replica, "run", lambda *given, **named: graphs.append("graph") or run(*given, **named))
    monkeypatch.setattr(
        Workers, "__init__", lambda self, *layout: graphs.append(str(layout)) or start_workers(self, *layout)
    )
    spread = NativeEngine._map

    def spread_visibly(engine, work, items):
        graphs.append(f"{items} on {engine._worker_count} x {engine._threads_each} threads")
        return spread(engine, work, items)

    monkeypatch.setattr(NativeEngine, "_map", spread_visibly)
    wandb_run = mock.Mock(step=0, log=lambda values, **_: graphs.append(f"sent {sorted(values)}"))
    monkeypatch.setitem(sys.modules, "wandb", mock.Mock(init=lambda **_: wandb_run))

    def observe(command, options):
        shutil.rmtree(work := root / "work", ignore_errors=True)
        work.mkdir()
        monkeypatch.chdir(work)
        if options.get("output") == "earlier":
            call(command, *as_flags({**TRAIN, "output": "earlier", "max_updates": 1}))
        graphs.clear()
        with monkeypatch.context() as patch:
            isolate_plugins(patch, SCORE_PROCESSORS)
            result = call(command, *POSITIONAL.get(command, ()), *as_flags(options))
        files = {str(path.relative_to(work)): content_of(path) for path in work.rglob("*") if path.is_file()}
        log = [
            line
            for line in result.stderr.splitlines()
            if not re.search("has no effect|tokens/s|^Checkpoint|^Weights &|describes the model", line)
        ]
        untimed = re.sub(r"in [\d.]+ s.*", "", "\n".join(log))
        return result, (result.stdout, files, untimed, sorted(graphs))

    return observe


def content_of(path):
    if path.name == "metrics":
        return metrics_of(path.parent)
    if path.name == "config":
        return yaml.safe_load(path.read_bytes())["decoding"]
    if "tfevents" in path.name:
        return path.stat().st_size
    return (
        None
        if path.name in ("log", "args.yaml", "state.json", "checksums", "cross-validation.json")
        else path.read_bytes()
    )


def baseline(observe, command, options, known={}):  # noqa: B006 (many cases share one)
    key = (command, repr(options))
    if key not in known:
        known[key] = observe(command, options)[1]
    return known[key]


def test_a_command_is_observed_alike_twice(observe):
    for command, options in BASES.items():
        (result, first), (_, second) = observe(command, options), observe(command, options)
        assert result.returncode == 0 and first == second, result.stderr


@pytest.mark.parametrize(("command", "name"), OPTIONS)
def test_it_takes_effect(observe, command, name):
    (options, value), flag = case(command, name), DECLARED[command][name].flag
    before, (result, after) = baseline(observe, command, options), observe(command, {**options, name: value})
    if DECLARED[command][name].inert or name == "kvstore":  # which says so when gradients are compressed
        assert f"warning: {flag} has no effect" in result.stderr
    elif (command, name) in REFUSED:
        assert result.returncode == 2 and flag in result.stderr
    else:
        assert result.returncode == 0 and f"{flag} has no effect" not in result.stderr, result.stderr
        assert after != before


@pytest.mark.parametrize(
    ("command", "name"), [each for each in OPTIONS if case(*each)[0] != BASES[each[0]] and each[1] not in DORMANT]
)
def test_without_its_prerequisites_it_takes_effect_or_is_warned_about_or_refused(observe, command, name):
    options, value = BASES[command], case(command, name)[1]
    before, (result, after) = baseline(observe, command, options), observe(command, {**options, name: value})
    assert after != before or re.search(f"{DECLARED[command][name].flag} .*no effect", result.stderr)


@pytest.mark.parametrize("command", DECLARED)
def test_given_twice_it_adds_up_or_is_warned_about(command, caplog):
    parser = flags.Parser(command, module_of(command).groups() + all_groups() * (command == "cross-validate"))
    for name, each in DECLARED[command].items():
        if each.config_only or name == "score_processors":  # that has no choices without a plugin
            continue
        value = case(command, name)[1]
        default = each.plain(each.parse(each.default))
        other = "no" if value is True else "none" if default is None else default
        first, last = {name: value if each.is_list and each.adds_up else other}, {name: value}
        if not each.is_list and each.parse(other) == each.parse(value):  # the sample is the default here
            first = {name: case(command, name)[0][name]}
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            read = parser.read([*as_flags(first), *as_flags(last)])[name]
        if each.is_list and each.adds_up:
            assert read == 2 * each.parse(value), name
        else:
            assert read == each.parse(value) and f"{each.flag} is given more than once" in caplog.text, name


@pytest.mark.parametrize("command", ["train", "cross-validate"])
def test_a_config_file_and_a_preset_say_what_the_flag_says(command, tmp_path, monkeypatch):
    own = importlib.import_module("sockeye_lite.cli.cross_validate").groups() if command != "train" else []
    monkeypatch.setattr(layers, "_folder", lambda: tmp_path)

    def values(*arguments):
        options = read_options(command, list(arguments), own)
        del options["quiet"]
        return Layers.read(options, own).values()

    for name in {*DECLARED["train"], *DECLARED[command]} - {"plugin"}:
        value = case(command if name in DECLARED[command] else "train", name)[1]
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({name.replace("_", "-"): value}))
        by_flag = values(*as_flags({name: value}))
        assert list(by_flag) == [name]
        assert values("--config", "mine") == values("--config", str(tmp_path / "mine.yaml")) == by_flag
