"""A catalogue's rows, checked as a request's would be, and kept on disk."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import IO, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from rawmodel.drafts import writing_temporary
from rawmodel.errors import ExportError, SpecError
from rawmodel.readers.chunks import Chunk, no_such_column
from rawmodel.readers.cleaning import chunks_with, clean_chunk
from rawmodel.readers.dialect import Dialect
from rawmodel.readers.sources import is_stored, iter_chunks
from rawserve._core import Columns
from rawserve.artifact.retrieval import Keys
from rawserve.signature.batch import AnyFeature, Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Category, Id
from rawserve.signature.lists import ListFeature
from rawserve.signature.reader import Reader

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")


class Items:
    """The items of a catalogue. Their entries count from 1, since 0 is the row in which every feature is missing.

    `signature` has the model's features that the catalogue holds, and `unused` its other columns. `key` is the feature
    that requests will send. `keys` has each item's as the graph takes it, and `spelt` as the catalogue had it.
    """

    def __init__(
        self, source: Any, key: str, features: Sequence[AnyFeature], dialect: Dialect, spool: IO[bytes]
    ) -> None:
        if hasattr(source, "iloc") and key in source.index.names and key not in source.columns:
            source = source.reset_index(key)
        source, by_name = source if is_stored(source) else list(source), {each.name: each for each in features}
        columns, holds_ids, has_cells = _survey(source, key, list(by_name), dialect)
        own = [each for each in features if each.name in columns]
        if not own:
            raise SpecError(f"no column of the catalogue is a feature; the model's are {', '.join(map(show, by_name))}")
        check_weights(features, {each.name for each in own}, "the catalogue")
        self.signature, self.unused = Signature(own), [name for name in columns if name not in (key, *by_name)]
        self._spool, self._spans, self._firsts, self._places = spool, list[tuple[int, int]](), [0], list[Chunk]()
        is_closed = any(each.required for each in own)
        feature = _key_feature(key, by_name.get(key), holds_ids)
        if has_cells and isinstance(feature, Category):  # A text file's cells are tidied, so a request's key must be.
            feature = msgspec.structs.replace(feature, tidy=True)
        self._read(source, feature, dialect, is_closed)
        self._refuse_repeats(feature)
        taken = set(self.keys.tolist())
        free: Any = next(
            each for each in (map(str, count()) if feature.dtype == "string" else count()) if each not in taken
        )
        choices = tuple(self.keys.tolist()) if is_closed else msgspec.UNSET
        self.key = msgspec.structs.replace(feature, missing=free, required=is_closed, choices=choices)

    def __len__(self) -> int:
        return len(self.keys)

    def chunks(self) -> Iterator[Columns]:
        """Every entry, in order."""
        return map(self._chunk, range(len(self._spans)))

    def take(self, keys: NDArray[Any]) -> Columns:
        """The rows of these keys, or of an unknown one."""
        is_asked = (
            np.isin(self.keys, keys) if keys.dtype != object else np.array(list(map(set(keys).__contains__, self.keys)))
        )
        found = dict(zip(self.keys[is_asked].tolist(), (np.flatnonzero(is_asked) + 1).tolist(), strict=True))
        entries, order = np.unique([found.get(key, 0) for key in keys.tolist()], return_inverse=True)
        numbers = np.searchsorted(self._firsts, entries, "right") - 1
        parts = [self._chunk(at).take(entries[numbers == at] - self._firsts[at]) for at in np.unique(numbers)]
        return self.signature.join(parts).take(order)

    def place(self, entry: int, column: str = "") -> str:
        if not entry:
            return "the row for an unknown key, in which the catalogue's features are missing"
        number = bisect(self._firsts, entry) - 1
        return self._places[number - 1].place(entry - self._firsts[number], column)

    def _read(self, source: Any, key: Id | Category, dialect: Dialect, is_closed: bool) -> None:
        only_key, keys, self.spelt = Signature([key]), list[NDArray[Any]](), list[Any]()
        for chunk in chunks_with(source, list(dict.fromkeys([key.name, *self.signature.positions])), dialect):
            if not len(chunk):
                continue
            keys.append(_keys_in(chunk, only_key))
            self.spelt += _spellings(key, chunk, keys[-1])
            columns = clean_chunk(chunk, self.signature)
            if not self._spans:  # If a key must be known, no row gets this entry, so any will do.
                self._keep(columns.take(np.zeros(1, np.int64)) if is_closed else Reader(self.signature).read_rows([{}]))
            self._keep(columns)
            self._places.append(replace(chunk, columns={}))
        if not keys:
            raise InputError("the catalogue has no rows")
        self.keys = np.concatenate(keys)

    def _keep(self, columns: Columns) -> None:
        with writing_temporary("the catalogue's rows", ExportError):
            self._spans.append((self._spool.tell(), self._spool.write(columns.dump())))
            self._spool.flush()
        self._firsts.append(self._firsts[-1] + len(columns))

    def _chunk(self, number: int) -> Columns:
        start, size = self._spans[number]
        self._spool.seek(start)
        return self.signature.restore(self._spool.read(size))

    def _refuse_repeats(self, key: Id | Category) -> None:
        order = np.argsort(self.keys, kind="stable")
        if len(repeats := np.flatnonzero(self.keys[order[1:]] == self.keys[order[:-1]])):
            at = repeats[order[repeats + 1].argmin()]
            first, second = int(order[at]), int(order[at + 1])
            cause = f"{show(self.spelt[second])} is also the key of {self.place(first + 1)}; give each item one row"
            raise InputError(cause, self.place(second + 1, key.name))


def check_weights(features: Sequence[AnyFeature], names: set[str], where: str) -> None:
    for each in features:
        if isinstance(each, ListFeature) and each.weights and (each.name in names) != (each.weights in names):
            raise SpecError(
                f"{each.weights!r} holds the weights of {each.name!r}, so {where} must have both or neither"
            )


def _survey(source: Any, key: str, features: list[str], dialect: Dialect) -> tuple[dict[str, None], bool, bool]:
    """The catalogue's columns, whether all its keys are integers, and whether any is a cell of a text file."""
    columns, holds_ids, has_cells, origin = dict[str, None](), True, False, "the catalogue"
    for chunk in iter_chunks(source, [key, *features], dialect, only={key}):
        columns, has_cells, origin = columns | dict.fromkeys(chunk.names), has_cells or chunk.untyped, chunk.origin
        if holds_ids and key not in features:
            holds_ids = all(_is_id(value, chunk.untyped) for value in chunk.column(key).values() if value is not None)
    if not columns:
        raise InputError("the catalogue has no rows")
    if key not in columns:
        raise no_such_column(key, columns, origin)
    return columns, holds_ids, has_cells


