import logging

import pytest

from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText


@pytest.fixture
def read(tmp_path, caplog):
    """Returns the pairs of files with these contents. Their names say nothing."""
    caplog.set_level(logging.INFO, "sockeye_lite")

    def read(*contents, **options):
        for number, content in enumerate(contents):
            (tmp_path / str(number)).write_bytes(content.encode() if isinstance(content, str) else content)
        corpora = [[tmp_path / str(number)] for number in range(len(contents))]
        return list(zip(*ParallelText(corpora, ParallelOptions(**options)).columns(), strict=True))

    return read
