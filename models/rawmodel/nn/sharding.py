"""One table in several tensors, with the meaning of TensorFlow's `embedding_lookup`."""

import math
from collections.abc import Callable, Iterable
from itertools import accumulate
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

from rawmodel.errors import SpecError
from rawmodel.nn.tracing import active_trace

_STRATEGIES = ("mod", "div")


class ShardedEmbedding(torch.nn.Module):
    """A table of embeddings that is split into several tensors, its *shards*, which may be on different devices.

    It works as TensorFlow's `embedding_lookup` does. Its ids are the indices of the whole table, from 0 up, so map raw
    ids with a `Lookup` first. An exported file reads every shard for every id, so keep the shards few.

    Args:
        shards: One tensor `[size, ...]`, or a list of n that differ only in their size. The sizes must be as equal as
            they can be, with the larger ones first.
        strategy: With `"mod"`, id `i` is at index `i // n` of shard `i % n`. With `"div"`, each shard holds one
            contiguous range of ids.
        max_norm: Scale down each result to at most this L2 norm. The table itself does not change.
        transform: A function or module to apply after `max_norm`. It gets several results as `[count, ...]`, on their
            shard's device, and must treat each one on its own.

    Raises:
        SpecError: If the shards do not fit together, or an option is not valid.

    Examples:
        >>> import torch
        >>> import rawmodel as rm
        >>> even, odd = torch.tensor([[0.0], [20.0], [40.0]]), torch.tensor([[10.0], [30.0]])
        >>> table = rm.ShardedEmbedding([even, odd], strategy="mod")
        >>> table(torch.tensor([3, 4])).tolist()
        [[30.0], [40.0]]
    """

    def __init__(
        self,
        shards: Tensor | Iterable[Tensor],
        strategy: Literal["mod", "div"] = "mod",
        max_norm: float | None = None,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        given = [shards] if isinstance(shards, Tensor) or not isinstance(shards, Iterable) else list(shards)
        _check_shards(given)
        if strategy not in _STRATEGIES:
            raise SpecError(f"unknown strategy {strategy!r}; use 'mod' or 'div'")
        if max_norm is not None and not (isinstance(max_norm, Real) and 0 < float(max_norm) < math.inf):
            raise SpecError(f"max_norm is {max_norm!r}; give a number above 0, or None")
        if transform is not None and not callable(transform):
            raise SpecError(f"transform is {transform!r}; give a function or a module, or None")
        self.strategy, self.max_norm, self.transform = strategy, max_norm, transform
        self._starts = [0, *accumulate(len(shard) for shard in given)]
        self.num_embeddings = self._starts[-1]
        for number, shard in enumerate(given):
            self._hold(f"shard_{number}", shard)

    @property
    def shards(self) -> list[Tensor]:
        return [getattr(self, f"shard_{number}") for number in range(len(self._starts) - 1)]

    def forward(self, ids: Tensor) -> Tensor:
        """Look up embeddings. Call it as `table(ids)`.

        Args:
            ids: An integer tensor of any shape.

        Returns:
            A tensor on the ids' device, with the shape of `ids` and then that of one embedding.

        Raises:
            IndexError: If an id is outside the table.
        """
        if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.dtype == torch.bool:
            raise TypeError(f"ShardedEmbedding takes a tensor of integer ids, not {getattr(ids, 'dtype', type(ids))}")
        flat = ids.long().reshape(-1)
        outside = (flat < 0) | (flat >= self.num_embeddings)
        if torch.compiler.is_exporting() or torch.onnx.is_in_onnx_export():
            found = self._in_graph(flat, outside)
        elif outside.any():
            raise IndexError(
                f"id {int(flat[outside][0])} is out of range, since the table has rows 0 to {self.num_embeddings - 1}; "
                "map raw ids to rows with rawmodel.Lookup, and count its row 0"
            )
        else:
            found = self._by_shard(flat)
        return found.reshape(ids.shape + found.shape[1:])

    def extra_repr(self) -> str:
        return f"{self.num_embeddings} rows in {len(self.shards)} shard(s), {self.strategy}, max_norm={self.max_norm}"

    def _hold(self, name: str, shard: Tensor) -> None:
        """A tensor that autograd already follows is kept itself, so that its owner sees the gradient."""
        if not shard.is_leaf:
            self.register_buffer(name, shard)
        elif shard.requires_grad or isinstance(shard, torch.nn.Parameter):
            self._parameters[name] = shard  # type: ignore[assignment]
        else:
            self.register_parameter(name, torch.nn.Parameter(shard, shard.is_floating_point()))

    def _locate(self, ids: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each shard: which ids it holds, and the rows that those have in it."""
        count = len(self._starts) - 1
        if self.strategy == "mod" and count > 1:
            owners, rows = ids % count, ids // count
            return [(owners == number, rows) for number in range(count)]
        ranges = zip(self._starts, self._starts[1:], strict=False)
        return [((ids >= start) & (ids < end), ids - start) for start, end in ranges]

    def _by_shard(self, ids: Tensor) -> Tensor:
        parts, places = [], []
        for shard, (held, rows) in zip(self.shards, self._locate(ids), strict=True):
            places.append(held.nonzero()[:, 0])
            parts.append(self._finish(shard.index_select(0, rows[places[-1]].to(shard.device))).to(ids.device))
        return torch.cat(parts).index_select(0, torch.cat(places).argsort())

    def _in_graph(self, ids: Tensor, outside: Tensor) -> Tensor:
        """Every shard is read for every id: no size then depends on a value, and the table is never joined."""
        located = self._locate(torch.where(outside, 0, ids))
        # Gather counts a negative index from the end, so the first shard is asked for a row that it cannot have.
        spare = torch.where(outside, torch.where(ids < 0, self.num_embeddings, ids), 0)
        first, *others = (
            (shard, held, rows) for shard, (held, rows) in zip(self.shards, located, strict=True) if shard.shape[0]
        )
        shard, held, rows = first
        found = shard.index_select(0, torch.where(held & ~outside, rows, spare).to(shard.device)).to(ids.device)
        for shard, held, rows in others:
            part = shard.index_select(0, torch.where(held, rows, 0).to(shard.device)).to(ids.device)
            found = torch.where(held.reshape(-1, *[1] * (part.ndim - 1)), part, found)
        if torch.compiler.is_exporting() and (active_trace() or torch.onnx.is_in_onnx_export()):
            found = found + _zero_or_failure(outside).to(found.dtype)
        return self._finish(found)

    def _finish(self, found: Tensor) -> Tensor:
        if self.max_norm is not None:
            squares = found.to(torch.promote_types(found.dtype, torch.float32)).square()
            if found.ndim > 1:
                squares = squares.sum(tuple(range(1, found.ndim)), keepdim=True)
            # Clamped before the root, whose slope at a zero vector is infinite.
            found = found * (self.max_norm / squares.clamp(min=self.max_norm**2).sqrt()).to(found.dtype)
        return found if self.transform is None else self.transform(found)


def _zero_or_failure(outside: Tensor) -> Tensor:
    """On CUDA an out-of-range Gather gives zeros. A Range with a step of 0 fails the run on every device."""
    zero = torch.zeros((), dtype=torch.int64, device=outside.device)
    # The extra entry is because CUDA cannot reduce an empty tensor.
    step = (torch.cat([outside.long(), zero[None]]).sum() == 0).long()
    return torch.onnx.ops.symbolic("Range", [zero, zero + 1, step], dtype=torch.int64, shape=[1])


def _check_shards(shards: list[Tensor]) -> None:
    if not shards:
        raise SpecError("there are no shards; give a tensor, or a list of at least one")
    for number, shard in enumerate(shards):
        if not isinstance(shard, Tensor):
            raise SpecError(f"shard {number} is a {type(shard).__name__}; give a tensor, such as a layer's `.weight`")
        if not shard.ndim:
            raise SpecError(f"shard {number} is a single number; its first axis must be its rows")
        if (shard.shape[1:], shard.dtype) != (shards[0].shape[1:], shards[0].dtype):
            raise SpecError(
                f"shard {number} has rows of {list(shard.shape[1:])} {shard.dtype}, and shard 0 of "
                f"{list(shards[0].shape[1:])} {shards[0].dtype}; they must be the same"
            )
    sizes = [len(shard) for shard in shards]
    least, longer = divmod(sum(sizes), len(sizes))
    if not sum(sizes):
        raise SpecError("the shards have no rows")
    if sizes != (fitting := [least + (number < longer) for number in range(len(sizes))]):
        raise SpecError(f"the shards have {sizes} rows, but {sum(sizes)} ids over {len(sizes)} shards need {fitting}")
