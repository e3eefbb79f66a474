from sockeye_lite.core.workers import cgroup_quotas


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
