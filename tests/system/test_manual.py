"""The manual's commands, flags and links stay true. Commands are only parsed, so nothing is trained here."""

import itertools
import re
import shlex
from pathlib import Path

import pytest

from sockeye_lite.cli import flags
from sockeye_lite.cli.main import COMMANDS, module_of
from sockeye_lite.tokenization import TOKENIZERS
from tests.toy import ROOT, call, isolate_plugins

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# Those of pip and msgmerge, of the benchmarks' runner, and the placeholder in options.md.
OTHER_FLAGS = {"--no-deps", "--no-fuzzy-matching", "--smoke", "--peers", "--only", "--against", "--flag"}


def by_name(value):
    return value.name if isinstance(value, Path) else value[0]


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text(encoding="utf-8")) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def commands(page):
    """Yields what follows `sockeye-lite` in each command of a page, up to a pipe or a redirection."""
    for language, prompt in (("sh", ""), ("console", "$ ")):
        for line in "".join(blocks(page, language)).replace("\\\n", " ").splitlines():
            if line.startswith(prompt):
                words = shlex.shlex(line, posix=True, punctuation_chars=True)
                words.whitespace_split = True
                for _, group in itertools.groupby(words, {"|", "&&", ";", "<", ">"}.__contains__):
                    command = list(group)
                    assert not any(word.startswith("sockeye-lite-") for word in command), f"Write it apart: {line}"
                    if "sockeye-lite" in command:
                        yield command[command.index("sockeye-lite") + 1 :]


def anchors(page):
    """Returns those that GitHub makes of a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Parsed(BaseException):
    """Ends a command as soon as its parser has accepted the arguments."""


@pytest.fixture
def parse(tmp_path, monkeypatch):
    """Returns a function that runs a command up to the end of its parsing, and fails if it is refused."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    isolate_plugins(monkeypatch, TOKENIZERS)
    read = flags.Parser.read

    def read_and_stop(parser, arguments):
        raise Parsed(read(parser, arguments))

    def parse(name, *arguments):
        assert name in COMMANDS
        for config in (Path(each) for each in arguments if each.endswith(".yaml")):  # the reader's own, and no preset
            config.parent.mkdir(exist_ok=True)
            config.write_text("{}")
        with pytest.raises(Parsed):
            pytest.fail(call(name, *arguments).stderr)

    monkeypatch.setattr(flags.Parser, "read", read_and_stop)
    return parse


@pytest.mark.parametrize(("page", "command"), [(page, each) for page in PAGES for each in commands(page)], ids=by_name)
def test_the_parser_accepts_each_command(page, command, parse):
    parse(*command)


@pytest.mark.parametrize("wrong", [["--no-such-flag"], ["--time-budget", "soon"], ["--config", "no-such-preset"]])
def test_a_wrong_command_would_be_noticed(wrong, parse):
    with pytest.raises(pytest.fail.Exception, match=wrong[-1]):
        parse("train", *wrong)


def test_each_command_has_an_example():
    assert {name for page in PAGES for name, *_ in commands(page)} == set(COMMANDS)


def test_flags_in_the_prose_exist(capsys):
    for name in COMMANDS:
        with pytest.raises(SystemExit):
            module_of(name).main(["--help-all"])
    known = OTHER_FLAGS.union(re.findall(r"--[\w-]+", capsys.readouterr().out))
    for page in PAGES:
        spans = " ".join(re.findall("`(.*?)`", prose(page), re.DOTALL))
        assert not set(re.findall(r"(?<![\w-])--\w[\w-]*(?![\w*-])", spans)) - known, page.name


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=by_name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", re.sub("`.*?`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in prose(PAGES[0]) for page in PAGES[1:])


def test_the_files_that_the_architecture_names_exist():
    paths = {path.as_posix() for folder in ("sockeye_lite", "tests") for path in (ROOT / folder).rglob("*.py")}
    for name in re.findall(r"`([\w/]+\.py)`", prose(ROOT / "docs" / "architecture.md")):
        assert any(path.endswith(f"/{name}") for path in paths), name
