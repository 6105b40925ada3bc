"""Columns turned back into rows, which are easier to compare."""

from typing import Any

import numpy as np

from rawmodel.readers.chunks import Chunk
from rawserve._core import Columns
from rawserve.signature.batch import Signature
from rawserve.signature.features import Scalar


def clean_rows(columns: Columns, signature: Signature) -> list[list[Any]]:
    """Each feature's checked value in each row, with None for a missing one."""
    rows = []
    for index in range(len(columns)):
        row = columns.take(np.array([index]))
        missing = signature.collate(row).missing
        rows.append([])
        for position, feature in enumerate(signature.features):
            values = row.present(position).tolist()
            is_single = isinstance(feature, Scalar) or feature.kind == "vector"
            rows[-1].append(None if missing[position] else values[0] if is_single else values)
    return rows


def raw_rows(chunk: Chunk) -> list[dict[str, Any]]:
    columns = (chunk.column(name).values() for name in chunk.names)
    return [dict(zip(chunk.names, row, strict=True)) for row in zip(*columns, strict=True)]
