"""Labelled rows, split and shuffled on their way to a temporary file, so that memory holds one block at a time."""

import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.profiling.dataset import DatasetProfile
from rawmodel.features.profiling.labels import Target
from rawmodel.training.splitting import hold_outs
from rawmodel.training.splitting.blocks import Block, Spool, join_blocks, restore_block, temporary_spool
from rawmodel.training.splitting.duplicates import RepeatCounts
from rawmodel.training.splitting.hold_outs import VALIDATION_SHARE, HoldOut
from rawmodel.training.splitting.labelled import read_labelled, spell_time
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError

BLOCK_ROWS = 32_768
_SAMPLED_TIMES = 2**17
_VALIDATION, _UNUSED = 0, -1


class Split:
    """Reads the labelled rows as it is made, and parts them into training blocks and validation rows.

    Every training block is a random sample of the training side, however the file was sorted.

    The validation rows are those of `validation_file`, or the latest ones, or random ones. Of a large validation side,
    a sample is kept. `has_copies` says that rows were found to be copies of each other. `cut` is the time from which
    rows are held out.
    """

    def __init__(
        self,
        dataset: DatasetProfile,
        validation_file: DatasetProfile | None,
        signature: Signature,
        target: Target,
        spool: Spool,
        seed: int,
    ) -> None:
        self._spool, self._signature = spool, signature
        # A stream of its own: data that was generated from the same seed would otherwise be split by its values.
        self._random = np.random.default_rng([seed, *b"validation"])
        self._most_validation_rows = BLOCK_ROWS * (4 if len(target.counts) <= 2 else 1)
        self.is_random = not (validation_file or dataset.data.split_by)
        self.digest = self.training_rows = self.held_out_rows = self.timeless_rows = 0
        self.thousands_points: set[str] = set()
        total = sum(target.counts)
        self.repeats = RepeatCounts(signature, total + (validation_file.rows if validation_file else 0))
        with temporary_spool() as waiting:
            own, times = self._read(dataset, target, waiting, total)
            others = self._read(validation_file, target, waiting, validation_file.rows)[0] if validation_file else ()
            self.has_copies = self.repeats.finds_copies()
            hold_out = hold_outs.NOTHING if validation_file else self._hold_out(dataset, target, times)
            self.cut = None if hold_out.first_time is None else spell_time(hold_out.first_time, dataset, signature)
            self.blocks = math.ceil(total * (1 - hold_out.share) / BLOCK_ROWS)
            # Each part holds the offset of its block's previous one: a list of them would grow as the rows squared.
            self._offsets: list[int | None] = [None] * (self.blocks + 1)
            held_out = validation_file.rows if validation_file else total * hold_out.share
            for block in own:
                self._put(block, hold_out.takes(block), held_out)
            for block in others:
                self._put(block, np.ones(len(block.rows), bool), held_out)
        if self._offsets[_VALIDATION] is None:
            cause = (
                "has no row with one of the training labels"
                if validation_file
                else "has too few different rows of each class"
            )
            raise InputError(f"{cause}, which leaves none to validate on", (validation_file or dataset).data.name)
        self.validation = self._load(self._offsets[_VALIDATION])

    def training(self) -> Iterator[Block]:
        return map(self._load, self._offsets[1:])

    def mixed(self) -> Iterator[Block]:
        """The training blocks, each with its part of the validation rows."""
        extra = self.validation
        for number, block in enumerate(self.training()):
            yield join_blocks(self._signature, [block, extra.take(np.arange(number, len(extra.rows), self.blocks))])

    def _read(
        self, dataset: DatasetProfile, target: Target, waiting: Spool, total: int
    ) -> tuple[Iterable[Block], NDArray[np.float64]]:
        """Reads the file to its end. Returns its blocks, to go through once, and a sample of its times."""
        offsets, times = [], [np.zeros(0)]
        for block in read_labelled(dataset, self._signature, target, self.thousands_points):
            offsets.append(waiting.put(block.dump()))
            self.repeats.add(block)
            if dataset.data.split_by:
                times.append(block.times[self._random.random(len(block.rows)) * total < _SAMPLED_TIMES])
                self.timeless_rows += int(np.isnan(block.times).sum())
        return (restore_block(self._signature, waiting.get(offset)) for offset in offsets), np.concatenate(times)

    def _hold_out(self, dataset: DatasetProfile, target: Target, times: NDArray[np.float64]) -> HoldOut:
        if dataset.data.split_by:
            return hold_outs.latest(times, f"{dataset.data.name}, column {dataset.data.split_by}")
        share = min(VALIDATION_SHARE, BLOCK_ROWS / sum(target.counts))
        if self.has_copies:
            return hold_outs.by_content(len(self._signature.features), share, self._random)
        return hold_outs.by_class(target.counts, share, self._random)

    def _put(self, block: Block, is_held_out: NDArray[np.bool_], held_out: float) -> None:
        blocks = self._random.integers(1, self.blocks + 1, len(is_held_out))
        blocks[is_held_out] = _VALIDATION
        if held_out > self._most_validation_rows:
            blocks[is_held_out & (self._random.random(len(blocks)) * held_out >= self._most_validation_rows)] = _UNUSED
        self.training_rows += int((~is_held_out).sum())
        self.held_out_rows += int(is_held_out.sum())
        order = np.argsort(blocks, kind="stable")
        numbers, starts = np.unique(blocks[order], return_index=True)
        for number, positions in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True):
            if number != _UNUSED:
                dumped = block.take(positions).dump()
                self._offsets[number] = self._spool.put((self._offsets[number], dumped))
                self.digest = zlib.crc32(dumped[1], zlib.crc32(dumped[0], self.digest))

    def _load(self, offset: int | None) -> Block:
        parts = []
        while offset is not None:
            offset, dumped = self._spool.get(offset)
            parts.append(restore_block(self._signature, dumped))
        return join_blocks(self._signature, parts[::-1])
