"""A model's `rollout.toml`: which versions are live, how they share the traffic, and which one is the shadow."""

import math
import os
import random
import re
import stat
import tomllib
from bisect import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from rawserve.artifact.errors import ModelError
from rawserve.signature.errors import show

FILE_NAME = "rollout.toml"
VERSION = re.compile(r"[0-9]{1,18}")
_MOST_BYTES = 2**16
_MOST_WEIGHT = 1e12
_EXAMPLE = "traffic = { 7 = 95, 8 = 5 }"


@dataclass(frozen=True, slots=True)
class Rollout:
    """`shares` has every live version, and adds up to 1."""

    shares: Mapping[str, float]
    shadow: str | None = None

    @classmethod
    def of(cls, version: str) -> "Rollout":
        """What holds where there is no file."""
        return cls({version: 1.0})

    @property
    def lead(self) -> str:
        """The version that stands for the model where a route names none: the first of those with the most traffic."""
        return max(self.shares, key=self.shares.__getitem__)

    def __str__(self) -> str:
        shares = ", ".join(f"{100 * share:.4g}% to version {version}" for version, share in self.shares.items())
        return shares if self.shadow is None else f"{shares}, and copies to version {self.shadow}"


class RolloutFile(NamedTuple):
    """The file as it was when it was seen. With a `problem`, it could not be read."""

    path: Path
    content: bytes
    problem: str | None = None

    def parse(self) -> Rollout:
        try:
            if self.problem is not None:
                raise ValueError(self.problem)
            return _read(tomllib.loads(self.content.decode("utf-8-sig")))
        except UnicodeError:
            raise ModelError(f"{self.path}: it is not UTF-8 text") from None
        except tomllib.TOMLDecodeError as error:
            raise ModelError(f"{self.path}: it is not TOML: {error}; write, for example, {_EXAMPLE}") from None
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{self.path}: {error}") from None

    def names_any(self, numbers: Iterable[int | None]) -> bool:
        try:
            return not self.parse().shares.keys().isdisjoint(map(str, numbers))
        except ModelError:
            return False


def find_rollout(folder: Path) -> RolloutFile | None:
    """A file that is listed but cannot be read is a bad file, never an absent one."""
    path = folder / FILE_NAME
    try:
        if FILE_NAME not in os.listdir(folder):
            return None
    except OSError:  # The model is a lone file, or the scan reports its folder.
        return None
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MOST_BYTES:
            return RolloutFile(path, b"", f"it must be a file of {_MOST_BYTES} bytes at most")
        return RolloutFile(path, path.read_bytes())
    except OSError as error:
        return RolloutFile(path, b"", error.strerror)


def _read(table: dict[str, object]) -> Rollout:
    for key in table.keys() - {"traffic", "shadow"}:
        raise ValueError(f"unknown key {show(key)}; the keys are traffic and shadow")
    traffic, weights = table.get("traffic"), dict[str, float]()
    if not isinstance(traffic, dict):
        raise ValueError(f"it needs a weight for each version that takes traffic, as in {_EXAMPLE}")
    for key, weight in traffic.items():
        if key == "shadow":
            raise ValueError("shadow is inside [traffic]; move its line above that one")
        if (version := _version(key, "traffic")) in weights:
            raise ValueError(f"traffic names version {version} twice")
        if type(weight) not in (int, float) or not 0 <= weight <= _MOST_WEIGHT:
            raise ValueError(f"traffic.{key}: {show(weight)} is not a weight; write a bare number, 0 or more")
        weights[version] = weight
    if not (total := sum(weights.values())):
        raise ValueError("traffic gives no version a weight above 0")
    shadow = _version(table["shadow"], "shadow") if "shadow" in table else None
    if shadow is not None:
        weights.setdefault(shadow, 0)
    return Rollout({version: weights[version] / total for version in sorted(weights, key=int)}, shadow)


def _version(value: object, place: str) -> str:
    if type(value) not in (int, str) or not VERSION.fullmatch(str(value)):
        raise ValueError(f"{place}: {show(value)} is not a version; write the number of its folder")
    return str(int(str(value)))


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
