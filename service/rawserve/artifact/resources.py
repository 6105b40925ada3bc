"""How many cores and how much memory this process may really use, which in a container is less than the host has."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.floor, _quotas(root))]))


def spare_memory(root: Path = Path("/")) -> float:
    """The bytes that it can still take, counting cached files as free. It is infinite where the system does not say."""
    spare = [1024 * kilobytes for kilobytes in _numbers(root / "proc/meminfo", "MemAvailable:")]
    version_1 = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
    version_2 = [(folder, "memory.max", "memory.current", "") for folder in _groups(root)]
    for folder, limit, used, prefix in [version_1, *version_2]:
        cached = sum(_numbers(folder / "memory.stat", f"{prefix}(?:in)?active_file"))
        spare += [most - sum(_numbers(folder / used)) + cached for most in _numbers(folder / limit)]
    return min(spare, default=math.inf)


def _groups(root: Path) -> list[Path]:
    """The folders of this process's control group and each one above it, in cgroup v2."""
    groups = [Path(line[4:]) for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::/")]
    folders = [Path(), *groups, *(above for group in groups for above in group.parents)]
    return [root / "sys/fs/cgroup" / folder for folder in folders]


def _numbers(path: Path, name: str = "") -> list[int]:
    return list(map(int, re.findall(rf"^{name} *(\d+)", _read(path), re.MULTILINE)))


def _quotas(root: Path) -> Iterator[float]:
    top = root / "sys/fs/cgroup"
    pairs = [_read(folder / "cpu.max").split() for folder in _groups(root)]
    pairs.append([_read(top / f"cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")])
    for pair in pairs:
        if len(pair) == 2 and all(number.isdigit() for number in pair):
            yield int(pair[0]) / int(pair[1])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
