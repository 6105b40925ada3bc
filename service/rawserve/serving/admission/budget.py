"""A bound on the bytes that a worker holds for its clients, shared so that one model cannot take them all."""

from collections import Counter

from rawserve.serving.errors import UnavailableError
from rawserve.signature.limits import over_limit

SMALL_BYTES = 2**16
"""A connection may always hold this much, uncounted, so that small requests pass however full a budget is."""
_OWN_SHARES = 16


class Budget:
    """A limit on bytes, which owners share.

    Past the `limit`, an owner may still fill a sixteenth of it. A reservation that is alone may be of any size.
    """

    def __init__(self, limit: int, refusal: str) -> None:
        self.limit = limit
        self.total = 0
        self._refusal = refusal
        self._held: Counter[str] = Counter()

    def check(self, owner: str, size: int, held: int = 0) -> None:
        """Refuses a reservation of this size, of which the owner has `held` some already."""
        more = size - held
        is_over = self.total + more > self.limit and self._held[owner] + more > self.limit // _OWN_SHARES
        if is_over and size > SMALL_BYTES and self.total > held:
            raise UnavailableError(f"overloaded: {self._refusal}; retry later")

    def add(self, owner: str, more: int) -> None:
        self.total += more
        self._held[owner] += more


class Reservation:
    """What one request holds of a budget."""

    __slots__ = ("_budget", "_owner", "_size")

    def __init__(self, budget: Budget, owner: str) -> None:
        self._budget, self._owner, self._size = budget, owner, 0

    def acquire(self, size: int) -> None:
        """Raises `UnavailableError` unless there is room for the reservation to be this large."""
        if size > self._size:
            self._budget.check(self._owner, size, self._size)
        self.set(size)

    def set(self, size: int) -> None:
        """For bytes that exist already."""
        size = size if size > SMALL_BYTES else 0
        self._budget.add(self._owner, size - self._size)
        self._size = size

    def release(self) -> None:
        self.set(0)


class Upload:
    """A body that arrives in pieces, within the limit on one body and the budget for all of them.

    `declared` is the length that its headers give, or 0. A body that is hopeless by that alone is refused at once.
    """

    __slots__ = ("_body", "_max_bytes", "_reservation")

    def __init__(self, budget: Budget, owner: str, max_bytes: int, declared: int = 0) -> None:
        check_body_size(declared, max_bytes)
        budget.check(owner, declared)
        self._body, self._max_bytes, self._reservation = bytearray(), max_bytes, Reservation(budget, owner)

    def add(self, piece: bytes) -> None:
        check_body_size(size := len(self._body) + len(piece), self._max_bytes)
        self._reservation.acquire(size)
        self._body += piece

    def finish(self, last_piece: bytes) -> bytes:
        """The whole body, which counts against the budget until `release`."""
        check_body_size(size := len(self._body) + len(last_piece), self._max_bytes)
        self._reservation.set(size)
        earlier, self._body = self._body, bytearray()
        return b"".join((earlier, last_piece)) if earlier else last_piece

    def release(self) -> None:
        self._reservation.release()


def check_body_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise over_limit(f"the body has at least {size} bytes", max_bytes, "max_body_bytes")
