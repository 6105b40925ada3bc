"""The processes that train together: those that `torchrun` starts, or this one alone."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from rawserve.artifact.devices import DEVICE_PATTERN
from rawserve.artifact.errors import DeviceError
from rawserve.signature.errors import InputError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Workers:
    """This process's place among those that train together, and what they exchange.

    Each process reads all the data, fits the same vocabularies and takes its own part of every batch.
    """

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
            cause = f"process {differing[0]} read other rows, settings or vocabularies than process 0"
            raise InputError(f"{cause}; give each the same files", place)

    def copy_leaders_weights(self, module: nn.Module) -> None:
        """Gives every process the first one's weights."""
        for parameter in module.parameters() if self.size > 1 else ():
            distributed.broadcast(parameter.data, 0)

    def share_dense(self, parameters: Sequence[Tensor]) -> None:
        """Sums their gradients over the processes, in one message."""
        if self.size > 1:
            own = [torch.zeros_like(each) if each.grad is None else each.grad for each in parameters]
            distributed.all_reduce(flat := torch.cat([each.flatten() for each in own]))
            for parameter, summed in zip(parameters, torch.split(flat, [each.numel() for each in own]), strict=True):
                parameter.grad = summed.view_as(parameter)

    def share_sparse(self, indices: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Gathers every process's sparse gradients. NCCL takes only dense tensors of one size, so they are padded."""
        if self.size == 1:
            return indices, gradients
        counts = torch.cat(self._gather(indices.new_tensor([len(indices)]))).tolist()

        def share(own: Tensor) -> Tensor:
            padded = torch.cat([own, own.new_zeros(max(*counts, 1) - len(own), *own.shape[1:])])
            return torch.cat([part[:count] for part, count in zip(self._gather(padded), counts, strict=True)])

        return share(indices), share(gradients)

    def _gather(self, own: Tensor) -> list[Tensor]:
        distributed.all_gather(parts := [torch.empty_like(own) for _ in range(self.size)], own)
        return parts

    def shuffler(self) -> torch.Generator | None:
        """A random generator that is the same in every process. Also reseeds the default one, so dropout differs."""
        if self.size == 1:
            return None
        seed = self.from_leader(int(torch.randint(2**62, ())))
        torch.manual_seed(seed + 1 + self.rank)
        return torch.Generator().manual_seed(seed)


def training_device(name: str) -> torch.device:
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    cards = 0 if name == "cpu" else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not (cards and torch.cuda.is_available())):
        return torch.device("cpu")
    card = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))  # `torchrun` gives each process a card.
    if card >= cards:
        cause = f"sees {cards} NVIDIA card(s), numbered from 0" if torch.version.cuda else "was built without CUDA"
        raise DeviceError(f"cannot use device cuda:{card}: this PyTorch {cause}; use --device cpu")
    return torch.device("cuda", card)


@contextmanager
def join_workers(device: torch.device) -> Iterator[Workers]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Workers(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # An optimiser imports this, and its default arguments keep whatever group exists by then. The group's threads would
    # outlive `destroy_process_group`, and abort the process if they free a tensor while Python shuts down.
    import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Workers(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
