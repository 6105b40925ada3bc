"""One live version of a model, and how a request names it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rawserve.artifact.model import Model
from rawserve.serving.batcher import Batcher
from rawserve.serving.jobs import Decoder
from rawserve.serving.reply_size import ReplySize
from rawserve.serving.version_metrics import VersionMetrics
from rawserve.signature.reader import Reader


@dataclass(frozen=True, slots=True)
class Served:
    """One version, with the checks and the queue that belong to it."""

    name: str
    version: str
    model: Model
    reader: Reader
    reply_size: ReplySize
    batcher: Batcher
    metrics: VersionMetrics

    @property
    def number(self) -> str:
        """The version in decimal digits, even if it is a hash, since TF Serving's clients parse it as an integer."""
        return self.version if self.version.isdecimal() else str(int(self.version, 16))


DecoderFactory = Callable[[Served], Decoder]


class Route(NamedTuple):
    """The protocol that a request speaks, and the model and version that it names, if any."""

    protocol: DecoderFactory
    name: str | None
    version: str | None
