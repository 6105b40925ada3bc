"""A GRU over a left-padded viewing history that was trained without rawmodel, then wrapped.

pip install pandas scikit-learn
python models/recipes/wrap_sequence.py ml-latest-small sequence.onnx

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

import rawmodel as rm

LENGTH, DIM, PADDING, UNKNOWN = 10, 16, 0, 1

Row = dict[str, Any]


def read_ratings(folder: Path) -> tuple[list[Row], list[Row]]:
    """Each rating, with up to 15 movies that its user liked before. Those of every tenth user are held out."""
    rows: tuple[list[Row], list[Row]] = [], []
    for user, own in pd.read_csv(folder / "ratings.csv").sort_values("timestamp", kind="stable").groupby("userId"):
        liked: list[int] = []
        for movie, rating in zip(own["movieId"].tolist(), own["rating"].tolist(), strict=True):
            rows[user % 10 == 0].append({"movie": movie, "liked": liked[-15:] or None, "label": rating >= 4})
            liked += [movie] * (rating >= 4)
    return rows


def prepare(rows: list[Row], index: dict[int, int]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The preprocessing that the wrapped file makes needless."""
    histories = [[index.get(movie, UNKNOWN) for movie in (row["liked"] or [])[-LENGTH:]] for row in rows]
    return (
        torch.tensor([index.get(row["movie"], UNKNOWN) for row in rows]),
        torch.tensor([[PADDING] * (LENGTH - len(history)) + history for history in histories]),
        torch.tensor([len(history) for history in histories]),
    )


class WillLike(torch.nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.movies = torch.nn.Embedding(size, DIM, padding_idx=PADDING)
        torch.nn.init.normal_(self.movies.weight[1:], std=0.05)
        self.gru = torch.nn.GRU(DIM, DIM, batch_first=True)
        self.head = torch.nn.Linear(3 * DIM + 1, 1)

    def forward(self, movie: torch.Tensor, history: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
        """The last position is the latest movie only because the padding is on the left."""
        taste, candidate = self.gru(self.movies(history))[0][:, -1], self.movies(movie)
        joined = torch.cat([taste, candidate, taste * candidate, length[:, None] / LENGTH], 1)
        return torch.sigmoid(self.head(joined))[:, 0]


def train_model(train: list[Row], index: dict[int, int]) -> WillLike:
    torch.manual_seed(0)
    model, inputs = WillLike(len(index) + 2), prepare(train, index)
    labels, optimiser = torch.tensor([float(row["label"]) for row in train]), torch.optim.Adam(model.parameters(), 0.01)
    for batch in torch.split(torch.randperm(len(train)), 512):
        optimiser.zero_grad()
        scores = model(*(each[batch] for each in inputs))
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy(scores, labels[batch]))
        optimiser.step()
    return model.eval()


def describe(index: dict[int, int]) -> Mapping[str, Any]:
    """The same preprocessing, as a wrap spec."""
    movies = {"vocabulary": index, "unknown_row": UNKNOWN}
    return {
        "features": {
            "movie": {"kind": "id", **movies},
            "liked": {"kind": "id_list", **movies, "max_length": LENGTH, "overflow": "keep_last", "side": "left"},
        },
        "inputs": {"history": "liked", "length": {"length": "liked"}},
    }


def trained(folder: Path) -> tuple[WillLike, Mapping[str, Any], pd.DataFrame]:
    """The model, its spec, and the held-out rows with the scores of its own pipeline."""
    train, held_out = read_ratings(folder)
    index = {movie: row for row, movie in enumerate(sorted({row["movie"] for row in train}), UNKNOWN + 1)}
    model = train_model(train, index)
    rows = pd.DataFrame(held_out).assign(score=model(*prepare(held_out, index)).detach().numpy())
    print(f"held-out AUC {roc_auc_score(rows['label'], rows['score']):.3f}")
    return model, describe(index), rows


def main(folder: str, out: str) -> None:
    model, spec, rows = trained(Path(folder))
    rm.wrap(model, spec, out, check=rows, against="score")
    print(f"wrote {out}, which gives the pipeline's scores on all {len(rows):,} held-out rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
