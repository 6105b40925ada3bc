"""From a labelled file to a trained network: split, fit, stop early, then train again on every row."""

import copy
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from rawmodel.features.profiling.labels import Target
from rawmodel.features.profiling.survey import TrainingData
from rawmodel.features.spec import Features, Spec
from rawmodel.graph.export import export_model
from rawmodel.training.descent import Descent, collate
from rawmodel.training.network import Network
from rawmodel.training.rows import BLOCK_ROWS, VALIDATION_SHARE, Block, SplitRows, Spool, temporary_file
from rawmodel.training.tasks import Score, Task, task_for
from rawmodel.training.workers import Workers
from rawserve.artifact.devices import DEVICE_PATTERN
from rawserve.artifact.errors import DeviceError, ModelError

# Interactions start from almost nothing, so the loss often stalls or rises before they lower it again.
_PATIENCE_ROUNDS, _PATIENCE_STEPS = 8, 400
_MAX_ROUNDS = 120
_LEAST_GAIN = 5e-4

Progress = Callable[[str], None]


@dataclass(frozen=True)
class Trained:
    """`scores` and `unknown_rates` are from before the validation rows joined the training, if they did (`refit`)."""

    network: Network
    features: Features
    scores: list[Score]
    unknown_rates: dict[str, float]
    validation_rows: int
    refit: bool

    def save(self, path: Path) -> None:
        task = self.network.task
        label = task.target.label
        classes = {"label": label.classes} if task.has_label_output else {}
        export_model(
            self.network, path, label=label, validation_unknown_rates=self.unknown_rates, class_outputs=classes
        )


def training_device(name: str) -> torch.device:
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise DeviceError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    cards = 0 if name == "cpu" else torch.cuda.device_count()
    if name == "cpu" or (name == "auto" and not (cards and torch.cuda.is_available())):
        return torch.device("cpu")
    card = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))  # `torchrun` gives each process a card.
    if card >= cards:
        cause = f"sees {cards} NVIDIA card(s), numbered from 0" if torch.version.cuda else "was built without CUDA"
        raise DeviceError(f"cannot use device cuda:{card}: this PyTorch {cause}; use --device cpu")
    return torch.device("cuda", card)


def train(data: TrainingData, spec: Spec, target: Target, workers: Workers, seed: int, progress: Progress) -> Trained:
    task = task_for(target)
    with temporary_file() as file, _repeatable(seed, workers.device):
        spool = Spool(file)
        split = SplitRows(data, spec.reader().signature, target, spool, seed)
        rows, validation = split.training_rows, split.validation()
        workers.check_same((target.counts, split.digest), data.name)
        where = f"{workers.device}" + f" in {workers.size} processes" * (workers.size > 1)
        progress(f"training on {rows:,} rows and validating on {split.validation_rows:,}, on {where}")
        features = spec.fit_clean(block.rows for block in split.training())
        descent = Descent(features, task, split.training(), spool, workers, rows)
        rounds, scores = _stop_early(descent, features, task, workers, validation, rows, progress)
        counts = features.count_unknown(validation.rows)
        rates = {name: unknown / max(present, 1) for name, (unknown, present) in counts.items()}
        # Past this size the validation rows are too small a share to be worth a second run.
        refit = sum(target.counts) * VALIDATION_SHARE <= BLOCK_ROWS
        if refit:
            progress(f"training again for as long, on all {sum(target.counts):,} rows")
            features = spec.fit_clean(block.rows for block in split.everything())
            descent = Descent(features, task, split.mixed(), spool, workers, rows)
            descent.run(round(rounds * descent.round_steps * sum(target.counts) / rows))
    return Trained(descent.averaged.cpu(), features, scores, rates, split.validation_rows, refit)


def _stop_early(
    descent: Descent, features: Features, task: Task, workers: Workers, validation: Block, rows: int, progress: Progress
) -> tuple[int, list[Score]]:
    """Leaves the best round's weights in `descent.averaged`, and returns that round's number and scores."""
    batch, targets = collate(features, validation)
    best_round, best_loss, best_state = 0, math.inf, {}
    for number in range(1, _MAX_ROUNDS + 1):
        descent.run(descent.round_steps)
        logits = descent.logits(batch)
        loss = workers.from_leader(float(task.loss(logits, targets)))
        if loss < best_loss - _LEAST_GAIN:
            best_round, best_loss, best_state = number, loss, copy.deepcopy(descent.averaged.state_dict())
        if number <= 4 or number % (2 if number <= 20 else 10) == 0:
            score = task.scores(logits, targets)[0]
            epochs = number * descent.round_steps * descent.batch_rows / rows
            progress(f"  epoch {epochs:5.1f}  validation loss {loss:.4f}  {score.name} {score.value:.4g}")
        if number - best_round >= max(_PATIENCE_ROUNDS, _PATIENCE_STEPS / descent.round_steps):
            break
    if not best_round:
        raise ModelError("training gave no finite loss; look for extreme values in the label and in vectors")
    descent.averaged.load_state_dict(best_state)
    return best_round, task.scores(descent.logits(batch), targets)


@contextmanager
def _repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """One thread, because sums depend on how they are divided, and a network this small gains little from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)
