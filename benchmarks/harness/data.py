"""The corpora, and how outputs are scored against them."""

import contextlib
import gettext
import gzip
import os
from pathlib import Path

import sacrebleu

from benchmarks.harness.processes import Failure

LANGUAGES = ("en", "de")
SYSTEM_CATALOGUES = Path("/usr/share/locale/de/LC_MESSAGES")


class Data:
    """A folder with multi30k/SPLIT.FORM.LANGUAGE.gz and TASK/LANGUAGE_SPLIT.tsv for the tasks on words.

    A split is train, val or test here, whatever the corpus calls it. A form is raw, tok or bpe.
    """

    def __init__(self, folder, catalogues=SYSTEM_CATALOGUES):
        self._folder, self.catalogues = folder, catalogues

    @classmethod
    def real(cls):
        return cls(os.environ.get("SOCKEYE_LITE_DATA"))

    def _file(self, name):
        if not (self._folder and Path(self._folder, name).exists()):
            raise Failure(f"Set SOCKEYE_LITE_DATA to a folder with {name}, or try --smoke.")
        return Path(self._folder, name).resolve()

    def files(self, split, form):
        """Returns the paths of Multi30k's English and German side."""
        return [self._file(f"multi30k/{split.replace('test', 'test2016')}.{form}.{each}.gz") for each in LANGUAGES]

    def sides(self, split, form):
        """Returns their lines. The raw form holds tabs and no-break spaces, which become spaces."""
        texts = (gzip.decompress(path.read_bytes()).decode() for path in self.files(split, form))
        return [[" ".join(line.split()) for line in text.split("\n")[:-1]] for text in texts]

    def pairs(self, split, form):
        return list(zip(*self.sides(split, form), strict=True))

    def training(self, form):
        source, target = self.files("train", form)
        return ["-s", source, "-t", target]

    def validation(self, form):
        source, target = self.files("val", form)
        return ["-vs", source, "-vt", target]

    def corpus(self, prefix, split, *languages):
        """Returns the paths of another corpus's sides."""
        return [self._file(f"{prefix}{split.replace('val', 'dev')}.{each}.gz") for each in languages]

    def words(self, task, language, split):
        return self._file(f"{task}/{language}_{split.replace('val', 'dev')}.tsv")

    def strings(self, split):
        """Returns a table of FileZilla's strings: train, corrections or test."""
        return self._file(f"software/filezilla/{split}.tsv")

    def other_strings(self):
        return sorted(self._file("software/de").glob("*.tsv*"))


def read_pairs(path):
    return [tuple(line.split("\t")) for line in read_lines(path)]


def read_lines(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().split("\n")[:-1]


def read_catalogue(path):
    """Returns the messages of a compiled gettext catalogue that have no plural, with their translations."""
    if not path.exists():
        raise Failure(f"{path} is missing. Name a German catalogue with --catalogues.")
    with path.open("rb") as file, contextlib.suppress(UnicodeDecodeError):  # Python reads no header in Latin-1
        messages = gettext.GNUTranslations(file)._catalog
        return {source: target for source, target in messages.items() if isinstance(source, str)}
    return {}


def bleu(outputs, references, form="raw", lowercase=False):
    tokenize = "13a" if form == "raw" else "none"  # published scores of tokenized text split it no further
    return sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenize, lowercase=lowercase, force=True).score


def percent_equal(outputs, references):
    return 100 * sum(one == other for one, other in zip(outputs, references, strict=True)) / len(references)
