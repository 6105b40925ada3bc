"""Finding the best items of a model's catalogue for one context."""

from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawserve.artifact.manifest import Manifest
from rawserve.artifact.parameters import Parameters, read_parameters
from rawserve.artifact.predictions import Arrays, by_row
from rawserve.artifact.python_rows import Row, read_python
from rawserve.artifact.tables import is_sequence, to_python
from rawserve.signature.batch import Batch, Signature
from rawserve.signature.cutting import BatchLimits
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature
from rawserve.signature.limits import over_limit
from rawserve.signature.reader import Reader

_BATCH_S, _MOST_GROWTH = 0.002, 8
"""On the CPU, a batch grows past the usual limit until it takes this long, since each runs the context's nodes."""


class Keys:
    """A catalogue's keys: `spelt` as the catalogue had them, and `tensor` as the graph takes them."""

    def __init__(self, feature: Feature, spelt: list[Any]) -> None:
        self.feature, self.spelt = feature, spelt
        self._reader = Reader(Signature([msgspec.structs.replace(feature, choices=msgspec.UNSET, required=False)]))
        self.tensor = self.read(spelt, "the catalogue")

    def read(self, keys: list[Any], place: str) -> NDArray[Any]:
        """Cleaned as a request's would be. One that is missing becomes a key that the catalogue lacks."""
        try:
            columns = self._reader.read_columns({self.feature.name: keys}, place=place)
        except InputError as error:
            raise type(error)(str(error).replace(f"{place}.{self.feature.name}", place, 1)) from None
        return self._reader.signature.collate(columns).tensors[self.feature.tensor]


class Query(NamedTuple):
    """The arguments of `Model.retrieve`, as they came."""

    context: Row | None
    top_k: Any
    exclude: Any
    rank_by: Any


class Retrieval:
    """One search. The caller runs each `next_batch`, and gives its outputs to `add` in the same order.

    `columns` is the context, as one row. `values` counts its values and the excluded keys.
    """

    def __init__(
        self, manifest: Manifest, keys: Keys | None, reader: Reader, query: Query, limits: BatchLimits, may_grow: bool
    ) -> None:
        self._manifest, self._keys = manifest, _check_model(manifest, keys)
        self._asked = _read_ranking(query, manifest, reader)
        self._excluded = set(self._keys.read(_read_exclude(query.exclude, reader), "exclude").tolist())
        key = self._keys.feature.name
        if isinstance(query.context, dict) and key in query.context:
            raise InputError("is the catalogue's key, which takes every item's value; leave it out", f"context.{key}")
        self.columns, _ = read_python(reader, [{key: self._keys.spelt[0]}], query.context, ())
        self.values, self.top_k = self.columns.values + len(self._excluded), self._asked.top_k or 0
        self._first = reader.signature.collate_for_session(self.columns)
        repeated = manifest.context.broadcast if manifest.context else ()
        row_values = 1 + sum(self._first.present[reader.signature.positions[name]] for name in repeated)
        stores_lists = bool(manifest.catalogue and manifest.catalogue.most_values)
        self._rows = self._least_rows = max(min(limits.max_rows, limits.max_values // row_values), 1)
        self._most_rows = self._rows * (_MOST_GROWTH if may_grow and not repeated and not stores_lists else 1)
        self._taken = self._scored = 0
        self._began = 0.0
        self._best: list[tuple[NDArray[np.int64], Arrays]] = []

    @property
    def has_more(self) -> bool:
        return self._taken < len(self._keys.spelt)

    def next_batch(self) -> tuple[Batch, NDArray[Any]]:
        """And its items' keys."""
        keys = self._keys.tensor[self._taken : self._taken + self._rows]
        self._taken, self._began = self._taken + len(keys), monotonic()
        tensors = {**self._first.tensors, self._keys.feature.tensor: keys}
        if self._manifest.context:
            tensors[self._manifest.context.tensor] = np.zeros(len(keys), np.int64)
        nothing = [0] * len(self._first.missing)
        return Batch(len(keys), tensors, nothing, nothing), keys

    def add(self, arrays: Arrays) -> None:
        rows = len(arrays[0])
        fitting = int(rows * _BATCH_S / max(monotonic() - self._began, 1e-6))
        self._rows = min(max(fitting, self._least_rows), self._most_rows)
        self._keep_best(np.arange(self._scored, self._scored + rows), arrays)
        self._scored += rows
        if sum(len(positions) for positions, _ in self._best) > 4 * self._wanted + self._most_rows:
            self._merge()

    def result(self) -> tuple[list[Any], Arrays]:
        """The best items' keys and outputs, highest first, and ties in the catalogue's order."""
        positions, arrays = self._merge()
        keys = self._keys.tensor[positions].tolist()
        rows = [row for row, key in enumerate(keys) if key not in self._excluded][: self.top_k]
        return [self._keys.spelt[at] for at in positions[rows].tolist()], [array[rows] for array in arrays]

    def reply(self, items: list[Any], arrays: Arrays) -> dict[str, Any]:
        return {"items": items, "predictions": by_row(self._manifest.outputs, arrays)}

    @property
    def _wanted(self) -> int:
        return self.top_k + len(self._excluded)

    def _keep_best(self, positions: NDArray[np.int64], arrays: Arrays) -> None:
        rows = Parameters(self._wanted).choose(arrays[self._asked.rank_by])
        self._best.append((positions[rows], [array[rows] for array in arrays]))

    def _merge(self) -> tuple[NDArray[np.int64], Arrays]:
        """Among equal scores, each part is in the catalogue's order, and so are the parts."""
        (positions, outputs), self._best = zip(*self._best, strict=True), []
        self._keep_best(np.concatenate(positions), [np.concatenate(parts) for parts in zip(*outputs, strict=True)])
        return self._best[0]


def _check_model(manifest: Manifest, keys: Keys | None) -> Keys:
    if keys is None:
        raise InputError("this model has no catalogue; give it one with `rawmodel compile --catalogue`")
    if others := manifest.per_item_features():
        raise InputError(
            f"this model cannot retrieve, since {', '.join(map(show, others))} is in neither its catalogue nor its "
            "context; compile it with each feature in one of them"
        )
    return keys


def _read_ranking(query: Query, manifest: Manifest, reader: Reader) -> Parameters:
    if query.top_k is None:
        raise InputError("is missing; send how many items you want", "top_k")
    try:
        asked = read_parameters({"top_k": query.top_k, "rank_by": query.rank_by}, manifest.outputs)
    except InputError as error:
        raise InputError(str(error).removeprefix("parameters.")) from None
    if (asked.top_k or 0) > (most := reader.limits.max_request_rows):
        raise over_limit(f"asks for {asked.top_k} rows", most, "max_request_rows", "top_k")
    return asked


def _read_exclude(exclude: Sequence[Any] | None, reader: Reader) -> list[Any]:
    if exclude is None:
        return []
    if not (is_sequence(exclude) or isinstance(exclude, set | frozenset)):
        raise InputError(f"{show(exclude)} is not a list of keys", "exclude")
    if len(exclude) > (most := reader.limits.max_list_values):
        raise over_limit(f"has {len(exclude)} values", most, "max_list_values", "exclude")
    return list(exclude) if isinstance(exclude, set | frozenset) else to_python(exclude)
