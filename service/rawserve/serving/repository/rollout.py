"""A model's `rollout.toml`: which versions are live, how they share the traffic, and which one is the shadow."""

import os
import random
import re
import stat
import tomllib
from bisect import bisect
from collections.abc import Container, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from rawserve._core import Rendezvous
from rawserve.artifact.errors import ModelError
from rawserve.signature.errors import show

FILE_NAME = "rollout.toml"
VERSION = re.compile(r"[0-9]{1,18}")
_MOST_BYTES = 2**16
_MOST_WEIGHT = 1e12
_EXAMPLE = "traffic = { 7 = 95, 8 = 5 }"


@dataclass(frozen=True, slots=True)
class Rollout:
    """How a model's versions share its traffic. `shares` has every live version, and adds up to 1."""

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

    def among(self, versions: Container[str]) -> "Rollout":
        """Without the other versions, which must take no traffic."""
        shares = {version: share for version, share in self.shares.items() if version in versions}
        return Rollout(shares, self.shadow if self.shadow in shares else None)

    def __str__(self) -> str:
        shares = ", ".join(f"{100 * share:.4g}% to version {version}" for version, share in self.shares.items())
        return shares if self.shadow is None else f"{shares}, and copies to version {self.shadow}"


class ShadowError(ModelError):
    """A file that is wrong only in its shadow. `rollout` is the rest of it."""

    def __init__(self, message: str, rollout: Rollout) -> None:
        super().__init__(message)
        self.rollout = rollout


class RolloutFile(NamedTuple):
    """The file as it was when it was seen. With a `problem`, it could not be read."""

    path: Path
    content: bytes
    problem: str | None = None

    def parse(self) -> Rollout:
        try:
            if self.problem is not None:
                raise ValueError(self.problem)
            table = tomllib.loads(self.content.decode("utf-8-sig"))
            rollout = _read_traffic(table)
        except UnicodeError:
            raise ModelError(f"{self.path}: it is not UTF-8 text") from None
        except tomllib.TOMLDecodeError as error:
            raise ModelError(f"{self.path}: it is not TOML: {error}; write, for example, {_EXAMPLE}") from None
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{self.path}: {error}") from None
        try:
            return _with_shadow(rollout, _version(table["shadow"], "shadow")) if "shadow" in table else rollout
        except ValueError as error:
            raise ShadowError(f"{self.path}: {error}", rollout) from None

    def read(self) -> tuple[Rollout | None, str | None]:
        """What can be followed of it, and what is wrong with it."""
        try:
            return self.parse(), None
        except ModelError as error:
            return error.rollout if isinstance(error, ShadowError) else None, str(error)

    def versions(self) -> list[int]:
        rollout, _ = self.read()
        return [] if rollout is None else list(map(int, rollout.shares))


def find_rollout(folder: Path) -> RolloutFile | None:
    """A file that may be there but cannot be read is a bad file, never an absent one."""
    path = folder / FILE_NAME
    try:
        if FILE_NAME not in os.listdir(folder):
            return None
    except (FileNotFoundError, NotADirectoryError):  # The model is a lone file.
        return None
    except OSError as error:
        return RolloutFile(path, b"", f"its folder cannot be listed: {error.strerror}")
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or found.st_size > _MOST_BYTES:
            return RolloutFile(path, b"", f"it must be a file of {_MOST_BYTES} bytes at most")
        return RolloutFile(path, path.read_bytes())
    except OSError as error:
        return RolloutFile(path, b"", error.strerror)


def _read_traffic(table: dict[str, object]) -> Rollout:
    if unknown := table.keys() - {"traffic", "shadow"}:
        raise ValueError(f"unknown key {show(min(unknown))}; the keys are traffic and shadow")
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
    return Rollout({version: weights[version] / total for version in sorted(weights, key=int)})


def _with_shadow(rollout: Rollout, shadow: str) -> Rollout:
    versions = sorted({*rollout.shares, shadow}, key=int)
    return Rollout({version: rollout.shares.get(version, 0.0) for version in versions}, shadow)


def _version(value: object, place: str) -> str:
    if type(value) not in (int, str) or not VERSION.fullmatch(str(value)):
        raise ValueError(f"{place}: {show(value)} is not a version; write the number of its folder")
    return str(int(str(value)))


class TrafficSplit:
    """Picks one of the `versions` that have a share."""

    def __init__(self, model: str, shares: Mapping[str, float]) -> None:
        self.versions = [version for version, share in shares.items() if share]
        self._bounds = list(accumulate(shares[version] for version in self.versions[:-1]))
        self._by_key = Rendezvous([(f"{model}/{version}", shares[version]) for version in self.versions])

    def pick(self, key: bytes | None) -> int:
        """A position in `versions`. With no key, it is drawn by chance."""
        return self._by_key.pick(key) if key else bisect(self._bounds, random.random())
