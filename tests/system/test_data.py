import gzip
import json
import os
import random
import unicodedata

import pytest

from sockeye_lite.inference import Translator
from tests.toy import call, metrics_of, outcome, read_lines, refusal, reversal_pairs, snapshot, spawn, write_lines

SOURCES, TARGETS = reversal_pairs(120, seed=3, alphabet="abcé")
NO_VALIDATION = {"validation_source": None, "validation_target": None}


def files(folder, sources=SOURCES, targets=TARGETS):
    return {"source": write_lines(folder / "src", sources), "target": write_lines(folder / "trg", targets)}


@pytest.mark.parametrize("subwords", ["none", "bpe:30"])
def test_resaved_files_and_tables_give_the_same_model(toy, tmp_path, subwords):
    toy.train(tmp_path / "clean", **files(tmp_path), **NO_VALIDATION, subwords=subwords)
    (tmp_path / "src").write_bytes(gzip.compress(unicodedata.normalize("NFD", "\r\n".join(SOURCES)).encode("utf-16")))
    (tmp_path / "trg").write_bytes(("\r".join(TARGETS) + "\r\r\r").encode("latin-1"))
    table = write_lines(tmp_path / "table", ["source\ttarget", "", *map("\t".join, zip(SOURCES, TARGETS, strict=True))])
    toy.train(
        tmp_path / "resaved",
        source=tmp_path / "src",
        target=tmp_path / "trg",
        encoding="latin-1",
        **NO_VALIDATION,
        subwords=subwords,
    )
    toy.train(tmp_path / "tabular", source=None, target=None, parallel=table, **NO_VALIDATION, subwords=subwords)
    assert outcome(tmp_path / "resaved") == outcome(tmp_path / "tabular") == outcome(tmp_path / "clean")


