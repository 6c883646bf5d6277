"""The cores and memory that this process may use, which in a container or a Slurm job are not the machine's."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@cache
def usable_cores() -> int:
    import loky

    return loky.cpu_count()


def free_memory() -> int:
    """In bytes."""
    import psutil

    return max(0, min([psutil.virtual_memory().available, *_room_in_cgroups()]))


def _room_in_cgroups() -> Iterator[int]:
    """Any ancestor may set the limit. Cached files count as used, but give way."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                root, limit, used = CGROUPS, "memory.max", "anon"
            elif "memory" in controllers.split(","):  # version 1
                root, limit, used = CGROUPS / "memory", "memory.limit_in_bytes", "total_rss"
            else:
                continue
            inner = Path(group.lstrip("/"))
            for folder in (root / each for each in [inner, *inner.parents]):
                with suppress(OSError, ValueError):  # no such group here, or a limit of "max"
                    usage = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                    yield int((folder / limit).read_text()) - int(usage.get(used, 0))
