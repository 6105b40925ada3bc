"""Raw rows and columns to clean rows, with errors that name the place."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from rawserve.signature.batch import Row, Signature
from rawserve.signature.elements import TypedList
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import Feature, as_list
from rawserve.signature.limits import NO_LIMITS, Limits, over_limit
from rawserve.signature.lists import sent_length


class RowReader:
    """Every way into a model ends here, so that all of them check and clean alike."""

    def __init__(self, signature: Signature, limits: Limits = NO_LIMITS, *, ignore_unknown: bool = False) -> None:
        self.signature = signature
        self.limits = limits
        self.ignore_unknown = ignore_unknown
        self._required = [position for position, feature in enumerate(signature.features) if feature.required]

    def read_row(self, raw: object) -> Row:
        """One object of raw values. An error's place starts at the feature's name."""
        if not isinstance(raw, Mapping):
            raise InputError(f"{show(raw)} is not a row; send an object of feature names and values")
        self.check_names(raw)
        row: list[Any] = []
        limits = self.limits
        try:
            for feature in self.signature.features:
                row.append(feature.read(raw.get(feature.name), limits))
        except InputError as error:
            raise error.within(self.signature.features[len(row)].name) from None
        return row

    def read_rows(self, raws: Sequence[object], context: object = None, place: str = "instances") -> list[Row]:
        self.check_row_count(len(raws), place)
        rows: list[Row] = []
        try:
            for raw in raws:
                rows.append(self.read_row(raw))
        except InputError as error:
            raise error.within(f"{place}[{len(rows)}]") from None
        return self.complete(rows, self._read_context(context), place)

    def read_columns(self, raws: object, context: object = None, place: str = "inputs") -> list[Row]:
        if not isinstance(raws, Mapping):
            raise InputError(f"{show(raws)} is not an object of feature names and columns", place)
        try:
            self.check_names(raws)
            present = [feature for feature in self.signature.features if feature.name in raws]
            if raws and not present:
                raise self.no_known_feature()
            columns = {feature.name: self._read_column(feature, raws[feature.name]) for feature in present}
        except InputError as error:
            raise error.within(place) from None
        count = len(next(iter(columns.values()), ()))
        for name, column in columns.items():
            if len(column) != count:
                raise InputError(f"has {len(column)} rows, but {present[0].name} has {count}", f"{place}.{name}")
        gap = [None] * count
        rows: list[Row] = list(zip(*(columns.get(name, gap) for name in self.signature.positions), strict=True))
        return self.complete(rows, self._read_context(context), place)

    def complete(self, rows: list[Row], context: Row | None, place: str) -> list[Row]:
        """Add the context to clean rows, and make the checks that need a whole row."""
        if context is not None:
            shared = [(position, value) for position, value in enumerate(context) if value is not None]
            rows = [self._with_context(row, shared, place, index) for index, row in enumerate(rows)]
        if self._required or self.signature.weighted:
            for index, row in enumerate(rows):
                try:
                    self.check_whole(row)
                except InputError as error:
                    error.place = (
                        f"inputs.{error.place}[{index}]" if place == "inputs" else f"{place}[{index}].{error.place}"
                    )
                    raise
        return rows

    def check_whole(self, row: Row) -> None:
        """An error's place is a feature's name."""
        features = self.signature.features
        for position in self._required:
            if row[position] is None:
                raise InputError("is missing, and this model has no stand-in for it", features[position].name)
        # One weight too many would shift the weights of every later row in the batch.
        for listed, weights in self.signature.weighted:
            wanted, found = sent_length(row[listed]), sent_length(row[weights])
            if found != wanted:
                cause = f"has {found} values, but {features[listed].name} has {wanted}; send one weight for each"
                raise InputError(cause, features[weights].name)

    def check_row_count(self, count: int, place: str) -> None:
        if count > self.limits.max_request_rows:
            raise over_limit(f"has {count} rows", self.limits.max_request_rows, "max_request_rows", place)

    def check_names(self, names: Iterable[object]) -> None:
        if self.ignore_unknown:
            return
        known = self.signature.positions
        for name in names:
            if name not in known:
                raise InputError(f"unknown feature {show(name)}; {self._hint(str(name)[:100].lower())}")

    def no_known_feature(self) -> InputError:
        return InputError(f"names no feature of this model, which takes {self._listing()}")

    def _hint(self, name: str) -> str:
        lowered = {feature.lower(): feature for feature in self.signature.positions}
        if nearest := difflib.get_close_matches(name, lowered, n=1):
            return f"the nearest known one is {show(lowered[nearest[0]])}"
        if difflib.get_close_matches(name, ["instances", "inputs"], cutoff=0.8):
            return 'rows go under "instances", and columns under "inputs"'
        return f"the model takes {self._listing()}; --ignore-unknown-features skips other names"

    def _listing(self) -> str:
        names = list(self.signature.positions)
        return ", ".join(names[:8]) + ", ..." * (len(names) > 8)

    @cached_property
    def _typed_columns(self) -> dict[str, TypedList]:
        """Strings have none, because `convert` would pass half of a surrogate pair."""
        return {
            feature.name: TypedList(feature.wire_type(self.limits) | None)
            for feature in self.signature.features
            if feature.dtype != "string"
        }

    def _read_column(self, feature: Feature, raw: object) -> list[Any]:
        column: list[Any] = []
        try:
            values = as_list(raw)
            self.check_row_count(len(values), "")
            if (typed := self._typed_columns.get(feature.name)) and (clean := typed.accept(values)) is not None:
                return clean
            try:
                for value in values:
                    column.append(feature.read(value, self.limits))
            except InputError as error:
                raise error.within(f"[{len(column)}]") from None
        except InputError as error:
            raise error.within(feature.name) from None
        return column

    def _read_context(self, raw: object) -> Row | None:
        try:
            return None if raw is None else self.read_row(raw)
        except InputError as error:
            raise error.within("context") from None

    def _with_context(self, row: Row, shared: list[tuple[int, Any]], place: str, index: int) -> Row:
        merged = list(row)
        for position, value in shared:
            if merged[position] is not None:
                name = self.signature.features[position].name
                raise InputError("is also in the context; send it in one place", f"{place}[{index}].{name}")
            merged[position] = value
        return merged
