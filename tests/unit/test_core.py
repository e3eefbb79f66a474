import pytest

from sockeye_lite import InputError, RunError
from sockeye_lite.cli.flags import presets, read_config
from sockeye_lite.core import backend, safe_yaml
from sockeye_lite.core.workers import cgroup_quotas
from sockeye_lite.training import run_options


def read(tmp_path, text):
    (tmp_path / "config").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_config(tmp_path / "config", run_options.all_groups())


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


@pytest.mark.parametrize("name", presets())
def test_each_preset_resolves_without_a_warning_and_survives_being_recorded(tmp_path, caplog, name):
    args = run_options.resolve(read_config(presets()[name], run_options.all_groups()), {})
    again = run_options.resolve(read(tmp_path, safe_yaml.dump(run_options.recorded(args))), {})
    assert vars(again) == vars(args)
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_dropout_sets_the_main_one_and_clears_those_not_given():
    args = run_options.resolve({"dropout": 0.3, "transformer_dropout_act": 0.2}, {})
    assert (args.transformer_dropout_prepost, args.transformer_dropout_attention, args.transformer_dropout_act) == (
        0.3,
        0,
        0.2,
    )


@pytest.mark.parametrize(
    "given", [{"muon_steps": 2}, {"weight_tying_type": "src_trg"}, {"gradient_clipping_threshold": 2.0}]
)
def test_a_flag_without_effect_gets_a_warning(caplog, given):
    run_options.resolve(given, {})
    assert f"--{min(given).replace('_', '-')} has no effect" in caplog.text


def test_quotas_of_both_cgroup_versions_and_of_parents_count(tmp_path):
    contents = {
        "membership": "0::/job/step\n3:cpu,cpuacct:/old\n",
        "job/cpu.max": "250000 100000",
        "job/step/cpu.max": "max 100000",
        "cpu/old/cpu.cfs_quota_us": "700000",
        "cpu/old/cpu.cfs_period_us": "100000",
    }
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert sorted(cgroup_quotas(tmp_path / "membership", tmp_path)) == [3, 7]


def test_a_missing_system_library_says_what_to_install(monkeypatch):
    def fail(_name):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(backend.importlib, "import_module", fail)
    monkeypatch.setattr(backend.platform, "machine", lambda: "x86_64")
    with pytest.raises(RunError, match=r"libgomp\.so\.1.*apt-get install libgomp1"):
        backend._mxnet.__wrapped__()
