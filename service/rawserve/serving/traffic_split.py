"""Which of a model's live versions a request goes to."""

import random
from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

from rawserve._core import Rendezvous


class TrafficSplit:
    """Picks one of the `versions` that have a share."""

    def __init__(self, model: str, shares: Mapping[str, float]) -> None:
        self.versions = [version for version, share in shares.items() if share]
        self._bounds = list(accumulate(shares[version] for version in self.versions[:-1]))
        self._by_key = Rendezvous([(f"{model}/{version}", shares[version]) for version in self.versions])

    def pick(self, key: bytes | None) -> int:
        """A position in `versions`. With no key, it is drawn by chance."""
        return self._by_key.pick(key) if key else bisect(self._bounds, random.random())
