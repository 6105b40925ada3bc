"""How many cores this process may really use. ONNX Runtime counts the host's, and ignores a container's quota."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([cores, *map(math.floor, _quotas(root))]))


def _quotas(root: Path) -> Iterator[float]:
    """Of this process's control group and each one above it (v2), and of a v1 hierarchy."""
    top = root / "sys/fs/cgroup"
    groups = [Path(line[4:]) for line in _read(root / "proc/self/cgroup").splitlines() if line.startswith("0::/")]
    folders = [Path(), *groups, *(above for group in groups for above in group.parents)]
    pairs = [_read(top / folder / "cpu.max").split() for folder in folders]
    pairs.append([_read(top / f"cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")])
    for pair in pairs:
        if len(pair) == 2 and all(number.isdigit() for number in pair):
            yield int(pair[0]) / int(pair[1])


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
