"""Labelled rows, split and shuffled on their way to a temporary file, so that memory holds one block at a time."""

import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rawmodel.features.profiling.dataset import DatasetProfile
from rawmodel.features.profiling.labels import Target
from rawmodel.training.splitting import hold_outs
from rawmodel.training.splitting.blocks import Block, Floats, Spool, join_blocks, restore_block, temporary_spool
from rawmodel.training.splitting.duplicates import RepeatCounts
from rawmodel.training.splitting.hold_outs import VALIDATION_SHARE, HoldOut
from rawmodel.training.splitting.labelled import Moment, moment, read_labelled
from rawserve.signature.batch import Signature
from rawserve.signature.errors import InputError

BLOCK_ROWS = 32_768
_SAMPLED_TIMES = 2**17
_VALIDATION = 0


class Split:
    """Reads the labelled rows as it is made, and parts them into training blocks and validation rows.

    Every training block is a random sample of the training side, however the file was sorted.

    The validation rows are those of `validation_file`, or the latest ones, or random ones. Of a large validation side,
    a sample is kept. `has_copies` says that rows were found to be copies of each other. `cut` is the time from which
    rows are held out, and `latest` that of the last row.

    Rows up to the time `learnt` are skipped, unless no row is later: then `is_all_learnt`, and none are. If the later
    rows all have one time, as in a log that has only the date, then `has_one_time`, and random ones are held out.
    `are_later` says that every row which is left is known to be later than `learnt`.
    """

    def __init__(
        self,
        dataset: DatasetProfile,
        validation_file: DatasetProfile | None,
        signature: Signature,
        target: Target,
        spool: Spool,
        seed: int,
        learnt: Moment | None = None,
    ) -> None:
        self._spool, self._signature = spool, signature
        # A stream of its own: data that was generated from the same seed would otherwise be split by its values.
        self._random = np.random.default_rng([seed, *b"validation"])
        self._most_validation_rows = BLOCK_ROWS * (4 if len(target.counts) <= 2 else 1)
        self.is_random = not (validation_file or dataset.data.split_by)
        self.digest = self.training_rows = self.held_out_rows = self.timeless_rows = self.skipped_rows = 0
        self.is_all_learnt = self.has_one_time = self.are_later = False
        self.latest: Moment | None = None
        self.thousands_points: set[str] = set()
        total = sum(target.counts)
        self.repeats = RepeatCounts(signature, total + (validation_file.rows if validation_file else 0))
        with temporary_spool() as waiting:
            own, after = self._read(dataset, target, waiting, learnt)
            others = self._read(validation_file, target, waiting)[0] if validation_file else []
            total -= self.skipped_rows

            def blocks(offsets: list[int]) -> Iterator[Block]:
                for offset in offsets:
                    block = restore_block(signature, waiting.get(offset))
                    yield block.take(np.flatnonzero(~(block.times <= after))) if self.skipped_rows else block

            times = self._sample_times(blocks(own) if dataset.data.split_by else (), total)
            self.has_copies = self.repeats.finds_copies()
            hold_out = hold_outs.NOTHING if validation_file else self._hold_out(dataset, target, times)
            self.cut = None if hold_out.first_time is None else str(moment(hold_out.first_time, dataset, signature))
            self.blocks = math.ceil(total * (1 - hold_out.share) / BLOCK_ROWS)
            # Each part holds the offset of its block's previous one: a list of them would grow as the rows squared.
            # After the validation rows and the training blocks come, for each block, held-out rows outside the sample.
            self._offsets: list[int | None] = [None] * (2 * self.blocks + 1)
            held_out = validation_file.rows if validation_file else total * hold_out.share
            for block in blocks(own):
                self._put(block, hold_out.takes(block), held_out)
            for block in blocks(others):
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
        return map(self._load, self._offsets[1 : self.blocks + 1])

    def mixed(self) -> Iterator[Block]:
        """The training blocks, each with its part of all the rows that were held out."""
        sample = self.validation
        for number, block in enumerate(self.training()):
            part = sample.take(np.arange(number, len(sample.rows), self.blocks))
            yield join_blocks(self._signature, [block, part, self._load(self._offsets[1 + self.blocks + number])])

    def _read(
        self, dataset: DatasetProfile, target: Target, waiting: Spool, learnt: Moment | None = None
    ) -> tuple[list[int], float]:
        """Reads the file to its end. Returns where its blocks wait, and the time up to which to skip rows."""
        is_comparable = learnt and dataset.data.split_by and moment(learnt.value, dataset, self._signature) == learnt
        after = learnt.value if learnt and is_comparable else -np.inf
        offsets, last_two = [], np.zeros(0)
        for block in read_labelled(dataset, self._signature, target, self.thousands_points):
            offsets.append(waiting.put(block.dump()))
            self.repeats.add(block)
            if dataset.data.split_by:
                last_two = np.union1d(last_two, block.times[~np.isnan(block.times)])[-2:]
                self.timeless_rows += int(np.isnan(block.times).sum())
                self.skipped_rows += int((block.times <= after).sum())
        if len(last_two):
            self.latest = moment(float(last_two[-1]), dataset, self._signature)
            if last_two[-1] <= after:
                self.is_all_learnt, self.skipped_rows = True, 0
            self.are_later = bool(is_comparable) and not self.timeless_rows and not self.is_all_learnt
            self.has_one_time = bool(is_comparable and (last_two > after).sum() == 1)
        return offsets, after

    def _sample_times(self, blocks: Iterable[Block], total: int) -> Floats:
        parts = (block.times[self._random.random(len(block.rows)) * total < _SAMPLED_TIMES] for block in blocks)
        return np.concatenate([np.zeros(0), *parts])

    def _hold_out(self, dataset: DatasetProfile, target: Target, times: Floats) -> HoldOut:
        if self.has_one_time:
            return hold_outs.at_random(VALIDATION_SHARE, self._random)
        if dataset.data.split_by:
            return hold_outs.latest(times, f"{dataset.data.name}, column {dataset.data.split_by}")
        share = min(VALIDATION_SHARE, BLOCK_ROWS / sum(target.counts))
        if self.has_copies:
            return hold_outs.by_content(len(self._signature.features), share, self._random)
        return hold_outs.by_class(target.counts, share, self._random)

    def _put(self, block: Block, is_held_out: NDArray[np.bool_], held_out: float) -> None:
        blocks = self._random.integers(1, self.blocks + 1, len(is_held_out))
        is_sampled = is_held_out
        if held_out > self._most_validation_rows:
            is_sampled = is_held_out & (self._random.random(len(blocks)) * held_out < self._most_validation_rows)
        blocks = np.where(is_sampled, _VALIDATION, blocks + self.blocks * is_held_out)
        self.training_rows += int((~is_held_out).sum())
        self.held_out_rows += int(is_held_out.sum())
        order = np.argsort(blocks, kind="stable")
        numbers, starts = np.unique(blocks[order], return_index=True)
        for number, positions in zip(numbers.tolist(), np.split(order, starts)[1:], strict=True):
            dumped = block.take(positions).dump()
            self._offsets[number] = self._spool.put((self._offsets[number], dumped))
            self.digest = zlib.crc32(dumped[1], zlib.crc32(dumped[0], self.digest))

    def _load(self, offset: int | None) -> Block:
        parts = []
        while offset is not None:
            offset, dumped = self._spool.get(offset)
            parts.append(restore_block(self._signature, dumped))
        return join_blocks(self._signature, parts[::-1])
