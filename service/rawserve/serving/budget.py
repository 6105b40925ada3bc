"""A bound on the bytes that a worker holds for its clients, shared so that one model cannot take them all."""

from collections import Counter

from rawserve.serving.errors import UnavailableError

SMALL_BYTES = 2**16
"""A connection may always hold this much, uncounted, so that small requests pass however full a budget is."""
_OWN_SHARES = 16


class Budget:
    """A limit on bytes, which owners share.

    Past the `limit`, an owner may still fill a sixteenth of it. A claim that is alone may be of any size.
    """

    def __init__(self, limit: int, refusal: str) -> None:
        self.limit = limit
        self.total = 0
        self._refusal = refusal
        self._held: Counter[str] = Counter()

    def check(self, owner: str, size: int, held: int = 0) -> None:
        """Refuses a claim of this size, of which the owner has `held` some already."""
        more = size - held
        is_over = self.total + more > self.limit and self._held[owner] + more > self.limit // _OWN_SHARES
        if is_over and size > SMALL_BYTES and self.total > held:
            raise UnavailableError(f"overloaded: {self._refusal}; retry later")

    def add(self, owner: str, more: int) -> None:
        self.total += more
        self._held[owner] += more


class Claim:
    """What one request holds of a budget."""

    __slots__ = ("_budget", "_owner", "_size")

    def __init__(self, budget: Budget, owner: str) -> None:
        self._budget, self._owner, self._size = budget, owner, 0

    def ask(self, size: int) -> None:
        """Raises `UnavailableError` unless there is room for the claim to be this large."""
        if size > self._size:
            self._budget.check(self._owner, size, self._size)
        self.set(size)

    def set(self, size: int) -> None:
        """For bytes that exist already. 0 gives everything back."""
        size = size if size > SMALL_BYTES else 0
        self._budget.add(self._owner, size - self._size)
        self._size = size
