"""Made-up corpora that are shaped like real ones: sentences in several scripts, a lexicon, and corrected text."""

import itertools
import random

ALPHABETS = {
    "first": ("ptkbdgsh", "aeo"),
    "second": ("lmnrszkt", "iue"),
    "cyrillic": ("бдлмнпцш", "юяиы"),
    "thai": ("กขคงจชดตนบปมยรลวส", "าเแโ"),
}


def _vocabulary(name):
    generator = random.Random(name)
    if name == "han":
        return ["".join(chr(0x4E00 + generator.randrange(400)) for _ in range(1 + n % 2)) for n in range(200)]
    syllables = list(map("".join, itertools.product(*ALPHABETS[name])))
    return ["".join(generator.choices(syllables, k=generator.randint(2, 3))) for _ in range(200)]


VOCABULARIES = {name: _vocabulary(name) for name in (*ALPHABETS, "han")}


def say(language, meaning):
    """Han and Thai have no spaces, and Thai has no full stop."""
    words = [VOCABULARIES[language][number] for number in meaning]
    return {"han": "".join(words) + "。", "thai": "".join(words)}.get(language, " ".join(words).capitalize() + ".")


def meanings(count, seed=0):
    generator = random.Random(seed)
    return [generator.choices(range(200), k=generator.randint(8, 14)) for _ in range(count)]


def translations(count, target="second", seed=0):
    return [(say("first", each), say(target, each)) for each in meanings(count, seed)]


def lexicon():
    """Spelling and phonemes. Many words are pronounced as they are spelled, and one phoneme is a Greek letter."""
    return [(word, " ".join(word).replace("s h", "ʃ").replace("t", "θ")) for word in sorted(set(VOCABULARIES["first"]))]


def transliterations():
    table = str.maketrans("".join(ALPHABETS["first"]), "пткбдгсхаео")
    return [(word.title(), word.translate(table).title()) for word in sorted(set(VOCABULARIES["first"]))]


def corrections(count):
    """Every other source lacks a word, and the rest need no correction."""
    return [(say("first", each[n % 2 :]), say("first", each)) for n, each in enumerate(meanings(count))]


def distinct_reversals(count):
    """Pairs of the toy task, of which no two have the same letters. Mining does not see their order."""
    bags = random.Random(0).sample([*itertools.combinations_with_replacement("abcdefghij", 7)], count)
    words = [random.Random(number).sample(bag, 7) for number, bag in enumerate(bags)]
    return [(" ".join(each), " ".join(reversed(each))) for each in words]