def _is_id(value: Any, is_cell: bool) -> bool:
    if isinstance(value, str):
        return is_cell and _INTEGER.fullmatch(value) is not None and -(2**63) <= int(value) < 2**64
    return isinstance(value, int | float | np.integer) and not isinstance(value, bool)


def _key_feature(name: str, feature: AnyFeature | None, holds_ids: bool) -> Id | Category:
    """It keeps a feature's cleaning, and none of what is about the graph's input."""
    if feature is None:
        return (Id if holds_ids else Category)(name=name, tensor=name)
    if not isinstance(feature, Id | Category):
        raise SpecError(
            f"the key {name!r} is a feature of the kind {feature.kind}; a key must be an id or a category, so copy "
            "its column under another name and make that the key, or train it with `kind: id`"
        )
    cleaning: dict[str, Any] = {option: getattr(feature, option) for option in ("tidy", "lower", "missing_values")}
    return type(feature)(name=name, tensor=feature.tensor, **cleaning)


def _keys_in(chunk: Chunk, only_key: Signature) -> NDArray[Any]:
    columns, (key,) = clean_chunk(chunk, only_key), only_key.features
    batch = only_key.collate(columns)
    if batch.missing[0]:
        at = next(at for at in range(len(chunk)) if only_key.collate(columns.take(np.array([at]))).missing[0])
        raise InputError("the key is missing; every item needs one", chunk.place(at, key.name))
    return batch.tensors[key.tensor]


def _spellings(key: Id | Category, chunk: Chunk, keys: NDArray[Any]) -> list[Any]:
    """As the catalogue has them, wherever a request that spelt them so would mean the same item."""
    pairs = zip(chunk.column(key.name).values(), keys.tolist(), strict=True)
    if isinstance(key, Id):
        return [
            raw if isinstance(raw, str) and not chunk.untyped and _is_id(raw, True)
            else each % 2**64 if each < 0 and not str(raw).startswith("-")
            else each
            for raw, each in pairs
        ]  # fmt: skip
    spelt = [raw if type(raw) in (str, int) else each for raw, each in pairs]
    again = Keys(key, spelt).tensor
    return [raw if one == other else one for raw, one, other in zip(spelt, keys.tolist(), again.tolist(), strict=True)]
