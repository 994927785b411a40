"""The cores and memory that this process may use. A container sees its host's, and is granted fewer."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

SYSTEM = Path("/")


def lines_of(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").splitlines()
    except OSError:
        return []


def limits_in(folder: Path, *names: str) -> list[int]:
    """The positive numbers in these files. `max` and -1 mean no limit."""
    words = [word for name in names for line in lines_of(folder / name) for word in line.split()]
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def cgroups(controller: str, system: Path) -> Iterator[Path]:
    """The folders of this process's control group and of those around it, since each one's limit binds.

    Version 1 has a tree for each controller. Version 2 has one, whose controller is named "".
    """
    own: dict[str, PurePosixPath] = {}
    for line in lines_of(system / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    yield system / "sys/fs/cgroup"  # where a container finds its own
    for line in lines_of(system / "proc/self/mountinfo"):
        _, _, _, mounted_group, mount_point, *_, kind, _, options = line.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            group = own.get("" if kind == "cgroup2" else controller, PurePosixPath())
            is_within = group.is_relative_to(mounted_group) and ".." not in group.parts
            below = group.relative_to(mounted_group) if is_within else PurePosixPath()
            yield from (system / mount_point.lstrip("/") / each for each in (below, *below.parents))


def usable_cores(system: Path = SYSTEM) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in cgroups("cpu", system):
        match limits_in(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(system: Path = SYSTEM) -> int:
    """In bytes. Past memory.high a process is not killed, but it crawls."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in cgroups("memory", system):
        limits += limits_in(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(limits)
