"""A list of 100-number vectors to one 100-number target, with attention, in batches of similar length.

python models/recipes/vector_target.py vectors.onnx

The data is generated. A request is {"vectors": [[100 numbers], ...]}.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import rawmodel as rm
import rawserve

SIZE, BATCH_ROWS = 100, 32


def lists(count: int, seed: int) -> list[dict[str, Any]]:
    """One vector in each list has a high first number. The target is that vector, reversed; the others are noise."""
    random = np.random.default_rng(seed)
    rows = []
    for length in random.lognormal(1.7, 0.9, count).astype(int).clip(1, 200):
        vectors, marked = random.normal(0, 1, (length, SIZE)), random.integers(length)
        vectors[marked, 0] = 5
        rows.append({"vectors": vectors.tolist(), "target": vectors[marked, ::-1].tolist()})
    return rows


def padding(lengths: list[int], batches: Iterable[list[int]]) -> int:
    return sum(max(lengths[at] for at in batch) * len(batch) for batch in batches) - sum(lengths)


class Regressor(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)
        self.head = torch.nn.Linear(self.encoder.width, SIZE)

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        return {"target": self.head(self.encoder(batch)["vectors"])}


def main(out: str) -> None:
    torch.manual_seed(0)
    rows = lists(1500, seed=0)
    lengths = [len(row["vectors"]) for row in rows]
    features = rm.Spec({"vectors": rm.VectorList(size=SIZE, pooling="attention")}).fit(rows[:1])  # No vocabulary.
    training, model = features.collate(rows), Regressor(features)
    sampler = rm.BucketSampler(lengths, BATCH_ROWS)  # It also works as a DataLoader's `batch_sampler`.
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(4):
        for index in sampler:
            batch = training.take(torch.tensor(index))
            target = torch.as_tensor(batch.columns["target"], dtype=torch.float32)
            loss = torch.nn.functional.mse_loss(model(batch)["target"], target)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    rm.export(model, out, examples=rows[:10])

    test = lists(300, seed=1)
    targets = np.array([row["target"] for row in test])
    error = ((rawserve.load(out).predict(test, ignore_unknown=True) - targets) ** 2).mean()
    shuffled = [index.tolist() for index in torch.split(torch.randperm(len(rows)), BATCH_ROWS)]
    print(f"R² on new lists: {1 - error / targets.var(0).mean():.3f}")
    print(f"padding removed by bucketing: {1 - padding(lengths, sampler) / padding(lengths, shuffled):.0%}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
