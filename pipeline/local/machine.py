"""How many workers this machine allows, inside a container's limits too."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

WORKER_BYTES = 600_000_000


def _limits(root: Path, membership: Path, *names: str) -> Iterator[list[str]]:
    """The content of each such file in our control group and those above it."""
    folders = {root}
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = root / controllers / group.lstrip("/")
            folders |= {folder for folder in (own, *own.parents) if folder.is_relative_to(root)}
    for folder in folders:
        with suppress(OSError):
            yield [word for name in names for word in (folder / name).read_text().split()]


def cores(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *_limits(root, membership, "cpu.max"),
        *_limits(root, membership, "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([allowed, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def memory(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    limits = [*_limits(root, membership, "memory.max"), *_limits(root, membership, "memory.limit_in_bytes")]
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *(int(limit) for (limit,) in limits if limit.isdigit())])


def worker_limit() -> int:
    """One worker's worth of memory is left for the launcher and the runner."""
    return max(1, min(cores(), memory() // WORKER_BYTES - 1))
