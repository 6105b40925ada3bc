"""Which of a model's live versions a request goes to."""

import math
import random
from bisect import bisect
from collections.abc import Mapping
from hashlib import blake2b
from itertools import accumulate


class TrafficSplit:
    """Picks one of the `versions` that have a share, by weighted rendezvous hashing.

    A key draws a waiting time for each version, from a hash of the model, the version and the key. That is divided
    by the version's share, and the shortest wins. So every process agrees, and a larger share can only win more keys.
    The hash must never change, or replicas of two releases would disagree.
    """

    def __init__(self, model: str, shares: Mapping[str, float]) -> None:
        self.versions = [version for version, share in shares.items() if share]
        self._shares = [shares[version] for version in self.versions]
        self._bounds = list(accumulate(self._shares[:-1]))
        self._hashes = [blake2b(f"{model}/{version}/".encode(), digest_size=6) for version in self.versions]

    def pick(self, key: bytes | None) -> int:
        """A position in `versions`. With no key, it is drawn by chance."""
        if not key:
            return bisect(self._bounds, random.random())
        times = []
        for start, share in zip(self._hashes, self._shares, strict=True):
            hashed = start.copy()
            hashed.update(key)
            times.append(-math.log((int.from_bytes(hashed.digest()) + 0.5) / 2**48) / share)
        return times.index(min(times))
