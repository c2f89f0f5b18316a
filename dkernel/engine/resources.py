"""The memory that this process may still take: that of its host, container or batch job."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: For each controller's name in the membership file (none in version 2): its folder, the file of
#: its limit, and the lines of its statistics that count memory which cannot be given back.
_CONTROLLERS = {
    "": ("", "memory.max", ("anon", "shmem")),
    "memory": ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def _left_in_cgroups() -> Iterator[int]:
    """A batch system limits a group above the process's own, which dask does not look at."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller not in _CONTROLLERS:
            continue
        root, limit_file, held = _CONTROLLERS[controller]
        own = Path(path.lstrip("/"))
        for folder in (CGROUPS / root / group for group in (own, *own.parents)):
            with suppress(OSError, ValueError):  # The group is not visible, or has no limit.
                limit = int((folder / limit_file).read_text())
                counts = map(str.split, (folder / "memory.stat").read_text().splitlines())
                yield limit - sum(int(count) for name, count in counts if name in held)


def _left_in_rlimits() -> Iterator[int]:
    if sys.platform == "win32":
        return
    import resource

    import psutil

    used = psutil.Process().memory_info()
    kinds = {
        resource.RLIMIT_AS: used.vms,
        resource.RLIMIT_DATA: getattr(used, "data", used.rss),
        resource.RLIMIT_RSS: used.rss,
    }
    for kind, taken in kinds.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - taken


def resident_memory() -> int:
    import psutil

    return psutil.Process().memory_info().rss


def free_memory() -> int:
    import psutil

    host = psutil.virtual_memory().available
    return max(0, min([host, *_left_in_cgroups(), *_left_in_rlimits()]))
