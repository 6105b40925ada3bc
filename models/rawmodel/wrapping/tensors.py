"""Clean rows as the original graph's inputs, in plain Python: what the user's own preprocessing would feed it."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rawmodel.wrapping.kinds import ListKind
from rawmodel.wrapping.layout import Feed, Layout
from rawmodel.wrapping.spec import Part
from rawserve.signature.elements import ELEMENTS
from rawserve.signature.features import Tensors

Rows = Sequence[Mapping[str, Any]]


def make_tensors(layout: Layout, rows: Rows) -> Tensors:
    return {feed.input.name: _tensor(layout, feed, rows) for feed in layout.feeds}


def _tensor(layout: Layout, feed: Feed, rows: Rows) -> NDArray[Any]:
    dtype = ELEMENTS[feed.input.dtype].dtype
    with np.errstate(over="ignore", invalid="ignore"):
        arrays = [_part(layout, feed, part, rows).astype(dtype) for part in feed.parts]
    if feed.form == "packed":
        return np.concatenate([array.reshape(len(rows), -1) for array in arrays], 1)
    return arrays[0]


def _part(layout: Layout, feed: Feed, part: Part, rows: Rows) -> NDArray[Any]:
    kind = layout.kinds[part.feature]
    if not isinstance(kind, ListKind):
        return kind.encode([row.get(kind.source or part.feature) for row in rows])
    lists = _lists(layout, part.feature, rows)
    lengths = np.array(list(map(len, lists)))
    if part.role == "length":
        return lengths
    if part.role == "offsets":
        offsets = np.array(list(accumulate(lengths, initial=0)))
        return offsets if feed.input.name in layout.closed else offsets[:-1]
    values = kind.encode([value for each in lists for value in each])
    if feed.form == "flat":
        return values
    least, free = layout.paddings[part.feature]
    size = max([least, *(len(each) for name in free for each in _lists(layout, name, rows))])
    mask = np.arange(size) < lengths[:, None]
    mask = mask[:, ::-1] if kind.side == "left" else mask
    if part.role == "mask":
        return ~mask if part.is_inverted else mask
    padded = np.full((*mask.shape, *kind.item_shape), kind.padding, object)
    padded[mask] = values
    return padded


def _lists(layout: Layout, name: str, rows: Rows) -> list[list[Any]]:
    kind = layout.kinds[name]
    assert isinstance(kind, ListKind)
    kept = slice(-kind.max_length, None) if kind.max_length and kind.overflow == "keep_last" else slice(kind.max_length)
    return [kind.items(row.get(kind.source or name))[kept] for row in rows]
