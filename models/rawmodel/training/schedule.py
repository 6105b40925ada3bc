"""A run's batch size, learning rate and weight decay, and its rule for early stopping."""

import math
from typing import NamedTuple

from rawmodel.training.settings import Settings

_EMBEDDING_PENALTY, _LARGEST_PENALTY = 20.0, 0.002
# Interactions start from almost nothing, so the loss often stalls or rises before they lower it again.
_PATIENCE_ROUNDS, _PATIENCE_STEPS = 8, 400
_MAX_ROUNDS = 120
_LEAST_GAIN = 5e-4


class Round(NamedTuple):
    """The run of steps between two evaluations. `steps` and `epochs` count from the start of training."""

    steps: int
    epochs: float
    training_loss: float
    validation_loss: float


class Schedule(NamedTuple):
    """The sizes and rates of one run, and the rule for when it stops.

    For a run on `rows` rows, which is `resumed` if it starts from a checkpoint. With no `epochs`, it stops early.
    """

    rows: int
    batch_rows: int
    round_steps: int
    rate: float
    penalty: float
    epochs: float | None
    resumed: bool

    @property
    def most_steps(self) -> int:
        return math.ceil(self.epochs * self.rows / self.batch_rows) if self.epochs else _MAX_ROUNDS * self.round_steps

    def prefers(self, latest: Round, kept: Round | None) -> bool:
        """A resumed run goes through its rows at least once, since no later run will see them."""
        if kept is None or self.epochs or (self.resumed and kept.steps < self.rows // self.batch_rows - 1):
            return math.isfinite(latest.validation_loss)
        return latest.validation_loss < kept.validation_loss - _LEAST_GAIN

    def gives_up(self, latest: Round, kept: Round | None) -> bool:
        return latest.steps - (kept.steps if kept else 0) >= max(_PATIENCE_ROUNDS * self.round_steps, _PATIENCE_STEPS)


def make_schedule(rows: int, blocks: int, settings: Settings, processes: int, resumed: bool) -> Schedule:
    batch_rows = min(max(rows // 64, 32), 512 * processes)
    if settings.batch_rows:  # The nearest size that divides a block.
        batch_rows = round(rows / blocks / max(round(rows / blocks / settings.batch_rows), 1))
    # A penalty that shrinks with the data is a fixed prior on each embedding: rare values stay near zero.
    # The cap keeps it from flattening a small set.
    penalty = min(_EMBEDDING_PENALTY / rows, _LARGEST_PENALTY)
    round_steps = min(max(rows // batch_rows // 2, 25), 2000)
    return Schedule(rows, batch_rows, round_steps, settings.learning_rate, penalty, settings.epochs, resumed)
