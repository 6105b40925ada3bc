"""The host's share of a batch on a GPU: index arithmetic in NumPy, and joining many small arrays into a few.

Each class is a step of a pipeline, which reads some of a batch's arrays by name and adds others. `rewriting/` makes the
steps together with the nodes that read their results. They keep no state, so any thread may run them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = dict[str, Any]
Step = Callable[[Values], None]

POOLING_POWERS = {"sum": 0.0, "sqrtn": 0.5, "mean": 1.0}
"""A bag's sum is divided by its length to this power."""


class Cut(NamedTuple):
    """The input that tells one `Split` node its sizes. Each output holds the parts from one position to the next."""

    name: str
    positions: Sequence[int]


def _add_sizes(values: Values, cuts: Sequence[Cut], edges: Sequence[int]) -> None:
    for name, at in cuts:
        values[name] = np.array([edges[at[part + 1]] - edges[at[part]] for part in range(len(at) - 1)], np.int64)


@dataclass(frozen=True)
class Join:
    """Joins arrays of one type, since each copy to a GPU has a fixed cost."""

    name: str
    parts: Sequence[str]
    cuts: Sequence[Cut]

    def __call__(self, values: Values) -> None:
        arrays = [values[name] for name in self.parts]
        values[self.name] = np.concatenate(arrays, axis=None)
        _add_sizes(values, self.cuts, [0, *accumulate([array.size for array in arrays])])


@dataclass(frozen=True)
class CheckIndices:
    """Fails as the CPU does for an index outside its table, where CUDA would give zeros."""

    name: str
    least: int
    end: int

    def __call__(self, values: Values) -> None:
        indices = values[self.name]
        if indices.size and not self.least <= indices.min() <= indices.max() < self.end:
            raise IndexError(f"an index is outside its table of {self.end - self.least} embeddings")


@dataclass(frozen=True)
class Keys:
    """Makes the matrix [3, N] from which the GPU finds every index: each value's salted key, tag and fallback.

    Each of the `sources` is a segment of it, and has a column of `constants`: its salt, tag and fallback. `computed`
    names the arrays that are added to some segments' fallbacks. `edges` gets where each segment starts.
    """

    name: str
    edges: str
    sources: Sequence[str]
    constants: NDArray[np.int64]
    computed: Sequence[tuple[int, str]]
    cuts: Sequence[Cut]

    def __call__(self, values: Values) -> None:
        sources = [values[name] for name in self.sources]
        sizes = list(map(len, sources))
        values[self.edges] = edges = [0, *accumulate(sizes)]
        values[self.name] = keys, _, fallbacks = self.constants.repeat(sizes, axis=1)
        keys ^= np.concatenate(sources)
        for segment, name in self.computed:
            fallbacks[edges[segment] : edges[segment + 1]] += values[name]
        _add_sizes(values, self.cuts, edges)


@dataclass(frozen=True)
class Bags:
    """Turns the offsets of lists that are pooled together into the bag of each value, numbered on from list to list.

    The other results are for each bag, and are made only if they have a name:

    - `initial`: what a maximum starts from, which an empty bag keeps.
    - `shape`: that of the zeros which a sum starts from.
    - `divisors`: what a sum is divided by.
    - `picks`: the bag of each row, which is the `spread` if the batch has one.
    """

    offsets: Sequence[str]
    poolings: Sequence[str]
    width: int
    weights: str | None
    spread: str | None
    bags: str
    initial: str | None
    shape: str | None
    divisors: str | None
    picks: str | None

    def __call__(self, values: Values) -> None:
        offsets = np.array([values[name] for name in self.offsets])
        lengths = offsets[:, 1:] - offsets[:, :-1]
        numbers = np.arange(lengths.size, dtype=np.int32)
        values[self.bags] = bags = numbers.repeat(lengths.ravel())
        if self.initial:
            values[self.initial] = np.where(lengths.ravel(), np.float32(-np.inf), np.float32(0))
        if self.shape:
            values[self.shape] = np.array([lengths.size, self.width], np.int64)
        if self.divisors:
            found = self._weigh(values[self.weights], bags, lengths.size) if self.weights else self._count(lengths)
            values[self.divisors] = found.astype(np.float32).ravel()
        if self.picks:
            values[self.picks] = values[self.spread].astype(np.int32) if self.spread in values else numbers

    def _count(self, lengths: NDArray[np.int64]) -> NDArray[Any]:
        counts = np.maximum(lengths, 1)
        return np.array([own ** POOLING_POWERS[pooling] for own, pooling in zip(counts, self.poolings, strict=True)])

    def _weigh(self, weights: NDArray[np.float32], bags: NDArray[np.int32], count: int) -> NDArray[Any]:
        """Σw for `mean`, and √Σw² for `sqrtn`. Where that is 0, infinity makes the result zeros."""
        is_mean = self.poolings[0] == "mean"
        totals = np.zeros(count, np.float32)
        # In float32 and in order, as the kernel adds, so that the two agree on which weights cancel.
        with np.errstate(over="ignore", invalid="ignore"):
            np.add.at(totals, bags, weights if is_mean else weights * weights)
        return np.where(totals == 0, np.inf, totals if is_mean else np.sqrt(totals))


@dataclass(frozen=True)
class CountUnknown:
    """Does the work of the function `Count`, for which a GPU would walk each list with one block of threads.

    A feature is the name of indices that the host found, or a segment of `known`, which the GPU sends back. Either is
    0 for an unknown value, and is kept under the feature's name in `indices`.
    """

    name: str
    indices: Sequence[str]
    features: Sequence[str | int]
    scalars: int
    repeats: str | None
    known: str
    edges: str

    def __call__(self, values: Values) -> None:
        known, edges = values.get(self.known, ()), values.get(self.edges, ())
        repeats, at, counts = values.get(self.repeats or ""), 0, []
        for position, each in enumerate(self.features):
            found = values[each] if isinstance(each, str) else known[edges[each] : edges[each + 1]]
            values[self.indices[position]] = found
            if repeats is None or position < self.scalars:
                counts.append(found.size - np.count_nonzero(found))
            else:
                counts.append(repeats[at : (at := at + found.size)] @ (found == 0))
        values[self.name] = np.array(counts, np.int64)