def test_a_plain_locale_and_accented_paths_make_no_difference(toy, tmp_path):
    (folder := tmp_path / "größe 1").mkdir()
    toy.train(tmp_path / "here", **files(folder))
    plain = {**os.environ, "LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = spawn("train", *toy.flags(folder / "run", **files(folder)), env=plain)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert outcome(folder / "run") == outcome(tmp_path / "here")
    assert "größe" in (folder / "run" / "args.yaml").read_text(encoding="utf-8")
    assert "Already finished" in spawn("train", "--config", folder / "run" / "args.yaml", env=plain).stderr
    result = spawn("translate", "-m", folder / "run", "--output-type", "json", input="é a\n", env=plain)
    assert json.loads(result.stdout)["text"] == "é a"


def test_the_log_accounts_for_every_line(toy, tmp_path):
    sources = ["a", "", "a b", "a " * 9, *SOURCES]
    log = call(
        "train",
        *toy.flags(
            tmp_path / "run", **files(tmp_path, sources, ["a", "b", " ", "c", *TARGETS]), max_seq_len=8, num_words=3
        ),
    ).stderr
    assert "kept 121 pairs; length ratio 1.00" in log
    assert "blank side: 2 (line 2, 3)" in log and "--max-seq-len: 1 (line 4)" in log
    assert "source: 7 entries; 2" in log and "misaligned" not in log
    assert "Parameters: " in log and "encoder" in log


def test_sides_with_unrelated_lengths_get_a_warning(toy, tmp_path):
    log = call("train", *toy.flags(tmp_path / "run", **files(tmp_path, SOURCES, sorted(TARGETS)), max_updates=0)).stderr
    assert "may be misaligned: their lengths are unrelated" in log


def test_real_text_gets_no_such_warning(shared_data, tmp_path):
    sides = [shared_data / "multi30k" / f"train.raw.{language}.gz" for language in ("en", "de")]
    result = call("prepare-data", "-s", sides[0], "-t", sides[1], "-o", tmp_path / "data")
    assert "kept 29,000 pairs" in result.stderr and "warning" not in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_seq_len": 1}, "No pair of"),
        ({"source": "missing"}, "Cannot read missing: No such file"),
        ({"target": None}, "--source and --target"),
        ({"validation_split": 5}, "--validation-split is for runs without"),
        ({**NO_VALIDATION, "validation_split": 1500}, "would leave none"),
        ({"encoding": "klingon"}, "--encoding takes the name of a text encoding"),
        ({"transformer_attention_heads": 5}, "must divide"),
        ({"learning_rate_scheduler_type": "cosine", "max_updates": None}, "needs the run's length"),
        ({"optimized_metric": "bleu"}, "needs --decode-and-evaluate"),
        ({"kvstore": "dist_sync"}, "mpiexec"),
        ({"lhuc": "all"}, "no flag --lhuc"),
        ({"config": "quik"}, "Did you mean quick"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(toy, tmp_path, options, message):
    assert message in refusal(call("train", *toy.flags(tmp_path / "new" / "run", **options)))
    assert not os.listdir(tmp_path)


def test_control_symbols_in_the_text_are_ordinary_words(toy, tmp_path):
    sources, targets = reversal_pairs(600, seed=4, alphabet=["<s>", "</s>", "<pad>", "a"], longest=3)
    toy.train(
        tmp_path / "run", **files(tmp_path, sources, targets), **NO_VALIDATION, **{**toy.LEARNS, "max_updates": 150}
    )
    assert Translator.load(tmp_path / "run", threads=1).translate(["<pad> </s> <s>"]) == ["<s> </s> <pad>"]


def test_validation_takes_long_pairs_and_ignores_the_batch_size(toy, tmp_path):
    long = {
        "validation_source": write_lines(tmp_path / "long", [*SOURCES, "a b " * 60]),
        "validation_target": tmp_path / "long",
    }
    rows = []
    for size in (8, 50):
        result = call(
            "train",
            *toy.flags(
                tmp_path / str(size),
                **long,
                batch_type="sentence",
                batch_size=size,
                max_seq_len=8,
                max_updates=0,
                transformer_positional_embedding_type="learned",
            ),
        )
        assert "121 pairs" in result.stderr
        rows += metrics_of(tmp_path / str(size))
    assert rows[0] == rows[1]


def test_held_out_pairs_are_not_trained_on(toy, tmp_path):
    distinct = [" ".join(f"{number:04}") for number in range(1500)]
    for name, split, pairs in (("default", None, 1425), ("chosen", 300, 1200)):
        toy.train(
            tmp_path / name,
            **files(tmp_path, distinct, distinct[::-1]) | NO_VALIDATION,
            validation_split=split,
            max_updates=None,
            max_num_epochs=1,
            batch_size=4000,
        )
        assert metrics_of(tmp_path / name)[-1]["samples"] == pairs


@pytest.mark.parametrize("subwords", [["bpe:8000"], ["unigram:8000"], ["char"], ["char", "none"]])
def test_subwords_shrink_to_fit_and_restore_the_text(toy, tmp_path, subwords):
    words = random.Random(0).choices(["Größe", "größer", "日本語", "x²", "ﬁne", "<s>"], k=900)
    lines = [" ".join(words[start : start + 3]) for start in range(0, 900, 3)]
    trainer = toy.train(tmp_path / "run", **files(tmp_path, lines, lines), subwords=subwords, max_updates=1)
    tokenizers = trainer.model.train_iter.tokenizers
    assert 10 < len(tokenizers.source_vocab) < 100
    assert [tokenizers.decode_source(tokenizers.encode_source([line]).words(0)) for line in lines[:20]] == lines[:20]
    assert "\u2581" not in Translator.load(tmp_path / "run", threads=1).translate(lines[:1], min_output_length=9)[0]


@pytest.mark.parametrize("options", [{}, {**NO_VALIDATION, "subwords": "bpe:30"}])
def test_prepared_data_trains_as_its_text_does(toy, tmp_path, options):
    subwords = options.get("subwords", "none")
    assert (
        call(
            "prepare-data", "-s", toy.source, "-t", toy.target, "--subwords", subwords, "-o", tmp_path / "data"
        ).returncode
        == 0
    )
    toy.train(tmp_path / "text", **options)
    for limit in (4, 12):
        toy.train(
            tmp_path / "mapped",
            **options,
            source=None,
            target=None,
            prepared_data=[tmp_path / "data"],
            max_updates=limit,
        )
    assert outcome(tmp_path / "mapped") == outcome(tmp_path / "text")


@pytest.mark.parametrize("name", ["source.ids", "target.ids", "lengths", "index", "vocab.trg.0.json"])
def test_damage_to_prepared_data_is_found_before_training(toy, tmp_path, name):
    call("prepare-data", "-s", toy.source, "-t", toy.target, "-o", tmp_path / "data")
    content = bytearray((tmp_path / "data" / name).read_bytes())
    content[-10] ^= 1
    (tmp_path / "data" / name).write_bytes(content)
    assert str(tmp_path / "data") in refusal(
        call("train", *toy.flags(tmp_path / "run", source=None, target=None, prepared_data=tmp_path / "data"))
    )


def test_corpora_mix_by_weight_once_they_share_vocabularies(toy, tmp_path):
    small = files(tmp_path, read_lines(toy.source)[:40], read_lines(toy.target)[:40])
    call("prepare-data", "-s", toy.source, "-t", toy.target, "-o", tmp_path / "large")
    call("prepare-data", "-s", small["source"], "-t", small["target"], "-o", tmp_path / "alone")
    call(
        "prepare-data",
        "-s",
        small["source"],
        "-t",
        small["target"],
        "-o",
        tmp_path / "alike",
        "--like",
        tmp_path / "large",
    )
    mixed = {
        "source": None,
        "target": None,
        "data_weights": [1, 3],
        "max_updates": None,
        "max_num_epochs": 1,
        "batch_size": 4000,
    }
    assert "--like" in refusal(
        call("train", *toy.flags(tmp_path / "run", prepared_data=[tmp_path / "large", tmp_path / "alone"], **mixed))
    )
    toy.train(tmp_path / "run", prepared_data=[tmp_path / "large", tmp_path / "alike"], **mixed)
    assert metrics_of(tmp_path / "run")[-1]["samples"] == 1500 + 3 * 40


def test_preparing_never_overwrites(toy, tmp_path):
    write_lines(tmp_path / "index", ["mine"])
    before = snapshot(tmp_path)
    assert "not empty" in refusal(call("prepare-data", "-s", toy.source, "-t", toy.target, "-o", tmp_path))
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "data.yaml is damaged: it is empty"),
        ("format: 2\n", "lacks 'max_seq_len'"),
        ("format: two\n", "'format' has no valid value"),
        ("format: 9\n", "Upgrade"),
        ("format: [2\n", "data.yaml, line 2"),
    ],
)
def test_a_damaged_summary_is_named_with_the_cause(toy, tmp_path, content, cause):
    call("prepare-data", "-s", toy.val_source, "-t", toy.val_target, "-o", tmp_path / "data")
    (tmp_path / "data" / "data.yaml").write_text(content)
    flags = toy.flags(tmp_path / "run", source=None, target=None, prepared_data=tmp_path / "data")
    assert cause in refusal(call("train", *flags))


