"""Your own network between `Encoder` and `export`: a dot product of user and movie, with two named outputs.

python models/recipes/own_network.py ml-latest-small/ratings.csv ratings.onnx

The data is any CSV with userId, movieId and rating, such as GroupLens's: https://grouplens.org/datasets/movielens/
"""

import csv
import sys
from typing import Any

import torch
from torch.utils.data import DataLoader

import rawmodel as rm
import rawserve


class Factors(torch.nn.Module):
    def __init__(self, features: rm.Features, mean_rating: float) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)
        self.biases = torch.nn.Linear(self.encoder.width, 1)
        self.mean_rating = mean_rating

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        encoded = self.encoder(batch)
        affinity = (encoded["userId"] * encoded["movieId"]).sum(1)
        return {"rating": self.mean_rating + self.biases(encoded.concat()).squeeze(1) + affinity, "affinity": affinity}


def main(data: str, out: str) -> None:
    torch.manual_seed(0)
    with open(data, encoding="utf-8", newline="") as file:
        rows: Any = [{**row, "rating": float(row["rating"])} for row in csv.DictReader(file)]
    features = rm.Spec({"userId": rm.Id(dim=32), "movieId": rm.Id(dim=32, min_count=3)}).fit(rows)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Factors(features, sum(row["rating"] for row in rows) / len(rows)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.005, weight_decay=1e-4)
    for _ in range(3):
        for batch in DataLoader(rows, batch_size=256, shuffle=True, collate_fn=features.collate):
            batch = batch.to(device)
            loss = torch.nn.functional.mse_loss(model(batch)["rating"], batch.columns["rating"].float())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
    rm.export(model, out, examples=rows[:100])
    print(rawserve.load(out).predict([{"movieId": 1}, {"movieId": 2}], context={"userId": 1}))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
