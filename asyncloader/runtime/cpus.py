"""How many CPUs this process may use."""

import functools
import math
import os
from pathlib import Path


@functools.cache
def usable_cpus() -> int:
    """The CPUs in the process's affinity mask, capped by its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = cgroup_quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    return max(1, math.ceil(min(count or 1, quota)))


def cgroup_quota(root: Path, membership: Path) -> float:
    """The tightest CPU quota on the process's control group and its parents."""
    limits = [_words(root / "cpu/cpu.cfs_quota_us") + _words(root / "cpu/cpu.cfs_period_us")]
    group = next((Path(w[4:]) for w in _words(membership) if w.startswith("0::/")), Path())
    limits += [_words(root / folder / "cpu.max") for folder in (group, *group.parents)]
    return min(
        (int(limit[0]) / int(limit[1]) for limit in limits if limit and limit[0].isdigit()),
        default=math.inf,
    )


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
