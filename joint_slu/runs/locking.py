"""Share a machine with other processes: lock a directory, and respect the CPU quota."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from joint_slu.errors import InputError

TEMPORARY_FILE_PATTERN = f".{'[0-9a-f]' * 16}.part"  # as write_file_atomically names them
CGROUP = Path("/sys/fs/cgroup")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Take an exclusive lock. The operating system releases it if the process dies."""
    from filelock import FileLock, Timeout

    created = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        advice = "wait for it, or choose another --out"
        raise InputError(f"{directory} is in use by another training; {advice}") from None
    try:
        with lock:
            for path in directory.glob(TEMPORARY_FILE_PATTERN):  # left by a killed process
                path.unlink()
            yield
    finally:
        with suppress(OSError):  # after the lock is released: Windows cannot delete a locked file
            (directory / ".lock").unlink(missing_ok=True)
            for path in created:  # only if nothing was written
                path.rmdir()


def count_usable_cores() -> int:
    """Count the cores in the CPU affinity mask, capped by the container's cgroup quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, and v1
        with suppress(OSError, ValueError):  # with no quota, the file says "max" or -1
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            if quota > 0:
                return min(cores, math.ceil(quota / period))
    return cores
