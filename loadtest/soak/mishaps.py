"""What the soak does to the server's processes and to its disk."""

import os
import re
import resource
import signal
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from loadtest.soak.releases import Releases, metric, wait_for

_NOTICE_S = 0.5
"""The proxy may still send on a dead worker's connection until it has seen that close."""


class Outage(NamedTuple):
    """From a worker's last moment of work until its connections were known to be gone."""

    began: float
    ended: float


class Mishaps:
    """Only worker 0 is ever harmed, so that worker 1 lives through the whole soak and would show a leak."""

    def __init__(self, url: str, log: Path, releases: Releases) -> None:
        self.outages: list[Outage] = []
        self.changes = [self.kill_worker, self.freeze_worker, self.fill_disk, releases.hide]
        self._url, self._log, self._releases = url, log, releases
        wait_for("both workers", lambda: bool(self.pids(0) and self.pids(1)))

    def pids(self, worker: int) -> list[int]:
        return list(map(int, re.findall(rf"worker {worker} \(pid (\d+)\) takes connections", self._log.read_text())))

    def kill_worker(self) -> None:
        self._end_worker(signal.SIGKILL)

    def freeze_worker(self) -> None:
        self._end_worker(signal.SIGSTOP)

    def fill_disk(self) -> None:
        """The workers can write no byte of their log, and the copy of a new version is cut short until there is room.

        A limit on the size of files stands in for the disk, since mounting one needs root. Unlike a full disk, it also
        holds for the memory that the workers share, so no model can load under it.
        """
        workers, before = [self.pids(worker)[-1] for worker in (0, 1)], metric(self._url, "lost_log_lines_total")
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)

        def make_room() -> None:
            wait_for("lost log lines to be counted", lambda: metric(self._url, "lost_log_lines_total") > before)
            for pid in workers:
                resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

        for pid in workers:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
        self._releases.half_write(make_room)

    def _end_worker(self, number: int) -> None:
        pid, began = self.pids(0)[-1], time.monotonic()
        os.kill(pid, number)
        wait_for("the worker to end", lambda: not psutil.pid_exists(pid))
        self.outages.append(Outage(began, time.monotonic() + _NOTICE_S))
        wait_for("the worker to be replaced", lambda: self.pids(0)[-1] != pid)
