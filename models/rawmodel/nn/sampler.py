"""Batches of rows that are alike in length, so that little of a batch is padding."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rawmodel.errors import SpecError


class BucketSampler(torch.utils.data.Sampler[list[int]]):
    """A sampler that puts rows of similar length in the same batch, so that little of a batch is padding.

    Pass it to a `DataLoader` as `batch_sampler`. It yields lists of row numbers. Every epoch has each row once, in new
    batches and a new order, which are drawn from PyTorch's random state.

    Args:
        lengths: The length of each row of the data set, as whole numbers.
        batch_size: The most rows in a batch.
        exact: Put only rows of the same length in a batch, which may then be small.

    Raises:
        SpecError: If a length is not a whole number from 0 up, or `batch_size` is not one from 1 up.

    Examples:
        >>> import rawmodel as rm
        >>> sampler = rm.BucketSampler([1, 90, 2, 80], batch_size=2)
        >>> sorted(sorted(batch) for batch in sampler)
        [[0, 2], [1, 3]]
    """

    def __init__(self, lengths: Any, batch_size: int, exact: bool = False) -> None:
        given = np.asarray(lengths if hasattr(lengths, "__len__") else list(lengths))
        if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0)):
            raise SpecError("lengths must be one whole number, 0 or more, for each row")
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise SpecError(f"batch_size is {batch_size!r}; it must be a whole number, 1 or more")
        self._lengths = torch.from_numpy(given.astype(np.int64))
        self._batch_size = int(batch_size)
        counts = np.unique(given, return_counts=True)[1].tolist()
        self._group_sizes: list[int] = counts if exact or not counts else [len(given)]

    def __len__(self) -> int:
        return sum(-(-size // self._batch_size) for size in self._group_sizes)

    def __iter__(self) -> Iterator[list[int]]:
        # Lengths are blurred by a tenth, or rows of a rare length would meet the same neighbours in every epoch.
        blur = 1 + 0.1 * torch.rand(len(self._lengths), dtype=torch.float64) if len(self._group_sizes) == 1 else 1
        shuffled = torch.randperm(len(self._lengths))
        order = shuffled[(self._lengths * blur)[shuffled].argsort(stable=True)]
        groups = torch.split(order, self._group_sizes)
        batches = [batch for group in groups for batch in torch.split(group, self._batch_size)]
        return (batches[at].tolist() for at in torch.randperm(len(batches)).tolist())
