import pytest

from sockeye_lite import InputError
from sockeye_lite.core import safe_yaml
from sockeye_lite.formats.huggingface.generation import from_generation_config, to_generation_config
from sockeye_lite.inference.options import SearchOptions, parse_generation
from sockeye_lite.tokenization.vocab import SpecialIds

SPECIAL = SpecialIds(pad=1, unk=3, bos=2, eos=2)
IDS = {"decoder_start_token_id": 2, "eos_token_id": 2, "pad_token_id": 1}
BEAM = {
    "num_beams": 4,
    "length_penalty": 2.0,
    "early_stopping": True,
    "min_length": 56,
    "max_length": 142,
    "no_repeat_ngram_size": 3,
    "repetition_penalty": 1.2,
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 2,
    "bad_words_ids": [[1], [7, 8]],
    "begin_suppress_tokens": [9],
    "renormalize_logits": True,
}
SAMPLING = {"num_beams": 1, "max_length": 30, "do_sample": True, "top_k": 0, "temperature": 0.7, "suppress_tokens": [2]}


@pytest.mark.parametrize("config", [BEAM, SAMPLING])
def test_settings_survive_a_model_folder_and_an_export(config, tmp_path, caplog):
    generation = from_generation_config(config | IDS, "file")
    (tmp_path / "config").write_bytes(safe_yaml.dump(generation))
    stored = safe_yaml.load_mapping(tmp_path / "config")
    assert SearchOptions(**parse_generation(stored, "file")) == SearchOptions(**generation)
    assert to_generation_config(stored, SPECIAL, 99) == to_generation_config(generation, SPECIAL, 99) == config | IDS
    assert not caplog.messages


@pytest.mark.parametrize(
    ("config", "lengths"),
    [
        ({}, (0, None)),
        (BEAM, (55, 140)),
        ({"min_length": 5, "max_length": 10}, (4, 9)),
        ({"min_length": 5, "max_length": 10, "min_new_tokens": 0, "max_new_tokens": 30}, (0, 30)),
    ],
)
def test_lengths_leave_out_the_start_token_and_a_forced_end(config, lengths):
    options = SearchOptions(**from_generation_config(config, "file"))
    assert (options.min_output_length, options.max_output_length) == lengths


def test_our_own_defaults_are_exported():
    expected = {"num_beams": 5, "max_length": 101, "forced_eos_token_id": 2, "bad_words_ids": [[1]]}
    assert to_generation_config({}, SPECIAL, 99) == expected | IDS
    with pytest.raises(InputError, match="only one first token"):
        to_generation_config({"forced_tokens": [4, 5]}, SPECIAL, 99)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("eos_token_id", [2, 5]),
        ("forced_eos_token_id", 5),
        ("num_beams", 0),
        ("num_beams", "4"),
        ("max_length", 1),
        ("length_penalty", [1]),
        ("early_stopping", "soon"),
        ("bad_words_ids", [4]),
        ("suppress_tokens", [-1]),
    ],
)
def test_an_unusable_value_is_refused_by_name(key, value):
    with pytest.raises(InputError, match=f"^file: {key} must be"):
        from_generation_config(IDS | {key: value}, "file")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"sequence_bias": [[[4], 1.0]], "num_beam_groups": 2}, "num_beam_groups, sequence_bias"),
        ({"do_sample": True, "num_beams": 2}, "do_sample"),
        ({"do_sample": True, "top_p": 0.9}, "top_p"),
        ({"top_p": 0.9, "diversity_penalty": 0.0, "sequence_bias": None, "d_model": 8}, None),
    ],
)
def test_what_would_change_the_output_is_warned_of(config, named, caplog):
    from_generation_config(config, "file")
    assert [message.partition(", which")[0] for message in caplog.messages] == [f"file sets {named}"] * bool(named)
