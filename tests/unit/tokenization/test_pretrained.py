"""The tokenizers of imported models. tests/contracts compares their ids with transformers'."""

import functools
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.formats import load_model
from sockeye_lite.tokenization import TokenizerSet
from tests.pretrained import FAMILIES, FOLDER, copy_of, edit_json, expected


@functools.cache
def tokenizers_of(name):
    return load_model(FOLDER / name).tokenizers


@pytest.mark.parametrize("name", FAMILIES)
def test_special_tokens_in_a_text_stay_text(name):
    tokenizer = tokenizers_of(name).source
    ids = tokenizer.encode(["the </s> <s><pad> <mask> de_DE deu_Latn __de__ <unused 75> >>deu<< cat"]).words(0)
    tokens = tokenizer.vocab.decode(ids)
    assert len(ids) > 20 and not any(map(tokenizer.is_control, tokens)) and ">>deu<<" not in tokens


@pytest.mark.parametrize("name", FAMILIES)
def test_stored_tokenizers_encode_as_before(name):
    tokenizers, lines = tokenizers_of(name), expected(name)["sources"]
    stored = TokenizerSet.from_files(tokenizers.to_files(), Path())
    assert stored.to_files() == tokenizers.to_files()
    assert stored.encode_source(lines).ids.tolist() == tokenizers.encode_source(lines).ids.tolist()


@pytest.mark.parametrize("name", ["bart", "byt5"])
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\n")).filter(str.strip))
def test_bytes_give_back_any_line(name, line):
    tokenizer = tokenizers_of(name).target
    assert tokenizer.decode(tokenizer.encode([line]).words(0)) == line


@pytest.mark.parametrize("name", ["bart", "byt5"])
def test_a_generated_line_break_becomes_a_space(name):
    tokenizer = tokenizers_of(name).target
    assert tokenizer.decode(tokenizer.encode(["a\r\nb\nc"]).words(0)) == "a b c"


@pytest.mark.parametrize("name", ["t5", "mt5", "byt5"])
def test_sentinels_are_shown_and_rows_without_a_token_are_not(name):
    tokenizer = tokenizers_of(name).target
    (sentinel,) = tokenizer.encode(["<extra_id_1>"]).words(0)
    assert tokenizer.decode([tokenizer.special.pad, sentinel, len(tokenizer.vocab) - 1]) == "<extra_id_1>"


def test_t5_drops_a_last_space_even_if_its_tokenizer_json_keeps_it(tmp_path):
    folder = copy_of("t5", tmp_path)
    as_in_flan = {"type": "Metaspace", "replacement": "\u2581", "add_prefix_space": True}
    edit_json(folder / "tokenizer.json", pre_tokenizer=as_in_flan)
    tokens = load_model(folder).tokenizers.source.tokenize("the cat \u732b ")
    assert tokens == tokenizers_of("t5").source.tokenize("the cat \u732b") and tokens[-1] == "<unk>"
