"""A real server whose model a test can hold in the middle of a run, or break."""

import json
import sys
from contextlib import ExitStack, contextmanager

from tests.server import serve, wait_for
from tests.wire import Wire, post

HELD_COMMAND = [sys.executable, "-m", "tests.held_model"]


class Held:
    """Works the switches of `tests.held_model`, and shows what has reached the model since it was made."""

    def __init__(self, server, switches, stack):
        self.server, self.switches, self.stack = server, switches, stack
        (switches / "runs").write_text("")

    @property
    def runs(self):
        return [json.loads(line) for line in (self.switches / "runs").read_text().splitlines()]

    def send(self, document):
        return self.stack.enter_context(Wire(self.server, post(document)))

    def hold(self, row):
        """Returns the connection of the request that the model is now stuck on."""
        (self.switches / "hold").touch()
        before, wire = len(self.runs), self.send(row)
        wait_for(lambda: len(self.runs) > before)
        return wire

    def release(self):
        (self.switches / "hold").unlink()

    def wait_for_queue(self, rows):
        wait_for(lambda: self.server.metric("queue_rows") == rows)

    def health(self):
        return [self.server.client.get(path).status_code for path in ("/readyz", "/healthz")]


@contextmanager
def serve_held(switches, path, *flags, command=HELD_COMMAND):
    with serve(path, *flags, command=command, env={"SWITCHES": str(switches)}) as server, ExitStack() as stack:
        yield Held(server, switches, stack)
