import re

import pytest

from sockeye_lite.cli.documents import DOCUMENTS
from sockeye_lite.data_io.files.detection import detect_format
from sockeye_lite.data_io.files.text import TextFile


def shout(line):
    """Stands for a model with text handling: it changes the words, and keeps tags and placeholders."""
    return re.sub(r"<[^<>]*>|\{[^{}]*\}|%\w|(\w)", lambda found: found[0].upper() if found[1] else found[0], line)


@pytest.fixture
def translated(tmp_path):
    """Returns the translation of a file with this content. Its attribute `lines` holds what the model got.

    `onto` is the content of an output that exists already.
    """

    def translated(content, language="", model=shout, *, source="", name="file", onto=None):
        def read(name, content):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            file = TextFile(tmp_path / name)
            return DOCUMENTS[detect_format(file.head, name)](name, file.whole_text(), (source, language))

        def translate(lines):
            translated.lines = list(lines)
            return list(map(model, lines))

        document = read(name, content)
        return (document.continuing(read("old", onto)) if onto else document).translate(translate)

    return translated
