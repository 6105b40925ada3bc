"""The rows of a CatBoost model's check, which also show what clients send for its numbers."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rawmodel.errors import SpecError
from rawmodel.readers.cleaning import chunks_with
from rawmodel.readers.dialect import Dialect
from rawmodel.wrapping.catboost.model import CatBoostModel
from rawmodel.wrapping.check import Check
from rawmodel.wrapping.kinds import AnyKind, Category

_FIRST_ROWS = 1000


def with_named_rows(check: Check, model: CatBoostModel) -> Check:
    """Its rows can be read twice, and an array's columns have the names of the model's features."""
    rows = check.rows
    if hasattr(rows, "get_cat_feature_indices"):
        raise SpecError("check is a Pool, which keeps no raw values; give the data frame or array that it was made of")
    if isinstance(rows, np.ndarray) and rows.ndim == 2:
        if rows.shape[1] != len(model.names):
            raise SpecError(f"check has {rows.shape[1]} columns, and the model has {len(model.names)} features")
        rows = (dict(zip(model.names, row, strict=True)) for row in rows.tolist())
    return replace(check, rows=list(rows)) if isinstance(rows, Iterator) else check


def boolean_kinds(check: Check, model: CatBoostModel) -> dict[str, AnyKind]:
    """For the numbers that the first rows have as booleans. CatBoost trains on such a column as 0 and 1."""
    names = [each.name for each in model.numbers.values()]
    first = next(chunks_with(check.rows, [], Dialect(check.encoding), optional=names), None) if names else None
    columns = {name: first.column(name) for name in names if name in first.names} if first else {}
    return {
        name: Category(vocabulary=[False, True], first_row=0, unknown_row=math.nan)
        for name, column in columns.items()
        if any(str(value).lower() in ("true", "false") for value in column.values()[:_FIRST_ROWS])
    }
