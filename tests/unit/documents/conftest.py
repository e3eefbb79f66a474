import re

import pytest

from sockeye_lite.data_io.syntax.detection import detect_format
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.documents import DOCUMENTS


def shout(line):
    """Stands for a model with text handling: it changes the words, and keeps tags and placeholders."""
    return re.sub(r"<[^<>]*>|\{[^{}]*\}|%\w|(\w)", lambda found: found[0].upper() if found[1] else found[0], line)


@pytest.fixture
def translated(tmp_path):
    """Returns the translation of a file with this content. Its attribute `lines` holds what the model got."""

    def translated(content, language="", model=shout):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        file = TextFile(tmp_path / "file")

        def translate(lines):
            translated.lines = list(lines)
            return list(map(model, lines))

        return DOCUMENTS[detect_format(file.head)](file).translate(translate, language)

    return translated
