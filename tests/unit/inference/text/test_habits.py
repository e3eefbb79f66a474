"""What training pairs show about a task, and that text handling then leaves a model that is right alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sockeye_lite.inference import Translation
from sockeye_lite.inference.options import SENTENCE_RULES, Habits, HandlingOptions, SearchOptions
from sockeye_lite.inference.text.habits import habits_in_use, habits_of
from sockeye_lite.inference.text.pipeline import Pipeline
from sockeye_lite.inference.text.sentence import Model
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab
from tests.invented_tasks import CHANGES, invented_pairs


def tokenizers_of(pairs):
    sides = [{word: 1 for line in side for word in line.split()} for side in zip(*pairs, strict=True)]
    return TokenizerSet.of_words(*(Vocab().extended(side) for side in sides))


def learned(pairs, inherited=None):
    return habits_of(pairs, tokenizers_of(pairs), inherited or Habits())


@settings(max_examples=150)
@given(st.lists(st.sampled_from(list(CHANGES)), unique=True, max_size=3), st.sampled_from([7, 500]), st.integers(0, 99))
def test_a_model_that_has_learned_its_task_is_never_overruled(changes, largest, seed):
    pairs = invented_pairs(changes, 120, seed, largest)
    answers = dict(pairs)

    def decode(sources, *_):
        """It knows each training source by heart, and nothing else."""
        sides = ((source.split(), answers.get(source, "?").split()) for source in sources)
        return [[Translation(" ".join(b), 1.0, b, a, np.full((len(b), len(a)), 1 / len(a)))] for a, b in sides]

    pipeline = Pipeline(tokenizers_of(pairs), HandlingOptions(**learned(pairs).plain()))
    handled = {number: source for number, (source, _) in enumerate(pairs[:40]) if not pipeline.passes_on(source)}
    outputs = pipeline.translate(handled, decode, SearchOptions(), False)
    assert [best.text for best, *_ in outputs] == [answers[source] for source in handled.values()]


def test_a_task_that_keeps_its_spans_gets_all_rules():
    pairs = [(f"{source} Use %s.", f"{target} Nimm %s.") for source, target in invented_pairs([], 20, 1, 500)]
    habits = learned(pairs + invented_pairs([], 200, 2, 500))
    assert (habits.text_unit, habits.text_rules, habits.rewritten_kinds) == ("sentences", SENTENCE_RULES, ())
    assert {"numbers", "placeholders"} <= set(habits.copied_kinds)


def test_a_few_misses_are_noise_and_a_span_that_always_changes_is_an_exception():
    pairs = invented_pairs([], 600, 1, 5000)
    pairs += [(source, "Something else entirely.") for source, _ in pairs[:9]]
    pairs += [(f"{name} has 100 cups.", f"{name} has a hundred cups.") for name in ("Anna", "Ben", "Dev", "Eva")]
    habits = learned(pairs)
    assert "numbers" in habits.copied_kinds and habits.rewritten_spans == ("100",)


def test_numbers_that_are_each_rare_show_a_habit_together():
    pairs = [(f"It was built in {year}.", f"Es wurde {year} gebaut.") for year in range(1000, 1700)]
    pairs += [(f"It fell in Meiji {year} ({1867 + year}).", f"Es fiel {1867 + year}.") for year in range(21, 45)]
    pairs += [("It is a temple.", "Es ist ein Tempel.")] * 1000
    habits = learned(pairs)
    model = Model(None, None, None, habits, copies=False, spells_numbers=False)
    assert model.rewrites("58", "numbers") and not model.rewrites("1983", "numbers")
    assert learned(pairs[:700], habits).rewritten_spans == ("00",)


def test_texts_in_angle_brackets_do_not_cost_markup_its_protection():
    pairs = [
        (f"<{word}> was the <b>last</b> one.", f"<{word[::-1]}> war das <b>letzte</b>.")
        for word in ("empty", "none", "new")
    ]
    habits = learned(pairs)
    assert (habits.copied_kinds, habits.rewritten_kinds) == (("tags",), ("lone-tags",))


def test_a_child_keeps_what_its_own_pairs_do_not_show():
    parent = Habits(copied_kinds=("small-numbers", "tags"), rewritten_kinds=("codes",))
    habits = learned(invented_pairs(["spelled numbers"], 50, 1), parent)
    assert (habits.copied_kinds, habits.rewritten_kinds) == (("tags",), ("small-numbers", "codes"))


@pytest.mark.parametrize(
    ("pair", "unit", "rules", "case"),
    [
        (("garden{}", "g a r"), "words", ("word-by-word",), "lower"),
        (("GARDEN{}", "g a r"), "words", ("word-by-word",), "upper"),
        (("walk{} <V> <PST>", "walked"), "words", (), "lower"),
        (("walk{} V;PST;3", "walked"), "words", (), "lower"),
        (("g a r {}", "garden"), "symbols", ("copy-wordless",), None),
        (("A long report on {}. It says many things. Some are true.", "A report."), "texts", ("copy-wordless",), None),
        (("早上有一只狗在公园里跑{}。", "A dog runs in the park in the morning."), "sentences", SENTENCE_RULES, None),
        (("formal: Sit down here, {}.", "Setzen Sie sich."), "sentences", ("repeat-prompts", *SENTENCE_RULES), None),
    ],
)
def test_what_a_line_is_to_the_model(pair, unit, rules, case):
    ends = [one + other for one in "abcdefghij" for other in "klmno"]
    habits = learned([(pair[0].format(end.upper() if case == "upper" else end), pair[1]) for end in ends])
    assert (habits.text_unit, habits.text_rules, habits.word_case) == (unit, rules, case)


def test_without_stored_habits_the_vocabularies_tell():
    spelled = habits_in_use(HandlingOptions(), tokenizers_of(invented_pairs(["spelled numbers"], 200, 1)))
    assert (spelled.text_unit, spelled.rewritten_kinds) == ("sentences", ("numbers", "small-numbers"))
    assert habits_in_use(HandlingOptions(), tokenizers_of([("a b c", "c b a")])).text_unit == "texts"
