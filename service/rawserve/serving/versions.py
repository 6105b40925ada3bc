"""One live version of a model."""

from dataclasses import dataclass

from rawserve.artifact.model import Model
from rawserve.serving.admission.reply_size import ReplySize
from rawserve.serving.batching.batcher import Batcher
from rawserve.serving.jobs import Job
from rawserve.serving.metrics.recorders import VersionMetrics
from rawserve.signature.reader import Reader


@dataclass(frozen=True, slots=True)
class ModelVersion:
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

    def cancel(self, job: Job) -> None:
        self.batcher.cancel(job)

    def count_refusal(self, status: int, duration_s: float) -> None:
        self.metrics.record_refusal(status, duration_s)
