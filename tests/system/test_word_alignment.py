"""Guided alignment, and the word alignments of translate and score."""

import random

import numpy as np
import pytest

from sockeye_lite.data_io import read_corpus
from sockeye_lite.data_io.alignments import WordBounds, linked_tokens, pharaoh
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from sockeye_lite.model import ModelBundle, ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import PromptOptions
from tests.contracts.test_architectures import backpropagate
from tests.pretrained import FOLDER, languages
from tests.toy import SIZES, as_flags, assert_close, call, outcome, refusal, weights_of, write_lines

WORDS = ("a", "bb", "cd", "e", "fgh", "ij")


def aligned_pairs(count, seed):
    """A target is its source reversed and in capitals, with a word X that has no counterpart."""
    generator, rows = random.Random(seed), []
    for _ in range(count):
        words = generator.sample(WORDS, generator.randint(2, 5))
        links = [(len(words) - 1 - place, place + 1) for place in range(len(words))]
        rows.append((" ".join(words), " ".join(["X", *map(str.upper, reversed(words))]), pharaoh(links)))
    return [list(column) for column in zip(*rows, strict=True)]


def write_corpus(folder, columns):
    names = ("source", "target", "guided_alignment")
    return {name: write_lines(folder / name, lines) for name, lines in zip(names, columns, strict=True)}


SOURCES, TARGETS, LINKS = aligned_pairs(30, seed=2)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("aligned"), aligned_pairs(600, seed=1))


@pytest.fixture(scope="module")
def train(toy, text):
    def train(output, **overrides):
        options = {**text, "validation_source": None, "validation_target": None, "subwords": "char", **overrides}
        return call("train", *toy.flags(output, **options))

    return train


@pytest.fixture(scope="module")
def model(toy, train, tmp_path_factory):
    learns = {**toy.LEARNS, "max_updates": 250, "checkpoint_interval": 250, "guided_alignment_weight": 1}
    folder = tmp_path_factory.mktemp("guided")
    assert train(folder, **learns, source_prefix="e e").returncode == 0
    return folder


def test_score_and_translate_give_the_alignments_that_were_taught(model, tmp_path):
    files = write_corpus(tmp_path, (SOURCES, TARGETS, LINKS))
    flags = ["-m", model, "--threads", 1, "--output-type"]
    scored = call("score", *flags, "score_with_word_alignments", "-s", files["source"], "-t", files["target"])
    assert np.mean(np.array([line.split("\t")[1] for line in scored.stdout.splitlines()]) == LINKS) >= 0.9

    sources = write_lines(tmp_path / "input", [*SOURCES, ""])
    translated = call("translate", *flags, "translation_with_word_alignments", "-i", sources, "--nbest-size", 2)
    *rows, blank = (line.split("\t") for line in translated.stdout.splitlines())
    assert np.mean([row[:2] == list(best) for row, *best in zip(rows, TARGETS, LINKS, strict=True)]) >= 0.8
    second = Translator.load(model, threads=1).align(SOURCES, [row[2] for row in rows])
    assert ([row[3] for row in rows], blank) == (list(map(pharaoh, second)), ["", ""])


def test_the_search_shows_the_guided_head_with_either_kernels(model):
    native, reference = (
        Translator.load(model, threads=1, kernels=kernels).translate_nbest(["a cd e"], attention=True)[0][0]
        for kernels in ("native", "reference")
    )
    np.testing.assert_allclose(native.attention, reference.attention, atol=1e-4)
    assert native.attention[native.tokens.index("C"), 2:5].sum() > 0.8


