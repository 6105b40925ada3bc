"""The limit on connections, which must not keep a probe out."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from rawserve.serving.errors import UnavailableError

Holder = TypeVar("Holder")

_MOST_SPARE = 512


class Seats(Generic[Holder]):
    """The open connections, each of which holds a seat.

    Up to `limit` connections are regular. One in a spare seat may only ask for health or metrics, once.
    """

    def __init__(self, max_connections: int) -> None:
        self._max_connections = self.limit = max_connections
        self._capacity = max_connections + _MOST_SPARE
        self._regular: dict[Holder, None] = {}
        self._spare: dict[Holder, int] = {}  # With how often each has been in a newcomer's way.

    def __len__(self) -> int:
        return len(self._regular) + len(self._spare)

    def __iter__(self) -> Iterator[Holder]:
        return iter([*self._regular, *self._spare])

    @property
    def free(self) -> int:
        return self._capacity - len(self)

    def fit(self, files: int) -> list[Holder]:
        """Use no more than so many files. Returns the connections that this moves to a spare seat."""
        self._capacity = min(files, self._max_connections + _MOST_SPARE)
        self.limit = min(self._max_connections, files - min(_MOST_SPARE, files // 4))
        moved = [self._regular.popitem()[0] for _ in range(len(self._regular) - self.limit)]
        self._spare.update(dict.fromkeys(moved, 0))
        return moved

    def take(self, holder: Holder) -> bool:
        """Seats a newcomer, or moves one up if it can. Returns whether its seat is regular."""
        if holder not in self._regular and len(self._regular) < self.limit:
            self._spare.pop(holder, None)
            self._regular[holder] = None
        if is_regular := holder in self._regular:
            return is_regular
        self._spare.setdefault(holder, 0)
        return False

    def ask_for_room(self) -> list[tuple[Holder, int]]:
        """Those in spare seats, each with how often it has been asked before. None, while a seat is free."""
        asked = list(self._spare.items()) if self.free <= 0 else []
        self._spare.update((holder, times + 1) for holder, times in asked)
        return asked

    def leave(self, holder: Holder) -> None:
        self._regular.pop(holder, None)
        self._spare.pop(holder, None)

    def refusal(self) -> Exception:
        cause = "--max-connections" if self.limit == self._max_connections else "the limit on open files, ulimit -n"
        return UnavailableError(f"{self.limit} connections are open ({cause}); retry later")
