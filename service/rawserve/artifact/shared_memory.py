"""Memory that the workers of one service share, and find by its content. Linux only.

Each piece is a sealed file with no name, so it cannot change, needs no mount, and ends with the last process that has
it. A worker holds a *lease* on it, which is a socket to the supervisor, and so also ends when the worker is killed.
"""

import asyncio
import hashlib
import os
import socket
import sys
import weakref
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from mmap import mmap

from rawserve.artifact.errors import ModelError

if sys.platform != "win32":
    import fcntl
    from mmap import MAP_PRIVATE, PROT_READ

_DIGEST_BYTES = 64


class SharedMemory:
    """A worker's end of the channel."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def get(self, sha256: str, content: Iterable[bytes]) -> mmap:
        """The bytes with this hash. `content` is read only if no worker has them yet."""
        with ExitStack() as on_failure:
            lease, theirs = socket.socketpair()
            on_failure.enter_context(lease)
            with theirs:
                socket.send_fds(self._channel, [sha256.encode()], [theirs.fileno()])
            _, descriptors, _, _ = socket.recv_fds(lease, 1, 1, socket.MSG_CMSG_CLOEXEC)
            if not descriptors:
                raise ModelError("the supervisor has no shared memory for it; too many files may be open")
            try:
                memory = _map(descriptors[0], sha256, content)
            finally:
                os.close(descriptors[0])
            lease.send(b".")
            weakref.finalize(memory, on_failure.pop_all().close)
        return memory


def _map(descriptor: int, sha256: str, content: Iterable[bytes]) -> mmap:
    """Fills the piece, unless a worker has. Under `vm.memfd_noexec`, even an empty one has a seal of another kind."""
    if not fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_WRITE:
        with open(descriptor, "wb", closefd=False) as file:
            file.truncate(file.seek(0))  # Another worker may have failed half way.
            digest = hashlib.sha256()
            for chunk in content:
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != sha256:
            raise ModelError("it changed while it was loading")
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    # Older kernels refuse any shared mapping of a sealed file. A private, read-only one shares its pages too.
    return mmap(descriptor, 0, MAP_PRIVATE, PROT_READ)


class _Piece:
    def __init__(self) -> None:
        self.descriptor = os.memfd_create("rawserve-tables", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        self.filling = asyncio.Lock()
        weakref.finalize(self, os.close, self.descriptor)


class Lender:
    """The supervisor's end. It keeps each piece while a worker has a lease on it. Workers inherit `channel`."""

    def __init__(self) -> None:
        self._requests, self.channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._pieces = weakref.WeakValueDictionary[bytes, _Piece]()
        self._leases: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        asyncio.get_running_loop().add_reader(self._requests, self._accept)

    def _accept(self) -> None:
        sha256, descriptors, _, _ = socket.recv_fds(self._requests, _DIGEST_BYTES, 1, socket.MSG_CMSG_CLOEXEC)
        for descriptor in descriptors:
            self._leases.add(task := asyncio.create_task(self._lend(sha256, socket.socket(fileno=descriptor))))
            task.add_done_callback(self._leases.discard)

    async def _lend(self, sha256: bytes, lease: socket.socket) -> None:
        """One worker at a time may fill a piece. It sends a byte when the piece is sealed."""
        loop = asyncio.get_running_loop()
        with lease, suppress(OSError):
            lease.setblocking(False)
            piece = self._pieces[sha256] = self._pieces.get(sha256) or _Piece()
            async with piece.filling:
                socket.send_fds(lease, [b"."], [piece.descriptor])
                await loop.sock_recv(lease, 1)
            await loop.sock_recv(lease, 1)
