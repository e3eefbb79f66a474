"""Generates a small stand-in for all real data. Its "German" translates its "English" word for word."""

import gzip
import random

from benchmarks.harness.data import LANGUAGES, Data

SCALE = 50  # the real data is so many times larger
_SPLITS = {"train": 29_000 // SCALE, "val": 1000 // SCALE, "test2016": 1000 // SCALE}
_LETTERS = (("ptkdhs", "aeo"), ("lmnrsz", "iue"))


def generate(folder):
    chance = random.Random(0)
    dictionary = [[_word(chance, *letters) for letters in _LETTERS] for _ in range(80)]

    def sentences(count):
        meanings = [chance.choices(dictionary, k=chance.randint(5, 10)) for _ in range(count)]
        return [[" ".join(word[side] for word in each) for each in meanings] for side in (0, 1)]

    for name in (
        "multi30k",
        "kyoto",
        "pronunciation",
        "inflection",
        "segmentation",
        "catalogues",
        "software/de",
        "software/filezilla",
    ):
        (folder / name).mkdir(parents=True)
    for split, count in _SPLITS.items():
        for language, lines in zip(LANGUAGES, sentences(count), strict=True):
            tokenized = "".join(f"{line} .\n" for line in lines)
            forms = {"raw": "".join(f"{line.capitalize()}.\n" for line in lines), "tok": tokenized, "bpe": tokenized}
            for form, text in forms.items():
                (folder / f"multi30k/{split}.{form}.{language}.gz").write_bytes(gzip.compress(text.encode()))
    for split, count in {"train": 100, "dev": 10, "test": 10}.items():
        words = [_word(chance, *_LETTERS[0]) for _ in range(count)]
        tables = {
            "pronunciation": [f"{word}\t{' '.join(word)}" for word in words],
            "inflection": [f"{word}\t{word}s\tN;PL" for word in words],
            "segmentation": [f"{word}s\t{word} @@s" for word in words],
        }
        for task, rows in tables.items():
            (folder / f"{task}/ice_{split}.tsv").write_text("".join(f"{row}\n" for row in rows))
    for name, count in {"filezilla/train": 40, "filezilla/corrections": 4, "filezilla/test": 8, "de/app": 40}.items():
        rows = map("\t".join, zip(*sentences(count), strict=True))
        (folder / f"software/{name}.tsv").write_text("".join(f"{row}\n" for row in rows))
    _write_catalogue(folder / "catalogues/git.mo", *sentences(40))
    for split, count in {"train": 200, "test": 5}.items():
        for language, lines in zip(("ja", "en"), sentences(count), strict=True):
            (folder / f"kyoto/{split}.{language}.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))
    return Data(folder, folder / "catalogues")


def _word(chance, consonants, vowels):
    return "".join(chance.choice(consonants) + chance.choice(vowels) for _ in range(chance.randint(2, 4)))


def _write_catalogue(path, sources, targets):
    import polib  # of the extra `test`, which only --smoke needs

    catalogue = polib.MOFile()
    for source, target in zip(sources, targets, strict=True):
        catalogue.append(polib.MOEntry(msgid=f"{source}: %s", msgstr=f"{target}: %s"))
    catalogue.save(str(path))
