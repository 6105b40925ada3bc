"""A DeepFM that was trained without rawmodel, with label encoders, a hash, a scaler and one packed input, then wrapped.

pip install mmh3 pandas scikit-learn
python models/recipes/wrap_deepfm.py ml-latest-small deepfm.onnx

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmh3
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import LabelEncoder

import rawmodel as rm

ENCODED, HASHED, NUMBERS = ["userId", "movieId", "genre"], ["genres", "title"], ["year", "timestamp"]
BUCKETS, DIM = 5000, 8


def read_ratings(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ratings to train on, and the held-out ones: every fifth, and all those of every twentieth user."""
    movies = pd.read_csv(folder / "movies.csv")
    movies["year"] = movies["title"].str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    movies["genres"] = movies["genres"].where(movies["genres"] != "(no genres listed)")
    movies["genre"] = movies["genres"].str.split("|").str[0]
    ratings = pd.read_csv(folder / "ratings.csv").merge(movies, how="left")
    is_held_out = (ratings.index % 5 == 4) | (ratings["userId"] % 20 == 0)
    return ratings[~is_held_out], ratings[is_held_out]


class Preprocessing:
    """The page of Python that the wrapped file makes needless. An unseen or missing value takes a table's last row."""

    def __init__(self, train: pd.DataFrame) -> None:
        self.encoders = {name: LabelEncoder().fit(train[name].dropna()) for name in ENCODED}
        self.indices = {name: pd.Index(encoder.classes_) for name, encoder in self.encoders.items()}
        self.medians, self.means, self.deviations = (train[NUMBERS].agg(how) for how in ("median", "mean", "std"))
        self.sizes = [len(index) + 1 for index in self.indices.values()] + [BUCKETS] * len(HASHED)

    def __call__(self, frame: pd.DataFrame) -> NDArray[np.float32]:
        columns = [index.get_indexer(frame[name]) % (len(index) + 1) for name, index in self.indices.items()]
        columns += [[mmh3.hash(text) % BUCKETS for text in frame[name].fillna("").tolist()] for name in HASHED]
        for name in NUMBERS:
            numbers = frame[name].to_numpy(float)
            numbers = np.where(np.isnan(numbers), self.medians[name], numbers)
            columns.append((numbers - self.means[name]) / self.deviations[name])
        return np.column_stack(columns).astype(np.float32)


class DeepFM(torch.nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.tables = torch.nn.ModuleList(torch.nn.Embedding(size, DIM + 1) for size in sizes)
        for weight in self.tables.parameters():
            torch.nn.init.normal_(weight, std=0.01)
        layers = [torch.nn.Linear(len(sizes) * DIM + len(NUMBERS), 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)]
        self.deep = torch.nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        fields = torch.stack([table(x[:, at].long()) for at, table in enumerate(self.tables)], 1)
        linear, factors = fields[:, :, 0], fields[:, :, 1:]
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        deep = self.deep(torch.cat([factors.flatten(1), x[:, len(self.tables) :]], 1))[:, 0]
        return torch.sigmoid(linear.sum(1) + pairs + deep)


def train_model(train: pd.DataFrame, prepare: Preprocessing) -> DeepFM:
    torch.manual_seed(0)
    model, x = DeepFM(prepare.sizes), torch.from_numpy(prepare(train))
    liked, optimiser = (
        torch.tensor((train["rating"] >= 4).tolist()).float(),
        torch.optim.Adam(model.parameters(), 0.005),
    )
    for _ in range(2):
        for batch in torch.split(torch.randperm(len(x)), 512):
            optimiser.zero_grad()
            torch.autograd.backward(torch.nn.functional.binary_cross_entropy(model(x[batch]), liked[batch]))
            optimiser.step()
    return model.eval()


def describe(prepare: Preprocessing) -> Mapping[str, Any]:
    """The same preprocessing, as a wrap spec."""
    features: dict[str, dict[str, Any]] = {}
    for name, encoder in prepare.encoders.items():
        rows = {"vocabulary": encoder, "first_row": 0, "unknown_row": len(encoder.classes_)}
        features[name] = {"kind": "category" if name == "genre" else "id", **rows}
    for name in HASHED:
        features[name] = {"kind": "category", "hash": "murmur3_32", "buckets": BUCKETS, "default": ""}
    for name in NUMBERS:
        scaling = {"shift": prepare.means[name], "scale": prepare.deviations[name]}
        features[name] = {"kind": "number", "default": prepare.medians[name], **scaling}
    return {"features": features, "inputs": {"x": [*ENCODED, *HASHED, *NUMBERS]}}


def trained(folder: Path) -> tuple[DeepFM, Mapping[str, Any], pd.DataFrame]:
    """The model, its spec, and the held-out rows with the scores of its own pipeline."""
    train, held_out = read_ratings(folder)
    model = train_model(train, prepare := Preprocessing(train))
    scores = model(torch.from_numpy(prepare(held_out))).detach().numpy()
    print(f"held-out AUC {roc_auc_score(held_out['rating'] >= 4, scores):.3f}")
    return model, describe(prepare), held_out.assign(score=scores)


def main(folder: str, out: str) -> None:
    model, spec, rows = trained(Path(folder))
    rm.wrap(model, spec, out, check=rows, against="score")
    print(f"wrote {out}, which gives the pipeline's scores on all {len(rows):,} held-out rows")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
