"""Reads a data set's labelled rows, with each one's weight and time."""

from collections.abc import Iterator

import msgspec
import numpy as np

from rawmodel.features.profiling.columns import GAP_MARKS
from rawmodel.features.profiling.dataset import DatasetProfile
from rawmodel.features.profiling.labels import Target
from rawmodel.readers.chunks import Chunk
from rawmodel.readers.cleaning import clean_chunk
from rawmodel.training.splitting.blocks import Block, Floats
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError, show
from rawserve.signature.features import NO_TIME, Datetime, Number


class Moment(msgspec.Struct, frozen=True):
    """A value of the `--split-by` column: seconds since 1970 if `is_datetime`, or else a plain number."""

    column: str
    is_datetime: bool
    value: float

    def __str__(self) -> str:
        if self.is_datetime:
            return f"{np.datetime64(int(self.value), 's')}Z"
        return np.format_float_positional(self.value, trim="-")


def read_labelled(
    dataset: DatasetProfile, signature: Signature, target: Target, thousands_points: set[str]
) -> Iterator[Block]:
    """Adds to `thousands_points` the features in which a cell such as `1.234` meant 1234."""
    weight = dataset.data.weight if dataset.data.weight in dataset.columns else None
    weights = weight and Signature([_number(weight)])
    times = dataset.data.split_by and Signature([_time_feature(dataset, dataset.data.split_by, signature)])
    for chunk in dataset.data.chunks():
        ones = np.ones(len(chunk))
        block = Block(
            clean_chunk(chunk, signature),
            np.array(target.read(chunk), np.float64),
            _read(chunk, weights) if weights else ones,
            _read(chunk, times) if times else ones * np.nan,
        )
        thousands_points |= chunk.notation.thousands_points & signature.positions.keys()
        is_labelled = ~np.isnan(block.targets)
        if weight and len(unfit := np.flatnonzero(is_labelled & ~(block.weights >= 0))):
            value = float(block.weights[unfit[0]])
            cause = "is empty" if np.isnan(value) else f"{show(value)} is negative"
            raise InputError(f"{cause}; give every labelled row a weight of 0 or more", chunk.place(unfit[0], weight))
        if is_labelled.any():
            yield block if is_labelled.all() else block.take(np.flatnonzero(is_labelled))


def moment(time: float, dataset: DatasetProfile, signature: Signature) -> Moment:
    """One of a block's `times`."""
    column = str(dataset.data.split_by)
    return Moment(column, isinstance(_time_feature(dataset, column, signature), Datetime), time)


def _number(name: str) -> Number:
    return Number(name=name, tensor=name, dtype="float64", missing_values=GAP_MARKS)


def _time_feature(dataset: DatasetProfile, name: str, signature: Signature) -> Datetime | Number:
    """Numbers need only be put in order, so they may count days, or nanoseconds."""
    feature = signature.features[signature.positions[name]] if name in signature.positions else None
    if isinstance(feature, Datetime):
        return feature
    return _number(name) if dataset.splits_by_number else Datetime(name=name, tensor=name, missing_values=GAP_MARKS)


def _read(chunk: Chunk, signature: Signature) -> Floats:
    [values] = signature.collate(clean_chunk(chunk, signature)).tensors.values()
    return np.where(values == NO_TIME, np.nan, values)
