"""Reusing the metric cells of versions that have gone, so that no number of reloads makes a scrape or the store grow.

A worker's series by version are stored under a slot's number. The slot's own cells spell which version it stands for.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from weakref import WeakValueDictionary

from rawserve.serving.metrics.families import FAMILIES, series_of
from rawserve.serving.metrics.store import CellStore, Region, Series

_SPELLING = "slot"
_MOST_CHARS = 20

Key = tuple[str, ...]
"""A model, and a slot's number or a version."""


class VersionSlot:
    """The place of one version's series. It is free for another version once nothing refers to it."""

    def __init__(self, model: str, number: str) -> None:
        self._key = model, number

    def series(self, metric: str, *labels: str) -> Series:
        return series_of(metric, *self._key, *labels)


class VersionSlots:
    def __init__(self, store: CellStore) -> None:
        self._store = store
        self._taken: WeakValueDictionary[Key, VersionSlot] = WeakValueDictionary()

    def take(self, model: str, version: str) -> VersionSlot:
        """A version that comes back, as in a worker's replacement, carries on with any counts that it left."""
        spelt = {key: name for key, name in _versions(self._store.own).items() if key[0] == model}
        key = next((key for key, name in spelt.items() if name == version), None)
        if key is None:
            key = next(free for number in count() if (free := (model, str(number))) not in self._taken)
            for series, cells in self._store.own:
                if series.labels[:2] == key and _is_by_version(series):
                    for at in range(series.width):
                        cells[at] = 0
            spelling = self._store.cells(Series(_SPELLING, key, _MOST_CHARS))
            for at, character in enumerate(version.ljust(_MOST_CHARS, "\0")):
                spelling[at] = ord(character)
        return self._taken.setdefault(key, VersionSlot(*key))


def series_by_version(regions: Sequence[Region]) -> Iterator[tuple[Series, list[float]]]:
    """Every worker's series, with versions in place of slots, and without the versions that are live in no worker.

    A worker may give a slot to a new version while its cells are copied. That slot then waits for the next scrape.
    """
    found = []
    for region in regions:
        before = _versions(region)
        copies = [(series, list(map(float, cells))) for series, cells in region if series.metric != _SPELLING]
        versions = dict(before.items() & _versions(region).items())
        for series, cells in copies:
            if not _is_by_version(series):
                yield series, cells
            elif version := versions.get(series.labels[:2]):
                model, _, *others = series.labels
                found.append((series._replace(labels=(model, version, *others)), cells))
    live = {series.labels[:2] for series, cells in found if series.metric == "model_info" and cells[0]}
    yield from (each for each in found if each[0].labels[:2] in live)


def _is_by_version(series: Series) -> bool:
    return series.metric != _SPELLING and FAMILIES[series.metric].is_by_version


def _versions(region: Region) -> dict[Key, str]:
    spellings = (each for each in region if each[0].metric == _SPELLING)
    return {series.labels: "".join(chr(int(code)) for code in cells if code) for series, cells in spellings}
