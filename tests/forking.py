"""Starts `python -m MODULE` as a fork of a process that has already imported the service.

It is still a process of its own, with real sockets and signals. Only the imports, most of a server's start, are spared.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys

_IMPORTED = ["rawserve.cli.commands", "rawserve.server.process"]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(_IMPORTED)


def _run_module(arguments, log_path, environment):
    os.environ.clear()
    os.environ.update(environment)
    with open(log_path, "a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    assert sys.modules.keys() >= set(_IMPORTED), "the fork server passes over a module that it cannot import"
    sys.argv = arguments
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


class Fork(_FORKS.Process):
    """Has the methods of `subprocess.Popen` that the tests use. `arguments` start with the module's name."""

    def __init__(self, arguments, log_path, variables=None):
        log_path.touch()
        super().__init__(target=_run_module, args=(arguments, log_path, {**os.environ, **(variables or {})}))
        self.start()

    def poll(self):
        return self.exitcode

    def wait(self, timeout=None):
        self.join(timeout)
        if self.exitcode is None:
            raise subprocess.TimeoutExpired(self.name, timeout)
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)
