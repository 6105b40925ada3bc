"""Jobs with no transport, for tests of the queue and the batcher."""

import math

from rawserve.serving.jobs import Job
from rawserve.signature.reader import Reader


class FirstOutput:
    """Words an answer as the text of its first output's rows."""

    headers, value_bytes, echoed_bytes = (), 24, 0
    explanations = None

    def encode(self, arrays, counts):
        rows = iter(arrays[0].tolist())
        return [str([next(rows) for _ in range(count)]).encode() for count in counts]


class PlainJob(Job):
    def __init__(self, signature, rows, on_done=None, context=None):
        super().__init__(None, {}, 0.0)
        self.receive(0.0, math.inf)
        self.load(Reader(signature).read_rows(rows, context), FirstOutput(), 10, None)
        self.answer = self.refuse = on_done
