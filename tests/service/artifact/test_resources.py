import math

import pytest

from rawserve.artifact.resources import spare_memory

HOST = {"proc/meminfo": "MemTotal: 900 kB\nMemAvailable:    500 kB\n", "proc/self/cgroup": "0::/pod/box\n"}
GROUP = "sys/fs/cgroup/"


@pytest.mark.parametrize(
    ("files", "spare"),
    [
        ({}, math.inf),
        (HOST | {GROUP + "pod/box/memory.max": "max\n", GROUP + "pod/box/memory.current": "70\n"}, 512_000),
        (
            HOST
            | {
                GROUP + "pod/memory.max": "1000\n",
                GROUP + "pod/memory.current": "900\n",
                GROUP + "pod/memory.stat": "anon 600\nfile 300\ninactive_file 200\nactive_file 50\n",
            },
            350,
        ),
        (
            {
                GROUP + "memory/memory.limit_in_bytes": "1000\n",
                GROUP + "memory/memory.usage_in_bytes": "900\n",
                GROUP + "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
            },
            300,
        ),
    ],
)
def test_spare_memory_is_the_least_of_the_hosts_and_any_containers(tmp_path, files, spare):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert spare_memory(tmp_path) == spare
