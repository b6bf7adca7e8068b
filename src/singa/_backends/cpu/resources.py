"""The cores and memory that this process may really use."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the cores, the affinity mask and the cgroup quotas, but at least 1."""
    limits = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    for folder in _cgroups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            numbers = _numbers(folder, names)
            if len(numbers) == 2:
                limits.append(numbers[0] // numbers[1])
    return max(min(limits), 1)


@cache
def usable_memory(root: Path = Path("/")) -> float:
    """The bytes of memory in the machine or the cgroup; infinity where the system does not say."""
    limits = [float("inf")]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for folder in _cgroups(root, "memory"):
        limits += _numbers(folder, ["memory.max", "memory.limit_in_bytes"])
    return min(limits)


@cache
def second_cache(root: Path = Path("/")) -> int:
    """The bytes in a core's L2 cache; 512 KiB where the system does not say."""
    size = _text(root / "sys/devices/system/cpu/cpu0/cache/index2/size").strip().removesuffix("K")
    return 1024 * (int(size) if size.isdecimal() else 512)


def check_room(nbytes: int, used: int = 0) -> None:
    """Raise `MemoryError` now, where the system would promise the memory and kill us later."""
    if nbytes + used > usable_memory():
        held = f", and tensors already hold {used / 2**30:.1f}" if used else ""
        raise MemoryError(
            f"Cannot allocate {nbytes / 2**30:,.1f} GiB: this process may use "
            f"{usable_memory() / 2**30:.1f} GiB{held}. Use a smaller tensor or batch."
        )


def _cgroups(root: Path, controller: str) -> list[Path]:
    """The folders of this process's cgroups and their parents, whose limits all apply."""
    folders = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            folders += [root / "sys/fs/cgroup" / controllers / p for p in (own, *own.parents)]
    return folders


def _numbers(folder: Path, names: list[str]) -> list[int]:
    """The numbers in these files. "max" and -1, which mean no limit, are left out."""
    return [
        int(word) for name in names for word in _text(folder / name).split() if word.isdecimal()
    ]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
