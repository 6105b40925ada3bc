"""The processes that train together: those that `torchrun` starts, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from rawmodel.features.batch import Batch
from rawmodel.training.network import Network
from rawserve.signature.errors import InputError

Value = TypeVar("Value")


class _Logits(nn.Module):
    """DistributedDataParallel shares gradients only through `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        return self.network.logits(batch)


@dataclass(frozen=True)
class Workers:
    """Each process reads all the data, fits the same vocabularies and takes its own part of every batch."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def from_leader(self, value: Value) -> Value:
        """The first process's value, so that all make the same decision."""
        holder = [value]
        if self.size > 1:
            distributed.broadcast_object_list(holder)
        return holder[0]

    def check_same(self, digest: object, place: str) -> None:
        digests = [digest] * self.size
        if self.size > 1:
            distributed.all_gather_object(digests, digest)
        if differing := [rank for rank, other in enumerate(digests) if other != digests[0]]:
            raise InputError(f"process {differing[0]} read other rows than process 0; give each the whole file", place)

    def synchronised(self, network: Network) -> nn.Module:
        """A module that gives the logits, and whose gradients are the mean over the workers."""
        if self.size == 1:
            return _Logits(network)
        # Buffers are vocabularies and statistics, which never change.
        options: dict[str, Any] = {"broadcast_buffers": False, "find_unused_parameters": True}
        return nn.parallel.DistributedDataParallel(_Logits(network), **options)

    def shuffler(self) -> torch.Generator | None:
        """A stream that the workers share. The default one becomes each process's own, for its dropout."""
        if self.size == 1:
            return None
        seed = self.from_leader(int(torch.randint(2**62, ())))
        torch.manual_seed(seed + 1 + self.rank)
        return torch.Generator().manual_seed(seed)


@contextmanager
def joined(device: torch.device) -> Iterator[Workers]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Workers(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Workers(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
