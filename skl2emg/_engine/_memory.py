"""Refusing work that cannot fit in memory.

The machine's free memory is only one bound. A container or a batch scheduler adds a control
group, whose processes are killed at its limit, and ``ulimit`` bounds the address space.
"""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

# Asking the system costs as much as describing a small image.
_ALWAYS_FITS = 2**26

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUP_ROOT = Path("/sys/fs/cgroup")


class _GroupFiles(NamedTuple):
    """Where one version of Linux's control groups reports on memory."""

    mount: str
    limit: str
    usage: str
    page_cache: tuple[str, str]
    """The entries of memory.stat that count as usage, but that the kernel reclaims on demand."""


_VERSION_1 = _GroupFiles(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_VERSION_2 = _GroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def _own_groups() -> Iterator[tuple[Path, _GroupFiles]]:
    """Yield the folders of this process's memory groups and of their ancestors, which bind too."""
    lines = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _VERSION_1 if controllers else _VERSION_2
        group = PurePosixPath(name.lstrip("/"))
        # A container may be told its name on the host, yet find its own group at the top.
        for ancestor in (group, *group.parents):
            yield _GROUP_ROOT / files.mount / ancestor, files


def _left_in_groups() -> Iterator[int]:
    for folder, files in _own_groups():
        try:
            limit = int((folder / files.limit).read_text())
            usage = int((folder / files.usage).read_text())
            lines = (folder / "memory.stat").read_text().splitlines()
        except (OSError, ValueError):  # The group is not mounted here, or its limit is "max".
            continue
        statistics = dict(line.split() for line in lines)
        reclaimable = sum(int(statistics.get(name, 0)) for name in files.page_cache)
        yield limit - usage + reclaimable


def _left_under_ulimits() -> Iterator[int]:
    if not hasattr(psutil, "RLIMIT_AS"):  # Windows has no such limits, and macOS ignores them.
        return
    process = psutil.Process()
    used = process.memory_info()
    for resource, usage in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - usage


def available_memory() -> int:
    """Return the bytes that this process can still take, under every limit that applies to it."""
    bounds = [psutil.virtual_memory().available, *_left_in_groups(), *_left_under_ulimits()]
    return max(min(bounds), 0)


def check_fits(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse, before any work is done, a result that is larger than the available memory."""
    if n_bytes <= _ALWAYS_FITS:
        return
    available = available_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB is "
            f"available. {remedy}"
        )
