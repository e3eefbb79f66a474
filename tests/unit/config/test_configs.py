import pytest

from sockeye_lite import InputError
from sockeye_lite.config.layers import Layers, presets
from sockeye_lite.config.plan import Plan
from sockeye_lite.core import safe_yaml


def read(tmp_path, text):
    (tmp_path / "config").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Layers.read({"config": tmp_path / "config"}).values()


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_unquoted_values_mean_what_the_flag_means(tmp_path, encode):
    text = "initial-learning-rate: 1e-3\ntransformer_preprocess: n\nnum-layers: 3:3\nno_bucketing: yes\nseed: 010\n"
    assert read(tmp_path, encode(text)) == {
        "initial_learning_rate": 0.001,
        "transformer_preprocess": ("n", "n"),
        "num_layers": (3, 3),
        "no_bucketing": True,
        "seed": 10,
    }


BILLION_LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2\n", "line 2: 'seed' is given twice"),
        ("batch-size: 1\nbatch_size: 2\n", "'batch_size' is given twice"),
        ("bach-size: 1\n", "Did you mean batch-size"),
        ("batch-size: many\n", "--batch-size takes a whole number, not 'many'"),
        ("dropout: 1.5\n", "--dropout must be below 1"),
        ("dropout: .nan\n", "--dropout takes a number"),
        ("optimizer: adamm\n", "Did you mean adam"),
        ("seed: {a: b}\n", "--seed takes a plain value"),
        ("- seed\n", "key: value"),
        ("seed: [1\n", "line 2"),
        (b"seed: 1\noutput: caf\xe9\n", "line 2: not UTF-8"),
        ("seed: !!python/object/apply:os.getpid []\n", "Python objects are never loaded"),
        ("seed: &a [*a]\n", "contains itself"),
        pytest.param("seed: " + "[" * 100_000, "limit of 32 levels", id="deep"),
        pytest.param(BILLION_LAUGHS, "limit of 50,000 values", id="aliased"),
        pytest.param("# " + "x" * safe_yaml.MAX_BYTES, "larger than 262,144 bytes", id="large"),
    ],
)
def test_bad_yaml_is_refused_by_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"config.*{message}"):
        read(tmp_path, text)


NEEDS = {"adapt": {"params": "/parent"}}


@pytest.mark.parametrize("name", presets())
def test_each_preset_resolves_without_a_warning_and_survives_being_recorded(tmp_path, caplog, name):
    plan = Plan.resolve(Layers.read({"config": name, **NEEDS.get(name, {})}).values(), {})
    again = Plan.resolve(read(tmp_path, safe_yaml.dump(plan.recorded())), {})
    assert again == plan
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_a_change_to_what_was_read_does_not_reach_the_next_reader():
    safe_yaml.parse_mapping(b"sizes: [1]", "file")["sizes"].append("2")
    assert safe_yaml.parse_mapping(b"sizes: [1]", "file") == {"sizes": ["1"]}
