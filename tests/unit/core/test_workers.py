import pytest

from sockeye_lite import InputError
from sockeye_lite.core import backend
from sockeye_lite.core.workers import DeviceOptions, cgroup_memory_limits, cgroup_quotas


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


def test_memory_limits_of_both_cgroup_versions_are_found(tmp_path):
    (tmp_path / "membership").write_text("0::/job/step\n")
    for name, limit in {
        "job/step/memory.max": "max",
        "job/memory.max": "500",
        "memory/memory.limit_in_bytes": "70",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(limit + "\n")
    assert sorted(cgroup_memory_limits(tmp_path / "membership", tmp_path)) == [70, 500]


@pytest.mark.parametrize(
    ("gpus", "asked", "by_rank"),
    [(4, -1, [[0], [1], [2]]), (4, -2, [[0, 1], [2, 3]]), (1, -1, [[0], [0]]), (4, 3, [[3], [3]])],
)
def test_ranks_on_one_host_take_the_gpus_in_turn(monkeypatch, gpus, asked, by_rank):
    monkeypatch.setattr(backend, "visible_gpus", lambda: gpus)
    for rank, numbers in enumerate(by_rank):
        assert DeviceOptions(device_ids=asked).chosen(rank).contexts() == list(map(backend.mx.gpu, numbers))


@pytest.mark.parametrize("use_cpu", [False, True])
def test_falling_back_to_the_cpu_is_logged_once(monkeypatch, caplog, use_cpu):
    monkeypatch.setattr(backend, "visible_gpus", lambda: 0)
    with caplog.at_level("INFO", "sockeye_lite"):
        assert DeviceOptions(threads=1, use_cpu=use_cpu).chosen().contexts() == [backend.mx.cpu(0)]
    assert caplog.text.count("the CPU is used") == (not use_cpu)


@pytest.mark.parametrize("options", [{"threads": 100000}, {"device_ids": list(range(2000))}, {"device_ids": -(10**20)}])
def test_absurd_numbers_of_devices_are_refused(options):
    with pytest.raises(InputError, match="1024"):
        DeviceOptions(**options)
