"""A vocabulary against `id mod n` on the same generated clicks: collisions, memory and the score.

python models/recipes/vocabulary_or_modulo.py FOLDER

It writes one file for each table, and `rawserve serve FOLDER` serves them side by side.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rawmodel as rm
import rawserve

USERS = np.random.default_rng(0).integers(0, 2**63, 2000).tolist()
BUCKETS = {"vocabulary": None, "modulo_2000": 2000, "modulo_20000": 20_000}


def clicks(count: int, seed: int) -> list[dict[str, Any]]:
    """Half of the users click nine times in ten, and the others once, so the best accuracy is 0.9."""
    random = np.random.default_rng(seed)
    users, draws = random.integers(len(USERS), size=count).tolist(), random.random(count).tolist()
    return [
        {"user_id": USERS[user], "click": draw < (0.9 if user % 2 else 0.1)}
        for user, draw in zip(users, draws, strict=True)
    ]


class Clicks(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)
        self.head = torch.nn.Linear(self.encoder.width, 1)

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        return {"score": self.head(self.encoder(batch).concat()).squeeze(1).sigmoid()}


def train(user_id: rm.Id, rows: list[dict[str, Any]]) -> Clicks:
    torch.manual_seed(0)
    features = rm.Spec({"user_id": user_id}).fit(rows)
    training, model = features.collate(rows), Clicks(features)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        for index in torch.split(torch.randperm(training.rows), 512):
            batch = training.take(index)
            loss = torch.nn.functional.binary_cross_entropy(model(batch)["score"], batch.columns["click"].float())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    return model


def main(folder: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows, test = clicks(40_000, seed=1), clicks(10_000, seed=2)
    print(f"{'table':<14}{'ids that collide':>16}{'tensors, kB':>13}{'file, kB':>10}{'accuracy':>10}")
    for name, buckets in BUCKETS.items():
        model, path = train(rm.Id(buckets=buckets), rows), Path(folder, f"{name}.onnx")
        rm.export(model, path)
        sharing = Counter(user % buckets if buckets else user for user in USERS).values()
        collide = sum(count for count in sharing if count > 1) / len(USERS)
        memory = sum(tensor.nbytes for tensor in model.state_dict().values())  # The vocabulary's keys count too.
        scores = rawserve.load(path).predict(test, ignore_unknown=True)
        accuracy = np.mean([(score > 0.5) == row["click"] for score, row in zip(scores, test, strict=True)])
        print(f"{name:<14}{collide:>16.1%}{memory / 1000:>13.0f}{path.stat().st_size / 1000:>10.0f}{accuracy:>10.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
