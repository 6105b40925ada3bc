"""The memory that the supervisor lends to its workers, with both ends in one process."""

import asyncio
import fcntl
import hashlib
from pathlib import Path

import pytest

from rawserve.artifact.errors import ModelError
from rawserve.artifact.shared_memory import Lender, SharedMemory

CONTENT = b"a table"
SHA256 = hashlib.sha256(CONTENT).hexdigest()
F_SEAL_EXEC = 0x20


def as_a_worker(work):
    async def main():
        (lender := Lender()).start()
        return await asyncio.to_thread(work, SharedMemory(lender.channel))

    return asyncio.run(main())


def test_bytes_that_changed_while_they_were_copied_are_never_shared():
    def work(memory):
        with pytest.raises(ModelError, match="changed while it was loading"):
            memory.get(SHA256, [b"another, longer table"])
        return memory.get(SHA256, [CONTENT]), memory.get(SHA256, [b"never read"])

    made, joined = as_a_worker(work)
    assert made[:] == joined[:] == CONTENT


def test_a_host_that_seals_every_new_file_against_running_still_shares(monkeypatch):
    call = fcntl.fcntl
    monkeypatch.setattr(fcntl, "fcntl", lambda *given: call(*given) | F_SEAL_EXEC * (given[1] == fcntl.F_GET_SEALS))
    assert as_a_worker(lambda memory: memory.get(SHA256, [CONTENT]))[:] == CONTENT


def test_the_mapping_is_private_and_read_only_since_older_kernels_refuse_a_shared_one():
    with as_a_worker(lambda memory: memory.get(SHA256, [CONTENT])):
        lines = Path("/proc/self/maps").read_text().splitlines()
        assert {line.split()[1] for line in lines if "rawserve-tables" in line} == {"r--p"}