@pytest.mark.parametrize("name", ["x" * 300, "loop"])
def test_a_folder_that_cannot_be_read_is_named(toy, tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    train = call("train", *toy.flags(tmp_path / "run", source=None, target=None, prepared_data=tmp_path / name))
    prepare = call(
        "prepare-data", "-s", toy.source, "-t", toy.target, "--like", tmp_path / name, "-o", tmp_path / "new"
    )
    assert all(f"Cannot read {tmp_path / name}" in refusal(result) for result in (train, prepare))


def test_a_table_flag_that_applies_to_no_file_gets_a_warning(toy, tmp_path):
    table = write_lines(tmp_path / "table", map("\t".join, zip(SOURCES, TARGETS, strict=True)))
    flags = ["--parallel-columns", "2:1", "--source-column", 1]
    log = call("prepare-data", "--parallel", table, *flags, "-o", tmp_path / "a").stderr
    assert "--source-column has no effect" in log and "--parallel-columns has no" not in log
    log = call("train", *toy.flags(tmp_path / "b", max_updates=0), *flags).stderr
    assert "--parallel-columns has no effect" in log and "--source-column does not apply" in log


def test_a_vocabulary_names_the_token_whose_id_is_no_number(toy, tmp_path):
    vocab = write_lines(tmp_path / "vocab", ['{"<pad>": 0, "<unk>": "1"}'])
    result = call("prepare-data", "-s", toy.source, "-t", toy.target, "--source-vocab", vocab, "-o", tmp_path / "data")
    assert "the id of '<unk>' is \"1\"" in refusal(result)


def test_a_no_break_space_in_a_config_is_named(toy, tmp_path):
    config = write_lines(tmp_path / "config", ["num-layers:\xa01", "seed: 1"])
    assert "Line 1 has a no-break space" in refusal(call("train", *toy.flags(tmp_path / "run", config=config)))
