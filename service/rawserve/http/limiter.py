"""The limit on connections, which must not keep a probe out."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from rawserve.serving.errors import UnavailableError

Connection = TypeVar("Connection")

_MOST_OVERFLOW = 512


class ConnectionLimiter(Generic[Connection]):
    """The open connections. Up to `limit` are regular. One in the overflow may only ask for health or metrics, once."""

    def __init__(self, max_connections: int) -> None:
        self._max_connections = self.limit = max_connections
        self._capacity = max_connections + _MOST_OVERFLOW
        self._regular: dict[Connection, None] = {}
        self._overflow: dict[Connection, int] = {}  # With how often each has been in a newcomer's way.

    def __len__(self) -> int:
        return len(self._regular) + len(self._overflow)

    def __iter__(self) -> Iterator[Connection]:
        return iter([*self._regular, *self._overflow])

    @property
    def free(self) -> int:
        return self._capacity - len(self)

    def fit(self, files: int) -> None:
        """Uses no more than so many files. That may move the newest connections to the overflow."""
        self._capacity = min(files, self._max_connections + _MOST_OVERFLOW)
        self.limit = min(self._max_connections, files - min(_MOST_OVERFLOW, files // 4))
        while len(self._regular) > self.limit:
            self._overflow[self._regular.popitem()[0]] = 0

    def add(self, connection: Connection) -> bool:
        """Takes a newcomer, or moves one out of the overflow if there is room. Returns whether it is regular."""
        if connection in self._regular:
            return True
        if is_regular := len(self._regular) < self.limit:
            self._overflow.pop(connection, None)
            self._regular[connection] = None
        else:
            self._overflow.setdefault(connection, 0)
        return is_regular

    def eviction_candidates(self) -> list[tuple[Connection, int]]:
        """Those in the overflow, each with how often it has been listed before. None, while there is room."""
        listed = list(self._overflow.items()) if self.free <= 0 else []
        self._overflow.update((connection, times + 1) for connection, times in listed)
        return listed

    def remove(self, connection: Connection) -> None:
        self._regular.pop(connection, None)
        self._overflow.pop(connection, None)

    def refusal(self) -> Exception:
        cause = "--max-connections" if self.limit == self._max_connections else "the limit on open files, ulimit -n"
        return UnavailableError(f"{self.limit} connections are open ({cause}); retry later")
