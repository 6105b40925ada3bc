"""Target attention: each candidate weighs the user's history for itself. The data is generated.

python models/recipes/target_attention.py attention.onnx
rawserve serve attention.onnx
curl localhost:8000/predict --json '{"context": {"history": [1000, 1003]}, "inputs": {"item": [1020, 1021]}}'
"""

import sys
from typing import Any

import numpy as np
import torch

import rawmodel as rm
import rawserve

ITEMS, GENRES, DIM = range(1000, 1500), 20, 16


def clicks(count: int, seed: int) -> list[dict[str, Any]]:
    """A user clicks an item when the history holds one of its genre, which is the id mod 20. No feature says so."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        item, *history = random.integers(ITEMS.start, ITEMS.stop, random.integers(1, 12)).tolist()
        if history and random.random() < 0.4:
            item = ITEMS[history[random.integers(len(history))] % GENRES :: GENRES][random.integers(25)]
        rows.append({"item": item, "history": history, "click": item % GENRES in {seen % GENRES for seen in history}})
    return rows


class TargetAttention(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, unknown_dropout=0.01, init_std=0.1)
        self.head = torch.nn.Sequential(torch.nn.Linear(DIM, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        encoded = self.encoder(batch)
        item, history = encoded["item"], encoded.sequence("history")
        # Not -inf: that makes an empty history NaN. Padding is zeros, so its interest is zero.
        weights = (history.values * item[:, None]).sum(2).masked_fill(~history.mask, -1e9).softmax(1)
        match = (weights[:, :, None] * history.values).sum(1) * item
        return {"score": (match.sum(1) + self.head(match).squeeze(1)).sigmoid()}


def main(out: str) -> None:
    torch.manual_seed(0)
    rows = clicks(30_000, seed=0)
    features = rm.Spec({"item": rm.Id(dim=DIM), "history": rm.IdList(share="item", pooling="none")}).fit(rows)
    training, model = features.collate(rows), TargetAttention(features)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(5):
        for index in torch.split(torch.randperm(training.rows), 256):
            batch = training.take(index)
            loss = torch.nn.functional.binary_cross_entropy(model(batch)["score"], batch.columns["click"].float())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    rm.export(model, out, examples=rows[:100])

    served, test = rawserve.load(out), clicks(2000, seed=1)
    scores = served.predict(test, ignore_unknown=True)
    right = sum((score > 0.5) == row["click"] for score, row in zip(scores, test, strict=True))
    print(f"accuracy on new rows: {right / len(test):.3f}; clicked: {np.mean([row['click'] for row in test]):.3f}")
    scores = served.predict([{"item": item} for item in ITEMS], context={"history": [1000, 1003]})
    print("best of 500 candidates after 1000 and 1003:", [ITEMS[at] for at in np.argsort(scores)[::-1][:5]])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
