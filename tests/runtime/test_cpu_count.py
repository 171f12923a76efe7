"""The CPU count under cgroup limits."""

import os

import pytest

from tokc import cpu_count


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ("0::/job/step", {"cpu.max": "800000 100000", "job/step/cpu.max": "50000 100000"}, 1),
        ("0::/path/on/the/host", {"cpu.max": "200000 100000"}, 2),
        (
            "5:cpuset:/other\n4:cpu,cpuacct:/job/step",
            {
                "cpu/job/cpu.cfs_quota_us": "600000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/job/step/cpu.cfs_quota_us": "-1",
                "cpu/job/step/cpu.cfs_period_us": "100000",
            },
            6,
        ),
        (None, {}, 64),
    ],
)
def test_smallest_quota_applies(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cpu_count, "_MEMBERSHIP_FILE", tmp_path / "membership")
    monkeypatch.setattr(cpu_count, "_CGROUP_MOUNT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    assert cpu_count.count_usable_cpus() == expected
