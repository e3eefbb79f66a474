import math
import random

import pytest

from sockeye_lite.config import auto
from sockeye_lite.config.layers import AUTO, Layers
from sockeye_lite.config.plan import Plan
from sockeye_lite.config.profile import Profile
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.tokenization import TOKENIZERS
from tests.toy import write_lines

LATIN, CYRILLIC = "abcdefghijklmnopqrstuvwxyz", "абвгдежзиклмнопрстуфхц"
HANGUL, HAN = [chr(0xAC00 + 7 * n) for n in range(900)], [chr(0x4E00 + n) for n in range(3000)]
PHONES = ["a", "e", "i", "t͡ʃ", "kʰ", "n", "s", "o", "p"]
RANDOM = random.Random(1)


def word(letters=LATIN, length=6):
    return "".join(RANDOM.choices(letters, k=length))


def sentence(words=12):
    return " ".join(word() for _ in range(words))


def phones(count=6):
    return " ".join(RANDOM.choices(PHONES, k=count))


def profile_of(tmp_path, pair):
    rows = ["\t".join(pair()) for _ in range(400)]
    return Profile.of_text(ParallelText([write_lines(tmp_path / "pairs.tsv", rows)]))


@pytest.mark.parametrize(
    ("pair", "lexicon", "subwords", "copies"),
    [
        (lambda: (word(), phones()), True, ["char", "none"], False),
        (lambda: (phones(), word()), True, ["none", "char"], False),
        (lambda: (word(HANGUL, 3), phones()), True, ["decomposed", "none"], False),
        (lambda: (word(), word(CYRILLIC)), True, ["char"], False),
        (lambda: (f"{word()} {word()}", word(HAN, 4)), True, ["char"], False),
        (lambda: ((stem := word()) + " V;PST", stem + "ed"), True, ["letters", "letters"], True),
        (lambda: (sentence(), sentence()), False, ["bpe:1000"], False),
        (lambda: (word(HAN, 18), word(HAN, 18)), False, ["bpe:4000"], False),
        (lambda: (sentence(), phones(60)), False, ["char", "none"], False),
        (lambda: (f"{word()}@@ {sentence()}", f"{word()}@@ {sentence()}"), False, ["none"], False),
        (lambda: (text := sentence(), f"{text} {word()}"), False, ["bpe:1000"], True),
    ],
)
def test_the_kind_of_corpus_decides_its_tokens(tmp_path, pair, lexicon, subwords, copies):
    profile = profile_of(tmp_path, pair)
    values = auto.for_text(profile, {}).values
    assert (profile.pairs, auto.is_lexicon(profile)) == (400, lexicon)
    assert (values["subwords"], values.get("copy", False)) == (subwords, copies)


def test_long_lines_raise_the_length_limit_up_to_a_bound(tmp_path):
    profile = profile_of(tmp_path, lambda: (sentence(60), sentence(300)))
    assert auto.for_text(profile, {}).values["max-seq-len"] == [211, 512]


@pytest.mark.parametrize("pair", [lambda: (word(), phones()), lambda: (sentence(), sentence())])
def test_each_size_of_corpus_and_budget_gives_a_valid_plan_without_warnings(tmp_path, caplog, pair):
    sample = profile_of(tmp_path, pair)
    for pairs in (3, 100, 5_000, 200_000, 30_000_000, 10**9):
        profile, widths = Profile(**{**vars(sample), "pairs": pairs}), []
        tokens = auto.expected_tokens(profile)
        for effort in (1, 1e5, 1e7, 1e9, 1e11):
            values = auto.for_text(profile, {}).values | auto.for_training(profile, {}, tokens, effort).values
            plan = Plan.resolve(Layers.read({"config": AUTO}).with_preset_values(AUTO, values).values(), {})
            assert plan.rate.learning_rate_warmup < plan.limits.max_updates
            widths.append(plan.architecture.num_embed)
        assert widths == sorted(widths)
        default = auto.for_training(profile, {}, tokens).values
        assert default["max-updates"] >= math.ceil(tokens / default["batch-size"])
    assert not caplog.records


def test_a_sentence_models_embeddings_learn_faster_in_one_epoch_and_decay_faster_in_many(tmp_path):
    def values(pair, tokens=400_000):
        return auto.for_training(profile_of(tmp_path, pair), {}, tokens, 1e7).values

    many, one = (values(lambda: (sentence(), sentence()), tokens) for tokens in (400_000, 10_000_000))
    (many_group,), (one_group,) = many["parameter-groups"], one["parameter-groups"]
    assert float(many_group.removeprefix("^embedding:rate=1,decay=")) > 2 * many["weight-decay"] > 0
    assert float(one_group.removeprefix("^embedding:rate=3,decay=")) < one["weight-decay"] / 3
    assert not values(lambda: (word(), phones()))["parameter-groups"]


def test_decomposed_tokens_give_the_text_back():
    tokenizer = TOKENIZERS["decomposed"]()
    assert tokenizer.tokenize("é 한") == ["▁", "e", "\u0301", "▁", "\u1112", "\u1161", "\u11ab"]
    assert tokenizer.detokenize(tokenizer.tokenize(" Việt  한글 ")) == "Việt 한글"


def in_cyrillic(text):
    return text.translate(str.maketrans(LATIN[: len(CYRILLIC)], CYRILLIC))


def common_words():
    return " ".join(
        random.Random(RANDOM.randrange(200)).choice(LATIN) * 2 + RANDOM.choice(["ko", "ti"]) for _ in range(8)
    )


@pytest.mark.parametrize(
    ("pair", "transducer", "word_by_word"),
    [
        (lambda: (text := word(), in_cyrillic(text)), True, False),
        (lambda: (text := word(), in_cyrillic(text)[::-1]), False, False),
        (lambda: (word(), word()), False, False),
        (lambda: (text := common_words(), in_cyrillic(text)), False, True),
        (lambda: (text := common_words(), " ".join(text.split()[::-1])), False, False),
        (
            lambda: (text := common_words(), " ".join(each + "s" * (RANDOM.random() < 0.1) for each in text.split())),
            False,
            False,
        ),
    ],
)
def test_the_pairs_show_whether_a_task_is_monotonic_or_goes_word_by_word(tmp_path, pair, transducer, word_by_word):
    profile = profile_of(tmp_path, pair)
    assert (auto.for_training(profile, {}, 3000).values["transducer"], profile.is_word_by_word) == (
        transducer,
        word_by_word,
    )
    assert not auto.for_training(profile, {"decoder": "transformer"}, 3000).values["transducer"]
