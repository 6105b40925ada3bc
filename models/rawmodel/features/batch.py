"""The batch that a model's `forward` takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from rawmodel.errors import nearest


@dataclass(frozen=True, eq=False)
class Ragged:
    """A list for each of B rows, held as two tensors with no padding.

    A `Batch` has one for each list or text feature. Row `i` has `values[offsets[i]:offsets[i + 1]]`.

    Attributes:
        values: The N values of all the rows, one after another: `[N]`, or `[N, ...]` for vectors.
        offsets: Where each row starts, and then N: int64 `[B + 1]`.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"seen": [7, 2]}, {"seen": []}, {"seen": [5]}]
        >>> seen = rm.Spec({"seen": rm.IdList()}).fit(rows).collate(rows)["seen"]
        >>> seen.values, seen.offsets, seen.lengths
        (tensor([7, 2, 5]), tensor([0, 2, 2, 3]), tensor([2, 0, 1]))
    """

    values: Tensor
    offsets: Tensor

    @property
    def lengths(self) -> Tensor:
        """How many values each row has: int64 `[B]`."""
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, index: Tensor) -> "Ragged":
        """The lists of the rows at these int64 positions, in that order."""
        starts = self.offsets[:-1][index]
        lengths = self.offsets[1:][index] - starts
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        return Ragged(self.values[shifts + torch.arange(len(shifts), device=shifts.device)], offsets)


class Batch:
    """Some rows as tensors, which is what a model's `forward` takes.

    Make one with `Features.collate`. For B rows, `batch[name]` is:

    | Kind | Value |
    |---|---|
    | `Id` | The raw ids, int64 `[B]` |
    | `Category` | The strings' indices in the vocabulary, int64 `[B]` |
    | `Number` | float32 `[B]`, with NaN for a missing value |
    | `Datetime` | Seconds since 1970, int64 `[B]` |
    | `Vector` | float32 `[B, size]` |
    | A list, or `Text` | A `Ragged` of such values |

    A feature with a `hash` has each value's bucket instead. Iterating over a batch gives the features' names.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> rows = [{"user": 70, "city": "Oslo", "label": 1}, {"user": 80, "city": "Lima", "label": 0}]
        >>> batch = rm.Spec({"user": rm.Id(), "city": rm.Category()}).fit(rows).collate(rows)
        >>> batch["user"], batch["city"], batch.columns["label"]
        (tensor([70, 80]), tensor([2, 1]), tensor([1, 0]))
        >>> batch.take(torch.tensor([1])).rows
        1
    """

    def __init__(self, values: Mapping[str, Tensor | Ragged], columns: Mapping[str, Any] | None = None) -> None:
        self._values: Mapping[str, Tensor | Ragged] = dict(values)
        self._columns = dict(columns or {})

    def __getitem__(self, name: str) -> Any:
        try:
            return self._values[name]
        except KeyError:
            hint = "it is in batch.columns" if name in self._columns else nearest(name, self._values)
            raise KeyError(f"{name!r} is not a feature; {hint}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __repr__(self) -> str:
        return f"<Batch of {self.rows} rows: features {list(self._values)}, columns {list(self._columns)}>"

    @property
    def columns(self) -> dict[str, Any]:
        """The columns that are not features, such as the label, by name.

        A column of numbers or booleans is a tensor `[B]`, and any other is a list. So are integers that a tensor would
        not hold exactly. A request has no such columns, so `forward` must not read them.
        """
        return self._columns

    @property
    def rows(self) -> int:
        """The number of rows, B. Use it in `forward`, since `export` would fix `len(tensor)` at one size."""
        # A list comes last, since a file that reads the size of its offsets may have to repeat it for every row.
        values = self._values.values()
        first = next(chain((value for value in values if not isinstance(value, Ragged)), values))
        return first.offsets.shape[0] - 1 if isinstance(first, Ragged) else first.shape[0]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """Move the batch's tensors to a device, with those in `columns`.

        Args:
            device: The device, such as `"cuda"`.
            non_blocking: As for `torch.Tensor.to`.

        Returns:
            A new batch on that device.
        """
        return self._map(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A copy in pinned memory. A `DataLoader` with `pin_memory=True` calls this."""
        return self._map(Tensor.pin_memory)

    def take(self, index: Tensor) -> "Batch":
        """Select rows, so that you can collate a data set once and draw many batches from it.

        Args:
            index: The positions of K rows, int64 `[K]`. A row may come more than once.

        Returns:
            A new batch of those rows in that order, with their `columns`.
        """
        values = {
            name: value.take(index) if isinstance(value, Ragged) else value[index]
            for name, value in self._values.items()
        }
        columns = {
            name: column[index] if isinstance(column, Tensor) else [column[at] for at in index.tolist()]
            for name, column in self._columns.items()
        }
        return Batch(values, columns)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        def apply(value: Any) -> Any:
            if isinstance(value, Ragged):
                return Ragged(change(value.values), change(value.offsets))
            return change(value) if isinstance(value, Tensor) else value

        return Batch(
            {name: apply(value) for name, value in self._values.items()},
            {name: apply(column) for name, column in self._columns.items()},
        )