def test_links_follow_their_pairs_past_dropped_and_held_out_ones(tmp_path):
    columns = aligned_pairs(600, seed=3)
    for row in range(0, 600, 7):
        columns[0][row], columns[2][row] = "", ""
    files = write_corpus(tmp_path, columns)
    corpus = read_corpus(files.pop("source"), files.pop("target"), **files, subwords="char", max_seq_len=12)
    rest, held = corpus.hold_out(50)
    assert len(corpus) < 400
    for pairs in (held, *map(rest.block, range(rest.blocks))):
        pairs = pairs.take(np.random.default_rng(0).permutation(len(pairs)))
        rows, places = linked_tokens(pairs.target.links)
        for number in range(len(pairs)):
            source = [*corpus.tokenizers.source_vocab.decode(pairs.source.words(number)), "x"]
            words = corpus.tokenizers.decode_target(pairs.target.words(number)).lower().split()
            tokens = enumerate((word for word in words for _ in "▁" + word), pairs.target.starts[number])
            for row, word in tokens:
                assert "".join(source[place] for place in places[rows == row]).lstrip("▁") == word


@pytest.mark.parametrize("decoder", SIZES)
def test_native_and_reference_gradients_agree(text, decoder):
    corpus = read_corpus(text["source"], text["target"], guided_alignment=text["guided_alignment"], subwords="char")
    options = {**SIZES[decoder], "encoder": decoder, "decoder": decoder, "num_layers": 1}
    options |= {name: 0 for name in ModelConfig.for_corpus(corpus, **options).to_values() if "dropout" in name}
    generator, results = np.random.default_rng(0), []
    configs = [ModelConfig.for_corpus(corpus, **options, guided_alignment_weight=weight) for weight in (1, 1, 0)]
    parameters = Network(configs[0]).parameters
    weights = {name: generator.normal(0, 0.3, each.shape).astype(np.float32) for name, each in parameters.items()}
    for config, kernels in zip(configs, ("native", "reference", "native"), strict=True):
        model = ModelBundle(config, corpus.tokenizers, weights)
        results.append(backpropagate(model, kernels, corpus.block(0), [np.arange(9)]))
    assert_close(results[0][1], results[1][1], 1e-4)
    assert results[0][0][0] > results[2][0][0] + 1


def test_prepared_data_and_a_resumed_run_give_the_same_model(text, train, tmp_path):
    call("prepare-data", *as_flags(text), "--subwords", "char", "-o", tmp_path / "data")
    train(tmp_path / "text")
    prepared = {**dict.fromkeys([*text, "subwords"]), "prepared_data": tmp_path / "data"}
    for updates in (4, 12):
        train(tmp_path / "prepared", **prepared, max_updates=updates)
    assert outcome(tmp_path / "prepared") == outcome(tmp_path / "text")
    train(tmp_path / "plain", guided_alignment=None)
    assert not np.array_equal(*(weights_of(tmp_path / name)["output.weight"] for name in ("plain", "text")))
    assert "cannot be resumed" in refusal(train(tmp_path / "plain", max_updates=20))
    both = {**prepared, "guided_alignment": text["guided_alignment"]}
    assert "sockeye-lite-prepare-data" in refusal(train(tmp_path / "both", **both))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["0-0"] * 599, "ends after 599 lines"),
        (["0-0"] * 601, "more than 600 lines"),
        (["0-0", "0-0 9-1"] * 300, "links, line 2, for line 2 of"),
        (["0:0"] * 600, "'0:0' is not a link"),
    ],
)
def test_alignments_that_do_not_fit_are_refused(train, tmp_path, lines, message):
    assert message in refusal(train(tmp_path / "model", guided_alignment=write_lines(tmp_path / "links", lines)))


@pytest.mark.parametrize("name", ["t5", "byt5", "bart", "mbart", "nllb", "marian-separate"])
def test_words_are_found_among_the_tokens_of_imported_models(name):
    prompt = PromptOptions(**languages(name), source_prefix="the cat:")
    tokenizers, line = load_model(FOLDER / name).tokenizers.with_prompt(prompt), "the old  cat sees"
    ids = tokenizers.encode_source([line]).words(0)
    bounds = WordBounds.of_both_sides(tokenizers)[0](line, len(ids))
    assert [tokenizers.decode_source(each).strip() for each in np.split(ids, bounds)[1:-1]] == line.split()
    (links,) = Translator.load(FOLDER / name, threads=1, **languages(name)).align([line], ["die alte Katze"])
    assert [target for _, target in links] == [0, 1, 2] and all(0 <= source < 4 for source, _ in links)
