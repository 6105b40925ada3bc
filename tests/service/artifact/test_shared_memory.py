import asyncio
import hashlib

import pytest

from rawserve.artifact.errors import ModelError
from rawserve.artifact.shared_memory import Lender, SharedMemory

CONTENT = b"a table"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def test_bytes_that_changed_while_they_were_copied_are_never_shared():
    async def main():
        (lender := Lender()).start()
        memory = SharedMemory(lender.channel)
        with pytest.raises(ModelError, match="changed while it was loading"):
            await asyncio.to_thread(memory.get, SHA256, [b"another, longer table"])
        made = await asyncio.to_thread(memory.get, SHA256, [CONTENT])
        joined = await asyncio.to_thread(memory.get, SHA256, [b"never read"])
        assert made[:] == joined[:] == CONTENT

    asyncio.run(main())
