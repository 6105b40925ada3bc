"""The reply that a connection is writing, for as long as its client takes to read it."""

import asyncio
import socket
from contextlib import suppress

from rawserve.serving.admission.budget import SMALL_BYTES, Reservation
from rawserve.serving.jobs import Body

_REPLY_BEGINNING = b"HTTP/1.1 "
_SLICE_BYTES = 2 * SMALL_BYTES
"""A TLS transport would encrypt a whole body at once, and say nothing of holding it."""


class Outgoing:
    """The writing side of a connection.

    `blocked_since` is set while the transport takes no more. A large body, and its reservation, wait here until then.
    """

    __slots__ = ("_is_full", "_rest", "_room", "_then_close", "_written_ahead", "blocked_since", "transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.blocked_since: float | None = None
        self._is_full = False
        self._rest: memoryview | None = None
        self._room: Reservation | None = None
        self._then_close: bool | None = None
        self._written_ahead = 0
        transport.set_write_buffer_limits(SMALL_BYTES)

    def write(self, data: bytes) -> None:
        """Only a refusal that ends the connection can come while a body waits. It is dropped, to leave that whole."""
        if not self._rest and not self.transport.is_closing():
            self.transport.write(data[self._written_ahead :] if self._written_ahead else data)
        self._written_ahead = 0

    def write_large(self, start: bytes, body: Body, room: Reservation) -> None:
        room.set(len(body))
        self.write(start)
        self._rest, self._room = memoryview(body), room
        self._flush()

    def pause(self, now: float) -> None:
        self._is_full = True
        if self.blocked_since is None:
            self.blocked_since = now

    def resume(self) -> None:
        self._is_full = False
        self._flush()

    def close(self, linger: bool) -> None:
        """Once the reply has gone. With `linger`, only our own side is closed."""
        self._then_close = linger
        self._flush()

    def drop(self) -> None:
        """The connection is lost."""
        self._rest, self._then_close = None, None
        self.resume()

    def is_client_gone(self, may_write: bool) -> bool:
        """A client that has left looks like one that has only closed its own side, until it is sent something.

        So it gets the bytes that every reply begins with, unless its reply has begun. One that has left answers with a
        reset, which the next call finds.
        """
        if self.transport.is_closing():
            return True
        if may_write and not self._written_ahead:
            self.transport.write(_REPLY_BEGINNING)
            self._written_ahead = len(_REPLY_BEGINNING)
        return bool(self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _flush(self) -> None:
        while self._rest and not self._is_full and not self.transport.is_closing():
            piece, self._rest = self._rest[:_SLICE_BYTES], self._rest[_SLICE_BYTES:]
            self.transport.write(piece)
        if self._is_full:
            return
        if self._room is not None:
            self._room.release()
        linger, self._then_close = self._then_close, None
        self._rest = self._room = self.blocked_since = None
        if linger is False:
            self.transport.close()
        elif linger and not self.transport.is_closing() and self.transport.can_write_eof():
            with suppress(OSError):
                self.transport.write_eof()
