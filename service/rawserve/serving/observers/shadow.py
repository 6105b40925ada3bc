"""Scoring copies of answered requests with another version, in the time that live requests leave."""

import asyncio
import logging
import math
import threading
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import NamedTuple

from rawserve._core import Columns, all_finite
from rawserve.artifact.errors import ModelError
from rawserve.artifact.predictions import Arrays, in_order
from rawserve.serving.batching.spare_time import GilSharer
from rawserve.serving.jobs import Decoder, Job, Observer, SentRequest
from rawserve.serving.metrics.recorders import Observation, ShadowMetrics, SkipReason
from rawserve.serving.observers.differences import Differences, LiveAnswer, Pairs, add_differences, pair_outputs
from rawserve.serving.versions import ModelVersion
from rawserve.signature.batch import measure
from rawserve.signature.cutting import BatchLimits, cut
from rawserve.signature.errors import InputError

log = logging.getLogger("rawserve")

_MOST_HELD_BYTES = 2**25
_MOST_WAITING_S = 0.2
"""Of work. So a burst is scored once it has passed, and lasting load is sampled."""
_FIRST_ROW_S = 1e-4
_GROUP_ROWS = 256


class _Copy(NamedTuple):
    sent: SentRequest
    decoder: Decoder
    rows: int
    live: LiveAnswer
    held_bytes: int


@dataclass
class _Outcome:
    """Of the copies that were scored together."""

    scored: list[Observation] = field(default_factory=list)
    differences: Differences = field(default_factory=dict)
    skipped: Counter[SkipReason] = field(default_factory=Counter)
    causes: dict[SkipReason, str] = field(default_factory=dict)


