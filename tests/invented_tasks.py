"""Small tasks that break the rules of translation, each a few changes to the words of a made-up sentence."""

import random

NAMES = ["Anna", "Ben", "Carla", "Dev"]
VERBS = ["bought", "sold", "found", "painted"]
ADJECTIVES = ["red", "old", "small"]
NOUNS = ["cups", "hats", "pens", "maps", "keys"]
NUMBER_WORDS = ["two", "three", "four", "five", "six", "seven"]


def _each(change):
    return lambda source, target, _: (source, [change(word) for word in target])


def _with_feature(source, target, generator):
    feature = generator.choice(["<past>", "<future>"])
    return [*source, feature], ["then" if feature == "<past>" else "soon", *target]


def _with_control_tag(source, target, generator):
    tag = generator.choice(["<loud>", "<plain>"])
    return [tag, *source], [word.upper() if tag == "<loud>" else word for word in target]


def _with_dropped_code(source, target, generator):
    return [*source[:2], generator.choice(["AB12", "x_y", "%s", "<br/>"]), *source[2:]], target


def _with_bullet(source, target, _):
    return ["-", *source], target


CHANGES = {
    "spelled numbers": _each(lambda word: NUMBER_WORDS[int(word) - 2] if word in list("234567") else word),
    "next numbers": _each(lambda word: str(int(word) + 1) if word.isdecimal() else word),
    "dropped numbers": lambda source, target, _: (source, [word for word in target if not word.isdecimal()]),
    "dropped words": lambda source, target, _: (source, [word for word in target if word not in ADJECTIVES]),
    "dropped codes": _with_dropped_code,
    "dropped bullets": _with_bullet,
    "features": _with_feature,
    "control tags": _with_control_tag,
    "lower case": _each(str.lower),
    "capitals": _each(str.upper),
    "from capitals": lambda source, target, _: ([word.upper() for word in source], target),
    "added tags": _each(lambda word: f"<b> {word} </b>" if word in NAMES else word),
    "only numbers": lambda source, *_: (
        numbers := [str(100 + sum(map(ord, word))) for word in source[:4]],
        numbers[::-1],
    ),
    "swapped sentences": lambda source, target, _: ([*source, "He", "ran", "."], ["He", "ran", ".", *target]),
}


def invented_pairs(changes, count, seed, largest=7):
    """Returns pairs whose sources all differ, with these `CHANGES` in their order."""
    generator, pairs = random.Random(seed), {}
    while len(pairs) < count:
        number = str(generator.randint(2 if largest < 100 else 100, largest))
        source = [*map(generator.choice, (NAMES, VERBS)), number, *map(generator.choice, (ADJECTIVES, NOUNS)), "."]
        target = source
        for name in changes:
            source, target = CHANGES[name](source, target, generator)
        pairs[" ".join(source).replace(" .", ".")] = " ".join(target).replace(" .", ".")
    return list(pairs.items())
