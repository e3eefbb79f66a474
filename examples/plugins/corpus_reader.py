"""Adds a reader for files with lines of the form `source ||| target`: --plugin this_file.py --parallel FILE"""

from sockeye_lite import InputError
from sockeye_lite.data_io import READERS, CorpusReader


@READERS.register("triple-bar")
class TripleBarReader(CorpusReader):
    def recognizes(self):
        return len(self.files) == 1 and " ||| " in self.files[0].head.partition("\n")[0]

    def rows(self):
        (file,) = self.files
        for number, line in enumerate(file.lines(), 1):
            if line.count(" ||| ") == 1:
                yield number, line.split(" ||| ")
            elif line.strip():
                raise InputError(f"{file.name}, line {number}: not of the form 'source ||| target'.")