class Shadow:
    """A version that scores copies of requests, and whose answers no client gets.

    Takes only as many rows as it has time for. The rest, and those that it cannot score, are counted.

    It has no part in the version's own queue, so its rows are in none of the model's metrics.
    """

    def __init__(self, served: ModelVersion, limits: BatchLimits, stuck_s: float) -> None:
        self.served = served
        self._limits = served.model.batch_limits(limits)
        self._metrics = ShadowMetrics(served.metrics)
        self._skipped_as_busy = self._metrics.skipped["busy"]
        self._copies: deque[_Copy] = deque()
        self._held_bytes = self._waiting_rows = 0
        self._credit_s, self._row_s = 0.0, _FIRST_ROW_S
        self._is_working = self._is_retired = False
        self._stuck_s, self._stuck_at = stuck_s, math.inf
        self._reported: set[SkipReason] = set()

    def observer(self, live: ModelVersion, decoder: Decoder) -> Observer:
        """For what `live` answers. `decoder` reads the same protocol for the shadow."""
        pairs = pair_outputs(self.served.model.manifest.outputs, live.model.manifest.outputs)
        return partial(self._take, decoder, pairs)

    def work(self, seconds: float, now: float) -> None:
        """Starts on as many copies as fit these spare seconds. Time is never saved up, but a debt is paid off."""
        self._credit_s = min(self._credit_s, 0) + seconds
        if self._is_working:
            if now > self._stuck_at:
                self._stuck_at, name, version = math.inf, self.served.name, self.served.version
                log.error("the shadow, %s version %s, is stuck (--stuck-s); only a restart ends its run", name, version)
            return
        copies, rows = [], 0
        while self._copies and rows * self._row_s < self._credit_s:
            copies.append(copy := self._copies.popleft())
            rows += copy.rows
            self._held_bytes -= copy.held_bytes
        if copies:
            self._waiting_rows -= rows
            self._is_working, self._stuck_at, loop = True, now + self._stuck_s, asyncio.get_running_loop()
            # A daemon, so that a run which never returns cannot keep the process from exiting.
            threading.Thread(target=self._score_all, args=(copies, loop), name="rawserve-shadow", daemon=True).start()

    def retire(self) -> None:
        self._skipped_as_busy[0] += self._waiting_rows
        self._copies.clear()
        self._is_retired = True

    def _take(
        self, decoder: Decoder, pairs: Pairs, job: Job, sent: SentRequest, arrays: Arrays, first: int, rows: int
    ) -> None:
        if (
            self._waiting_rows * self._row_s >= _MOST_WAITING_S
            or self._held_bytes >= _MOST_HELD_BYTES
            or self._is_retired
        ):
            self._skipped_as_busy[0] += rows
            return
        live = [arrays[position][first : first + rows].copy() for _, position in pairs]
        self._copies.append(_Copy(sent, decoder, rows, LiveAnswer(rows, pairs, live), size := sent.held_bytes(live)))
        self._waiting_rows += rows
        self._held_bytes += size

    def _score_all(self, copies: list[_Copy], loop: asyncio.AbstractEventLoop) -> None:
        started, outcome = monotonic(), _Outcome()
        try:
            for group in self._decode(copies, outcome):
                self._score(group, outcome)
        except Exception as error:
            outcome = _Outcome()
            _skip(outcome, "failed", sum(copy.rows for copy in copies), error)
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self._record, outcome, sum(copy.rows for copy in copies), monotonic() - started)

    def _decode(self, copies: list[_Copy], outcome: _Outcome) -> Iterator[list[tuple[_Copy, Columns]]]:
        """In groups that each fit a batch, or are one request."""
        group: list[tuple[_Copy, Columns]] = []
        size, sharer = measure([]), GilSharer()
        for copy in copies:
            sharer.give_way()
            try:
                columns = copy.decoder.decode(copy.sent.body, copy.sent.headers)[0]
                if len(columns) != copy.rows:
                    raise InputError("it finds another number of rows")
            except InputError as error:
                _skip(outcome, "refused", copy.rows, error)
                continue
            own = measure([columns])
            size = size.plus(own)
            if group and not (size.rows <= _GROUP_ROWS and self._limits.hold(size)):
                yield group
                group, size = [], own
            group.append((copy, columns))
        if group:
            yield group

    def _score(self, group: list[tuple[_Copy, Columns]], outcome: _Outcome) -> None:
        """If a group fails, each half runs again, so that one request costs the others nothing."""
        try:
            arrays, observations = self._run([columns for _, columns in group])
        except ModelError as error:
            if len(group) == 1:
                _skip(outcome, "failed", group[0][0].rows, error)
            else:
                self._score(group[: len(group) // 2], outcome)
                self._score(group[len(group) // 2 :], outcome)
            return
        outcome.scored += observations
        add_differences(outcome.differences, arrays, [copy.live for copy, _ in group])

    def _run(self, parts: list[Columns]) -> tuple[Arrays, list[Observation]]:
        model, observations = self.served.model, []

        def run(*columns: Columns) -> Arrays:
            result = model.run(batch := model.signature.collate_for_session(*columns))
            observations.append(self.served.metrics.observe(batch, result.unknown, result.arrays))
            return result.arrays

        if len(parts) > 1:
            arrays = run(*parts)
        else:
            pieces = list(cut(parts[0], self._limits))
            arrays = in_order([run(piece.columns) for piece in pieces], [piece.positions for piece in pieces])
        if not all_finite(arrays):
            raise ModelError("an output is not finite")
        return arrays, observations

    def _record(self, outcome: _Outcome, rows: int, seconds: float) -> None:
        self._is_working = False
        self._credit_s -= seconds
        self._row_s = (self._row_s + seconds / rows) / 2
        self._metrics.record(outcome.scored, outcome.differences)
        for reason, skipped in outcome.skipped.items():
            self._metrics.skipped[reason][0] += skipped
            if reason not in self._reported:
                self._reported.add(reason)
                name, version, cause = self.served.name, self.served.version, outcome.causes[reason]
                log.warning(
                    "the shadow, %s version %s, %s a request (%s); more are counted", name, version, reason, cause
                )


def _skip(outcome: _Outcome, reason: SkipReason, rows: int, error: Exception) -> None:
    """The message is left out, because it may quote a feature's value."""
    outcome.skipped[reason] += rows
    outcome.causes[reason] = (error.code if isinstance(error, InputError) else "") or type(error).__name__
