"""--copy and --coverage-loss, through the commands."""

import json
import random
import string

import numpy as np
import pytest

from sockeye_lite.inference import Translator
from tests.pretrained import FOLDER, languages
from tests.toy import SIZES, as_flags, call, metrics_of, read_lines, refusal, weights_of, write_lines

TEMPLATES = {
    "{0} sleeps": "{0} schläft",
    "{0} calls {1}": "{1} wird von {0} gerufen",
    "today {0} gives {1} to {2}": "{2} bekommt heute {1} von {0}",
    "doctor {0} {1} sings": "es singt doktor {0} {1}",
    "{0} sees {1} and {0} waves": "{1} wird gesehen und {0} winkt",
}
RNN = {**dict.fromkeys(SIZES["transformer"]), **SIZES["rnn"], "encoder": "rnn", "decoder": "rnn"}


def pairs_with_names(count, seed):
    """No name comes twice."""
    generator, pairs = random.Random(seed), []
    for template in generator.choices(list(TEMPLATES.items()), k=count):
        names = ["".join(generator.choices(string.ascii_lowercase, k=7)).title() for _ in range(3)]
        pairs.append([side.format(*names) for side in template])
    return [list(side) for side in zip(*pairs, strict=True)]


SOURCES, TARGETS = pairs_with_names(100, seed=2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    for name, sides in (("train", pairs_with_names(1500, seed=1)), ("test", (SOURCES, TARGETS))):
        write_lines(folder / f"{name}.src", sides[0])
        write_lines(folder / f"{name}.trg", sides[1])
    return folder


@pytest.fixture(scope="module")
def train(toy, data):
    def train(output, **overrides):
        text = {"source": data / "train.src", "target": data / "train.trg"}
        options = {**toy.LEARNS, "max_updates": 150, "checkpoint_interval": 150, "copy": True, **text, **overrides}
        result = call("train", *toy.flags(output, validation_source=None, validation_target=None, **options))
        assert result.returncode == 0, result.stderr
        return output

    return train


@pytest.fixture(scope="module")
def model(train, data):
    return train(data / "model")


@pytest.fixture(scope="module")
def rnn(train, data):
    return train(data / "rnn", **RNN, coverage_loss=0.1)


@pytest.fixture(scope="module")
def plain(train, data):
    return train(data / "plain", copy=None, max_updates=100)


def translate(data, *flags):
    result = call("translate", "-i", data / "test.src", "--threads", 1, *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def share_right(outputs):
    return np.mean(np.array(outputs) == np.array(TARGETS))


def test_unseen_names_are_reproduced_only_with_copy(data, model, rnn, plain):
    assert share_right(translate(data, "-m", model)) >= 0.95
    assert share_right(translate(data, "-m", rnn)) >= 0.95
    assert share_right(translate(data, "-m", plain)) == 0


@pytest.mark.parametrize(
    "options",
    [
        {"word_min_count": 5},
        {"num_words": "0:12", "max_updates": 100},
        {"weight_tying": True, "weight_tying_type": "src_trg_softmax", "softmax_samples": 20, "word_dropout": 0.05},
    ],
    ids=["no name is known", "only the source knows names", "shared and sampled"],
)
def test_copying_is_learned_with_any_vocabulary(data, train, tmp_path, options):
    train(tmp_path, **options, decode_and_evaluate=-1)
    assert share_right(translate(data, "-m", tmp_path)) >= 0.95
    assert metrics_of(tmp_path)[-1]["exact-match-val"] >= 0.95
    assert metrics_of(tmp_path)[-1]["accuracy-val"] >= 0.95


@pytest.mark.parametrize(
    "flags",
    [
        ["--beam-size", 1],
        ["--sample", 1, "--beam-size", 1],
        ["--no-repeat-ngram-size", 2, "--repetition-penalty", 1.01, "--beam-size", 1],
        ["--softmax-temperature", 0.5, "--strip-unknown-words"],
        ["--text-handling"],
        ["--kernels", "reference", "--batch-size", 3],
    ],
    ids=lambda flags: flags[0],
)
def test_every_search_copies(data, model, flags):
    assert share_right(translate(data, "-m", model, *flags)) >= 0.95


@pytest.mark.parametrize("mode", ["linear", "log_linear"])
def test_an_ensemble_copies(data, model, rnn, mode):
    assert share_right(translate(data, "-m", model, rnn, "--ensemble-mode", mode)) >= 0.95


@pytest.mark.parametrize("members", [1, 2])
def test_score_agrees_with_the_search_and_tells_unknown_names_apart(data, model, rnn, members, tmp_path):
    models, plain = ["-m", *[model, rnn][:members]], ["--length-penalty-alpha", 0]
    lists = list(map(json.loads, translate(data, *models, *plain, "--nbest-size", 3, "--output-type", "json")))
    pairs = [f"{each['text']}\t{text}" for each in lists for text in each["translations"]]
    result = call("score", *models, *plain, "--parallel", write_lines(tmp_path / "pairs.tsv", pairs), "--threads", 1)
    searched = [score for each in lists for score in each["scores"]]
    np.testing.assert_allclose(list(map(float, result.stdout.split())), searched, atol=1e-3)
    right, swapped = Translator.load(model, threads=1).score(
        ["Xa calls Yb"] * 2, ["Yb wird von Xa gerufen", "Xa wird von Yb gerufen"]
    )
    assert swapped > right + 3


def test_the_probabilities_of_all_next_tokens_sum_to_one(train, tmp_path):
    translator = Translator.load(train(tmp_path, num_words=6, max_updates=3), threads=1)
    vocab, source = translator.tokenizers.target_vocab, "Xa calls Yb von Xa"
    firsts = [*vocab.entries[4:], "Xa", "Yb", "calls", "elsewhere", ""]  # the last two score as <unk> and </s>
    total = sum(np.exp(-each[0]) for each in translator.score_tokens([source] * len(firsts), firsts))
    wide = {"beam_size": 30, "nbest_size": 30, "max_output_length": 1, "text_handling": False}
    assert 0.9 < total < 1  # <pad> and <s> have the rest
    assert {each.text for each in translator.translate_nbest([source, "a b c d e f"], **wide)[0]} == {
        *firsts[:-2],
        "<unk>",
        "",
    }


def test_no_line_depends_on_the_unknown_words_of_its_neighbours(model):
    translator, sampling = Translator.load(model, threads=1), {"sample": 0, "softmax_temperature": 3, "beam_size": 1}
    alone = translator.translate(SOURCES[:9], batch_size=1, **sampling)
    assert translator.translate(SOURCES[:9], **sampling) == alone != TARGETS[:9]


def test_each_piece_of_a_long_line_copies_its_own_words(model):
    (found,) = Translator.load(model, threads=1).translate_nbest(["Xa sleeps Yb sleeps"], max_input_len=2)
    assert (found[0].text, found[0].source_tokens) == ("Xa schläft Yb schläft", ["Xa", "sleeps", "Yb", "sleeps"])


def test_prepared_data_trains_the_same_model(data, train, tmp_path):
    text = {"source": data / "train.src", "target": data / "train.trg", "word_min_count": 5}
    call("prepare-data", *as_flags(text), "-o", tmp_path / "data")
    prepared = {"source": None, "target": None, "prepared_data": tmp_path / "data"}
    from_text = weights_of(train(tmp_path / "text", **text, max_updates=4))
    np.testing.assert_equal(weights_of(train(tmp_path / "prepared", **prepared, max_updates=4)), from_text)

    spellings = tmp_path / "data" / "unknown-tokens"
    spellings.write_bytes(spellings.read_bytes().replace(b"a", b"b", 1))
    assert "damaged" in refusal(call("train", "-d", tmp_path / "data", "--copy", "-o", tmp_path / "refused"))
    spellings.unlink()
    log = read_lines(train(tmp_path / "unspelled", **prepared, max_updates=1) / "log")
    assert any("cannot tell the unknown tokens" in line for line in log)


def test_the_quick_preset_copies_a_character_that_it_has_never_seen(data, tmp_path):
    options = {"source": data / "train.src", "target": data / "train.trg", "output": tmp_path, "threads": 1}
    small = {**SIZES["transformer"], "num_layers": 1, "batch_size": 256, "max_updates": 300, "softmax_samples": 8}
    assert call("train", "--config", "quick", "--copy", *as_flags(options | small)).returncode == 0
    assert Translator.load(tmp_path, threads=1).translate(["Marßen sleeps"]) == ["Marßen schläft"]


def test_a_parent_without_a_pointer_can_gain_one(data, train, plain, tmp_path):
    child = train(tmp_path, params=plain, allow_missing_params=True, max_updates=80)
    assert share_right(translate(data, "-m", child)) >= 0.95


def test_search_and_score_agree_between_the_language_codes_of_an_imported_model(tmp_path):
    name = "mbart"
    lines = write_lines(tmp_path / "lines", ["the old cat", "the cat"] * 20)
    options = {"params": FOLDER / name, "max_updates": 15, "initial_learning_rate": 0.01, "threads": 1}
    flags = as_flags({**options, **languages(name), "source": lines, "target": lines, "output": tmp_path / "model"})
    assert call("train", "--copy", "--allow-missing-params", *flags).returncode == 0
    translator = Translator.load(tmp_path / "model", threads=1, text_handling=False, length_penalty_alpha=0)
    ((best,),) = translator.translate_nbest(["the old cat"])
    (nll,) = translator.score_tokens(["the old cat"], [best.text])
    assert best.score == pytest.approx(nll[:-1].sum(), abs=1e-3)  # the search ends at </s>, before the code


def test_what_has_no_pointer_is_refused(data, model, plain, tmp_path):
    for name in ("ctranslate2", "transformers", "marian"):
        assert "--copy" in refusal(call("export", "-m", model, "--format", name, "-o", tmp_path / name))
    assert "--copy" in refusal(call("translate", "-m", model, plain, "-i", data / "test.src"))


def test_the_coverage_loss_makes_attention_repeat_itself_less(toy, tmp_path):
    def repeated(weight):
        options = {**toy.LEARNS, "max_updates": 40, "coverage_loss": weight}
        toy.train(tmp_path / str(weight), **options)
        translator = Translator.load(tmp_path / str(weight), threads=1)
        weights = [
            best.attention for best, *_ in translator.translate_nbest(read_lines(toy.val_source), attention=True)
        ]
        return sum(np.minimum(each, each.cumsum(axis=0) - each).sum() for each in weights)

    assert repeated(2) < 0.7 * repeated(0)
