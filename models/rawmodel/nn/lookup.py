"""The id remap as a module."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rawmodel.errors import SpecError
from rawmodel.features.vocabulary import Vocabulary
from rawmodel.nn.tracing import active_trace
from rawmodel.readers.values import read_values
from rawserve.signature.errors import InputError

_MANY_IDS, _MANY_KEYS = 4096, 2**16


class Lookup(torch.nn.Module):
    """A layer that maps raw ids to the indices of a table of your own. An id that it does not know gets 0.

    It is a binary search on the ids' own device, and never waits for that device. Its keys are in the `state_dict`,
    and a module that holds one exports with a plain `torch.onnx.export` too.

    Args:
        keys: V signed or unsigned 64-bit ids, which get the indices 1 to V in their order. Or a dict from each id to
            its index.

    Raises:
        SpecError: If a key is given twice.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> lookup = rm.Lookup([900, 17, 2**60])
        >>> lookup(torch.tensor([[17, 2**60], [5, 900]])).tolist()
        [[2, 3], [0, 1]]
    """

    keys: Tensor
    values: Tensor

    def __init__(self, keys: Iterable[int] | Mapping[int, int] | Tensor) -> None:
        super().__init__()
        ids = _read_ids(keys.keys() if isinstance(keys, Mapping) else keys, "keys")
        values = _read_ids(keys.values(), "values") if isinstance(keys, Mapping) else np.arange(1, len(ids) + 1)
        order = np.argsort(ids)
        ids = ids[order]
        if len(repeated := ids[1:][ids[1:] == ids[:-1]]):
            raise SpecError(f"the key {repeated[0]} is given twice (an id from 2^63 on is its signed twin)")
        self.register_buffer("keys", torch.from_numpy(ids))
        self.register_buffer("values", torch.from_numpy(values[order]))

    def forward(self, ids: Tensor) -> Tensor:
        """Look up ids. Call it as `lookup(ids)`.

        Args:
            ids: An int64 tensor of any shape.

        Returns:
            Their indices, as an int64 tensor of the same shape on the same device.
        """
        if ids.is_floating_point():
            raise TypeError(f"Lookup takes int64 ids, not {ids.dtype}, which cannot hold every id exactly")
        ids = ids.long()
        if trace := active_trace():
            return trace.remap(ids, self.pairs)
        if not self.keys.shape[0]:
            return torch.zeros_like(ids)
        keys, values = self.keys.to(ids.device), self.values.to(ids.device)
        if torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export():
            return _unrolled_search(keys, values, ids.reshape(-1)).reshape(ids.shape)
        if ids.device.type == "cpu" and ids.numel() >= _MANY_IDS and len(keys) >= _MANY_KEYS:
            at = _batched_binary_search(keys, ids.reshape(-1)).reshape(ids.shape)
        else:  # Searching all but the last key keeps every position in range.
            at = torch.searchsorted(keys[:-1], ids.contiguous())
        return values.take(at) * (keys.take(at) == ids)

    def pairs(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return self.keys.cpu().numpy(), self.values.cpu().numpy()

    def extra_repr(self) -> str:
        return f"{len(self.keys)} keys"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        """A checkpoint may hold any number of keys."""
        for name in ("keys", "values"):
            if (saved := state_dict.get(prefix + name)) is not None and saved.shape != getattr(self, name).shape:
                setattr(self, name, getattr(self, name).new_empty(saved.shape))
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _batched_binary_search(keys: Tensor, ids: Tensor) -> Tensor:
    """Searches for all ids in lockstep, so their cache misses overlap. That is twice as fast as `searchsorted`."""
    at, span = torch.zeros_like(ids), len(keys)
    while half := span // 2:
        at.add_(ids >= keys[half:].index_select(0, at), alpha=half)
        span -= half
    return at


def _unrolled_search(keys: Tensor, values: Tensor, ids: Tensor) -> Tensor:
    """`searchsorted` has no ONNX translation. Each step halves the span that holds the last key not above the id."""
    at, span = torch.zeros_like(ids), int(keys.shape[0])
    while half := span // 2:
        middle = at + half
        at = torch.where(ids < keys.index_select(0, middle), at, middle)
        span -= half
    return values.index_select(0, at) * (keys.index_select(0, at) == ids).long()


def _read_ids(given: Any, place: str) -> NDArray[np.int64]:
    if isinstance(given, Vocabulary):
        given = given.keys
    if isinstance(given, Tensor):
        given = given.detach().cpu().numpy()
    if isinstance(given, np.ndarray) and given.ndim == 1 and given.dtype.kind in "iu":
        return given.astype(np.int64)
    try:
        return read_values(given, "int64").present(0)
    except InputError as error:
        raise error.within(place) from None
