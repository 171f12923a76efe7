"""The number of CPUs that this process can use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_MOUNT = Path("/sys/fs/cgroup")


def count_usable_cpus() -> int:
    """The size of the affinity mask, or the smallest CPU quota of the process's cgroup and its ancestors if lower."""
    return min([os.process_cpu_count() or 1, *_read_cgroup_quotas()])


def _read_cgroup_quotas() -> Iterator[int]:
    """Each quota that applies to this process, in CPUs, rounded up.

    A container may mount its own cgroup as the root while the membership file gives the host's path. The directories
    on that path are then absent, and the quota is found at the root.
    """
    try:
        memberships = os.fsdecode(_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, cgroup_path = membership.split(":", 2)
        if not controllers:  # cgroup v2
            root, file_names = _CGROUP_MOUNT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, file_names = _CGROUP_MOUNT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        cgroup = Path(cgroup_path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # The files are absent, or the quota is "max".
                quota, period = map(int, " ".join((root / directory / name).read_text() for name in file_names).split())
                if quota > 0:
                    yield math.ceil(quota / period)
