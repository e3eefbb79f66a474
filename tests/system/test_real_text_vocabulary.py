"""Vocabularies on real text: trained characters, new scripts, special spaces, and pairs that occur twice."""

import itertools
import json
import random

import pytest
import sentencepiece

from sockeye_lite.data_io import read_corpus
from sockeye_lite.data_io.files.text import read_lines
from sockeye_lite.tokenization import TokenizerSet
from sockeye_lite.training.run_data import RunDataOptions, load_run_data
from tests.toy import call, outcome, refusal, write_lines

TOY = (
    "--num-layers 1 --transformer-model-size 32 --transformer-attention-heads 2 --threads 1 "
    "--transformer-feed-forward-num-hidden 64 --batch-size 256 --initial-learning-rate 0.005 --max-updates 300"
)
JAPANESE = [
    "A dog runs.\t犬が走っています。",
    "A cat sleeps.\t猫が寝ています。",
    "A dog sleeps.\t犬が寝ています。",
] * 20


def toy(*flags):
    return call("train", *TOY.split(), *flags)


def train(folder, pairs, *flags):
    result = toy("--parallel", write_lines(folder.with_suffix(".tsv"), pairs), "-o", folder, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def translate(folder, lines, *flags):
    result = call(
        "translate", "-m", folder, "-i", write_lines(folder.with_suffix(".in"), lines), "--threads", 1, *flags
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split("\n")[:-1]


def restored(tokenizer, line):
    return tokenizer.decode(tokenizer.encode([line]).words(0))


def sentences(count, seed=0):
    generator, words = (
        random.Random(seed),
        ["A", "dog", "runs.", "cat", "sleeps.", "trapdoor", "indoors", "stones", "Äpfel", "quite", "the"],
    )
    return [" ".join(generator.choices(words, k=generator.randint(3, 9))) for _ in range(count)]


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent") / "model"
    pairs = map("\t".join, zip(sentences(500), sentences(500), strict=True))
    train(folder, pairs, "--subwords", "bpe:1000", "--max-updates", 1)
    return folder


def test_letters_seen_in_training_are_known(tmp_path):
    assert "warning" not in train(tmp_path / "u", ["stone\tStein"] * 200, "--subwords", "bpe:100")
    (output,) = translate(tmp_path / "u", ["notes"], "--output-type", "json_with_attention")
    assert "".join(json.loads(output)["source_tokens"]) == "\u2581notes"


@pytest.mark.parametrize("subwords", ["bpe:1000", "unigram:1000", "char"])
@pytest.mark.parametrize("more", [{}, {"shared_vocab": True}, {"byte_fallback": True}])
def test_any_text_of_trained_characters_is_known_and_training_text_keeps_its_pieces(tmp_path, subwords, more):
    lines = sentences(300)
    paths = write_lines(tmp_path / "s", lines), write_lines(tmp_path / "t", map(str.upper, lines))
    source = read_corpus(*paths, subwords=subwords, **more).tokenizers.source
    assert list(map(source.tokenize, lines)) == source.processor.encode(lines, out_type=str)
    generator = random.Random(1)
    for line in lines:
        cut = generator.randrange(len(line))
        text = line[cut:] + "".join(generator.sample(line, 8)) + line[:cut]
        assert restored(source, text).replace(" ", "") == text.replace(" ", "")


def test_an_export_splits_as_we_do(parent, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    train(tmp_path / "m", JAPANESE + ["犬 Ü\ta"] * 9, "--params", parent, "--extend-vocab", "--max-updates", 1)
    train(tmp_path / "n", ["stone Ü\tStein"] * 200, "--subwords", "bpe:100", "--max-updates", 1)
    for name, line in (("m", "door犬犬 stop rats"), ("n", "notesÜ tone")):
        exported, source = tmp_path / f"{name}-exported", TokenizerSet.load(tmp_path / name).source
        assert call("export", "-m", tmp_path / name, "--format", "ctranslate2", "-o", exported).returncode == 0
        pieces = sentencepiece.SentencePieceProcessor(str(exported / "subwords.src.model")).encode(line, out_type=str)
        assert [each.replace("\u2581Ü", "Ü") for each in source.tokenize(line)] == pieces
        assert set(pieces) <= set(json.loads((exported / "source_vocabulary.json").read_text(encoding="utf-8")))
        sources = [
            pieces,
            source.tokenize(line),
            [each.replace("Ü", "<unk>").replace("犬", "<unk>") for each in pieces],
        ]
        translator = ctranslate2.Translator(str(exported))
        theirs, ours, unknown = (translator.score_batch([each], [["t"]])[0].log_probs for each in sources)
        assert theirs == ours != unknown


@pytest.mark.parametrize("subwords", ["bpe:100", "unigram:100", "char"])
def test_bytes_spell_the_rest_and_tags_stay_whole(tmp_path, subwords):
    pairs = [f"{tag} {line}\t{line.upper()}" for tag, line in zip(itertools.cycle(["<2de>", ">>fr<<"]), sentences(99))]
    train(tmp_path / "b", pairs, "--subwords", subwords, "--byte-fallback", "--max-updates", 1)
    tokenizers, line = TokenizerSet.load(tmp_path / "b"), "dog 🐕 Привет DOG <0x41>"
    assert restored(tokenizers.source, line) == restored(tokenizers.target, line) == line
    assert [tokenizers.source.tokenize(f"{tag} dog")[0][1:] for tag in ("<2de>", ">>fr<<")] == ["<2de>", ">>fr<<"]
    train(tmp_path / "c", JAPANESE, "--params", tmp_path / "b", "--extend-vocab", "--max-updates", 1)
    assert TokenizerSet.load(tmp_path / "c").target.tokenize("猫犬") == ["\u2581", "猫", "犬"]


def test_an_unknown_script_stops_fine_tuning_and_a_little_of_it_gets_a_warning(parent, tmp_path):
    text = write_lines(tmp_path / "ja.tsv", JAPANESE)
    message = refusal(toy("--params", parent, "--parallel", text, "-o", tmp_path / "child"))
    assert "'が'" in message and "--extend-vocab" in message and not (tmp_path / "child").exists()
    pairs = [*JAPANESE[:1], *(f"{line}\t{line}" for line in sentences(60))]
    log = train(tmp_path / "some", pairs, "--params", parent, "--max-updates", 1)
    assert any(line.startswith("warning") and "'犬'" in line and "--extend-vocab" in line for line in log.splitlines())


def test_extending_adds_characters(parent, tmp_path):
    train(tmp_path / "child", JAPANESE, "--params", parent, "--extend-vocab", "--max-updates", 1)
    old, new = (TokenizerSet.load(folder).target for folder in (parent, tmp_path / "child"))
    assert set(new.vocab.entries) - set(old.vocab.entries) == set("犬が走っています。猫寝")
    assert restored(new, "猫が走っています。") == "猫が走っています。"


@pytest.mark.parametrize("flags", [[], ["--extend-vocab"]])
def test_a_child_with_new_pieces_and_copies_resumes_with_the_same_bits(parent, tmp_path, flags):
    pairs = [f"{line} door 犬猫\t{line} rats" for line in sentences(50, seed=2)] * 2
    for name, limits in (("whole", [4]), ("parts", [2, 4])):
        for limit in limits:
            more = ["--checkpoint-interval", 2, "--decode-and-evaluate", 0, "--max-updates", limit]
            train(tmp_path / name, pairs, "--params", parent, *flags, *more)
    assert outcome(tmp_path / "whole") == outcome(tmp_path / "parts")


def test_no_break_spaces_are_kept(tmp_path):
    assert "warning" not in train(tmp_path / "n", ["good night!\tbonne nuit\u00a0!"] * 50, "--subwords", "char")
    assert translate(tmp_path / "n", ["good night!"]) == ["bonne nuit\u00a0!"]
    assert restored(TokenizerSet.load(tmp_path / "n").source, "good\u00a0night") == "good night"


@pytest.mark.parametrize(("verbatim", "space"), [(False, " "), (True, "\u202f")])
def test_a_rare_no_break_space_is_kept_only_on_request(tmp_path, verbatim, space):
    path = write_lines(tmp_path / "s", [*sentences(200), "dog\u202fcat"])
    source = read_corpus(path, path, subwords="bpe:100", no_unicode_normalization=verbatim).tokenizers.source
    assert restored(source, "cat\u202fdog") == f"cat{space}dog"


def test_normalization_can_be_turned_off(tmp_path):
    pairs = ["ga\t\u1100\u1161", "za\t\u095b"] * 50
    assert "warning" not in train(tmp_path / "c", pairs, "--subwords", "char", "--no-unicode-normalization")
    assert translate(tmp_path / "c", ["ga", "za"]) == ["\u1100\u1161", "\u095b"]
    reverse = ["\u1100\u1161\tga", "\u095b\tza"] * 50
    train(tmp_path / "r", reverse, "--subwords", "char", "--no-unicode-normalization", "--max-updates", 1)
    (output,) = translate(tmp_path / "r", ["\u1100\u1161"], "--output-type", "json_with_attention")
    assert json.loads(output)["source_tokens"] == ["\u2581", "\u1100", "\u1161"]


def split_of(**options):
    data = load_run_data(RunDataOptions.pick(options), resumed=None, parent=None, extend=False)
    blocks = [corpus.block(number) for corpus in data.corpora for number in range(corpus.blocks)]
    trained, held = (
        [(*pairs.source.words(n), None, *pairs.target.words(n)) for pairs in parts for n in range(len(pairs))]
        for parts in (blocks, [data.validation_sets["val"].pairs])
    )
    return trained, held


def test_the_split_shares_no_pair_with_training(tmp_path):
    pairs = [f"{number} {line}\t{line}" for number, line in enumerate(sentences(9000))]
    path = write_lines(tmp_path / "p.tsv", pairs * 2 + ["yes\tja"] * 5000)
    trained, held = split_of(parallel=[str(path)])
    assert not set(trained) & set(held) and len(held) > 700 and len(trained) == 23_000 - 2 * len(set(held))
    for name in "ab":
        assert call("prepare-data", "--parallel", path, "-o", tmp_path / name).returncode == 0
    trained, held = split_of(prepared_data=[str(tmp_path / name) for name in "ab"])
    assert not set(trained) & set(held) and len(trained) == 46_000 - 4 * len(set(held))


def test_real_text_with_copies(shared_data, tmp_path):
    en, de = (
        list(itertools.islice(read_lines(shared_data / f"multi30k/train.raw.{each}.gz"), 500)) for each in ("en", "de")
    )
    trained, held = split_of(
        source=[str(write_lines(tmp_path / "d.en", en * 2))], target=[str(write_lines(tmp_path / "d.de", de * 2))]
    )
    assert len(held) == 50 and not set(trained) & set(held)
