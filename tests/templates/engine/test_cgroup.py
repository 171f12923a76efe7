import subprocess

import pytest

from tokc.compiler.c_layout import TEMPLATES

PROGRAM = """
#include "engine/os/cgroup.h"
int main(int count, char **arguments) {
    return count != 3 || printf("%td", (ptrdiff_t)read_cpu_quota(arguments[1], arguments[2])) < 0;
}
"""
UNLIMITED = -1


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cgroup") / "read_quota"
    subprocess.run(
        ["cc", "-Wall", "-Werror", f"-I{TEMPLATES}", "-xc", "-", "-o", path], input=PROGRAM, text=True, check=True
    )
    return path


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, 2),
        ("0::/\n", {"cpu.max": "max 100000"}, UNLIMITED),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "50000 100000"}, 1),
        ("0::/not/mounted\n", {"cpu.max": "400000 100000"}, 4),
        ("2:cpuset:/b\n1:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "500", "cpu/a/cpu.cfs_period_us": "100"}, 5),
        ("2:cpuset:/a\n1:cpu:/b\n", {"cpu/a/cpu.cfs_quota_us": "500", "cpu/a/cpu.cfs_period_us": "100"}, UNLIMITED),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, UNLIMITED),
    ],
)
def test_the_quota_is_the_minimum_over_a_group_and_its_ancestors(program, tmp_path, membership, files, expected):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert int(subprocess.check_output([program, tmp_path / "membership", tmp_path])) == expected
