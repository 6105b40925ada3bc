"""Which of a model's live versions a request goes to."""

import math
import random
from bisect import bisect
from collections.abc import Mapping
from hashlib import blake2b
from itertools import accumulate


def _hash(text: bytes) -> int:
    return int.from_bytes(blake2b(text, digest_size=8).digest())


class TrafficSplit:
    """Picks one of the `versions` that have a share, by weighted rendezvous hashing.

    A key draws a waiting time for each version, from the product of its hash and the version's. That is divided by the
    version's share, and the shortest wins. So every process agrees, and a larger share can only win more keys.
    The formula must never change, or replicas of two releases would disagree.
    """

    def __init__(self, model: str, shares: Mapping[str, float]) -> None:
        self.versions = [version for version, share in shares.items() if share]
        self._bounds = list(accumulate(shares[version] for version in self.versions[:-1]))
        self._draws = [(_hash(f"{model}/{version}".encode()) | 1, shares[version]) for version in self.versions]

    def pick(self, key: bytes | None) -> int:
        """A position in `versions`. With no key, it is drawn by chance."""
        if not key:
            return bisect(self._bounds, random.random())
        hashed, shortest, picked = _hash(key), math.inf, 0
        for position, (factor, share) in enumerate(self._draws):
            wait = -math.log((hashed * factor % 2**64 + 0.5) / 2**64) / share
            if wait < shortest:
                shortest, picked = wait, position
        return picked
