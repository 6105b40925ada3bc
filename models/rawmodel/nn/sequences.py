"""Lists as padded tensors, for layers that need their order."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from rawmodel.errors import SpecError
from rawmodel.features.batch import Ragged
from rawmodel.nn.tracing import active_trace
from rawserve.signature.errors import InputError
from rawserve.signature.lists import Overflow

Side = Literal["right", "left"]


@dataclass(frozen=True, eq=False)
class Sequence:
    """The lists of B rows, padded with zeros to one length L, for layers that need their order.

    Get one from `Encoded.sequence`. A row's answer must not depend on its padding, so apply `mask` in every mean,
    maximum and softmax, and run a GRU or an LSTM through `recur`.

    Attributes:
        values: The embeddings or numbers, `[B, L, ...]`.
        lengths: How many real values each row has, int64 `[B]`.
        rows: Each value's index in its table, int64 `[B, L]`, with 0 in the padding. It is `None` for a list of
            numbers or vectors.
        side: Where the padding is. `[[7, 2], [5]]` is `[[7, 2], [5, 0]]` on the right, and `[[7, 2], [0, 5]]` on the
            left.

    Examples:
        >>> import rawmodel as rm
        >>> rows = [{"dwell": [7, 2]}, {"dwell": [5]}]
        >>> features = rm.Spec({"dwell": rm.NumberList(pooling="none")}).fit(rows)
        >>> sequence = rm.Encoder(features)(features.collate(rows)).sequence("dwell", side="left")
        >>> sequence.values[:, :, 0].tolist()
        [[7.0, 2.0], [0.0, 5.0]]
        >>> sequence.mask.tolist()
        [[True, True], [False, True]]
        >>> sequence.ragged().offsets
        tensor([0, 2, 3])
    """

    values: Tensor
    lengths: Tensor
    rows: Tensor | None = None
    side: Side = "right"

    @property
    def mask(self) -> Tensor:
        """Which positions hold real values: bool `[B, L]`. It follows `lengths`, so a real zero is not padding."""
        return _depths(self.values.shape[1], self.side, self.lengths.device) < self.lengths[:, None]

    def with_values(self, values: Tensor) -> "Sequence":
        """Put other values in the sequence, such as a layer's outputs.

        Args:
            values: A tensor `[B, L, ...]`.

        Returns:
            A new sequence with these values, and the same `lengths`, `rows` and `side`.
        """
        return replace(self, values=self._fitting(values))

    def ragged(self, values: Tensor | None = None) -> Ragged:
        """Remove the padding.

        Args:
            values: A tensor `[B, L, ...]`. The default is the sequence's own `values`.

        Returns:
            The N real entries, as `values` `[N, ...]` and `offsets` `[B + 1]`.
        """
        values = self.values if values is None else self._fitting(values)
        real = values.flatten(0, 1).index_select(0, self.mask.flatten().nonzero()[:, 0])
        return Ragged(real, torch.cat([self.lengths.new_zeros(1), self.lengths.cumsum(0)]))

    def _fitting(self, values: Tensor) -> Tensor:
        if values.shape[:2] != self.values.shape[:2]:
            raise ValueError(
                f"the values have shape {list(values.shape)}; it must start with the sequence's rows and length, "
                f"{list(self.values.shape[:2])}"
            )
        return values


class Paddings:
    """What a model pads in one run under `export`.

    A size read from a tensor's values cannot be traced through most layers. So each length that follows the batch is
    traced as the size of a stand-in input, which `graph.sequences` then computes from `longest`.
    """

    def __init__(self) -> None:
        self.stand_ins: list[Tensor] = []
        self.names: list[str] = []
        self.longest: list[Tensor] = []
        self.limits: dict[str, int] = {}
        self._offsets: list[Tensor] = []

    def free_length(self, name: str, offsets: Tensor, lengths: Tensor) -> int:
        slot = next((slot for slot, seen in enumerate(self._offsets) if seen is offsets), len(self._offsets))
        if slot == len(self._offsets):
            self._offsets.append(offsets)
            self.names.append(name)
            self.longest.append(lengths.max().clamp(min=1))
        return self.stand_ins[slot].shape[0] if self.stand_ins else int(self.longest[slot])

    def limit(self, name: str, length: int) -> None:
        self.limits[name] = min(length, self.limits.get(name, length))


_paddings: ContextVar[Paddings | None] = ContextVar("paddings", default=None)


@contextmanager
def recording_paddings(paddings: Paddings) -> Iterator[Paddings]:
    token = _paddings.set(paddings)
    try:
        yield paddings
    finally:
        _paddings.reset(token)


def pad(
    name: str,
    values: Tensor,
    offsets: Tensor,
    *,
    rows: Tensor | None = None,
    length: int | None = None,
    side: Side = "right",
    overflow: Overflow = "refuse",
    max_length: int | None = None,
) -> Sequence:
    """Pads the feature's `values` [N, ...] with zeros, to `length` or to the longest row (at least 1)."""
    if side not in ("right", "left"):
        raise SpecError(f"feature {name!r}: side is {side!r}; it must be 'right' or 'left'")
    if length is not None and (isinstance(length, bool) or not hasattr(length, "__index__") or length < 1):
        raise SpecError(f"feature {name!r}: length is {length!r}; it must be a whole number, 1 or more")
    paddings = None if torch.compiler.is_dynamo_compiling() else _paddings.get()
    starts, ends = offsets[:-1], offsets[1:]
    lengths = ends - starts
    if length is None and max_length == 1:
        length = 1
    elif length is None:
        length = paddings.free_length(name, offsets, lengths) if paddings else max(_longest(lengths), 1)
    elif (length := int(length)) < (max_length or length + 1):
        if overflow == "refuse" and paddings:
            paddings.limit(name, length)
        elif overflow == "refuse" and _longest(lengths) > length:
            raise InputError(
                f"rows[{int(lengths.argmax())}].{name} has {_longest(lengths)} values, and the model pads it to "
                f"{length}; send at most {length}, or give the feature a max_length with keep_first or keep_last"
            )
        lengths = lengths.clamp(max=length)
        starts, ends = (ends - lengths, ends) if overflow == "keep_last" else (starts, starts + lengths)
    depths = _depths(length, side, offsets.device)
    places = starts[:, None] + 1 + depths if side == "right" else ends[:, None] - depths
    places = places * (depths < lengths[:, None])
    return Sequence(_gather(values, places), lengths, None if rows is None else _gather(rows, places), side)


def _longest(lengths: Tensor) -> int:
    return int(lengths.max()) if len(lengths) else 0


def _depths(length: int, side: Side, device: torch.device) -> Tensor:
    """Each slot's distance from the end that is not padded."""
    depths = torch.arange(length, device=device)
    return depths if side == "right" else depths.flip(0)


def _gather(values: Tensor, places: Tensor) -> Tensor:
    """`places` count from 1, and 0 gives zeros."""
    values = torch.cat([values.new_zeros((1, *values.shape[1:])), values])
    shape = (*places.shape, *values.shape[1:])
    if active_trace():
        return torch.onnx.ops.symbolic("Gather", [values, places], dtype=values.dtype, shape=shape)
    return values.index_select(0, places.flatten()).reshape(shape)
