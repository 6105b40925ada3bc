"""The batch that a model's `forward` takes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rawmodel.errors import nearest


@dataclass(frozen=True, eq=False)
class Ragged:
    """`[[7, 2], [], [5]]` is values `[7, 2, 5]` and offsets `[0, 2, 2, 3]`."""

    values: Tensor
    offsets: Tensor

    @property
    def lengths(self) -> Tensor:
        return self.offsets[1:] - self.offsets[:-1]

    def take(self, index: Tensor) -> "Ragged":
        starts = self.offsets[:-1][index]
        lengths = self.offsets[1:][index] - starts
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        shifts = (starts - offsets[:-1]).repeat_interleave(lengths)
        return Ragged(self.values[shifts + torch.arange(len(shifts), device=shifts.device)], offsets)


class Batch:
    """`batch[name]` is a tensor, or a `Ragged` for a list. Ids are raw, and strings are their vocabulary rows.
    A hashed value is its bucket.

    `columns` holds what is not a feature: a tensor where the column is numeric, else a list.
    """

    def __init__(self, values: Mapping[str, Tensor | Ragged], columns: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values)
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
        return self._columns

    @property
    def rows(self) -> int:
        """Stays a free size under export, which `len` of a tensor does not."""
        # A list comes last, since a file that reads the size of its offsets may have to repeat it for every row.
        first = min(self._values.values(), key=lambda value: isinstance(value, Ragged))
        return first.offsets.shape[0] - 1 if isinstance(first, Ragged) else first.shape[0]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        return self._map(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)

    def take(self, index: Tensor) -> "Batch":
        """The rows at these int64 positions, in their order."""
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
