"""Two towers that retrieve movies and a Transformer that ranks them, each compiled with a context and a catalogue.

python models/recipes/retrieve_and_rank.py ml-latest-small movies
rawserve serve movies/compiled --setup models.recipes.app_recommend:setup
curl localhost:8000/models/towers/retrieve --json '{"context": {"user": 1, "history": [260, 1196]}, "top_k": 10}'

It needs scikit-learn. The files from before `compile` stay in movies/exported, for the next catalogue.
The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import csv
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import Linear, ReLU, Sequential, functional

import rawmodel as rm
import rawserve

LENGTH, DIM, HELD_OUT, CANDIDATES = 20, 32, 5, 100
CONTEXT = ["user", "history"]
Rows = list[dict[str, Any]]


def read_movies(folder: Path) -> Rows:
    with (folder / "movies.csv").open(encoding="utf-8", newline="") as file:
        return [{"movie": int(row["movieId"]), "genres": row["genres"].split("|")} for row in csv.DictReader(file)]


def read_ratings(folder: Path, movies: Rows) -> list[Rows]:
    """Each user's ratings, oldest first, each with the movies that came before it."""
    with (folder / "ratings.csv").open(encoding="utf-8", newline="") as file:
        ratings = list(csv.DictReader(file))
    random.Random(0).shuffle(ratings)  # The file's order within one second is by movie id, which a model could learn.
    by_id, users = {movie["movie"]: movie for movie in movies}, defaultdict[int, Rows](list)
    for rating in sorted(ratings, key=lambda rating: int(rating["timestamp"])):
        user, liked = int(rating["userId"]), float(rating["rating"]) >= 4
        history = [row["movie"] for row in users[user][-LENGTH:]]
        users[user].append({"user": user, "history": history, **by_id[int(rating["movieId"])], "liked": liked})
    return list(users.values())


class Towers(torch.nn.Module):
    """Which movie will the user rate next?"""

    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, unknown_dropout=0.01, init_std=0.1)
        self.user, self.movie = (Sequential(Linear(2 * DIM, 128), ReLU(), Linear(128, DIM)) for _ in range(2))

    def vectors(self, batch: rm.Batch) -> tuple[torch.Tensor, torch.Tensor]:
        encoded = self.encoder(batch)
        user = self.user(torch.cat([encoded["user"], encoded["history"]], 1))
        return user, self.movie(torch.cat([encoded["movie"], encoded["genres"]], 1))

    def loss(self, batch: rm.Batch) -> torch.Tensor:
        """The batch's other movies are the negatives. The logarithm undoes their bias towards popular ones."""
        users, movies = self.vectors(batch)
        logits = users @ movies.T - batch.columns["ratings"].float().log()
        return functional.cross_entropy(logits, torch.arange(batch.rows))

    def forward(self, batch: rm.Batch) -> torch.Tensor:
        users, movies = self.vectors(batch)
        return (users * movies).sum(1)


class Ranker(torch.nn.Module):
    """Will the user rate this movie 4 or more?"""

    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)
        self.head = Sequential(Linear(self.encoder.width, 64), ReLU(), Linear(64, 1))

    def loss(self, batch: rm.Batch) -> torch.Tensor:
        return functional.binary_cross_entropy(self(batch), batch.columns["liked"].float())

    def forward(self, batch: rm.Batch) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(batch).concat())
        return logits.squeeze(1).sigmoid()


def train(network: type[Towers | Ranker], rows: Rows, pooling: Any, epochs: int) -> torch.nn.Module:
    history = rm.IdList(share="movie", pooling=pooling, max_length=LENGTH, overflow="keep_last")
    user, movie, genres = rm.Id(dim=DIM), rm.Id(dim=DIM), rm.CategoryList(dim=DIM)
    features = rm.Spec({"user": user, "movie": movie, "genres": genres, "history": history}).fit(rows)
    training, model = features.collate(rows), network(features)
    optimiser = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=0.1)
    for _ in range(epochs):
        for index in torch.split(torch.randperm(training.rows), 256):
            optimiser.zero_grad()
            torch.autograd.backward(model.loss(training.take(index)))
            optimiser.step()
    return model


def largest_difference(exported: Path, compiled: Path, movies: Rows, contexts: Rows) -> float:
    """Over every movie. A key that the catalogue lacks scores as a row with no movie and no genres."""
    before, after = rawserve.load(exported), rawserve.load(compiled)
    rows, keys = [*movies, {}], {"movie": [*(movie["movie"] for movie in movies), -1]}
    differences = [np.subtract(before.predict(rows, context=c), after.predict(keys, context=c)) for c in contexts]
    return float(np.abs(differences).max())


def report_recall(path: Path, users: list[Rows], counts: Counter[int]) -> None:
    towers = rawserve.load(path)
    popular, found, baseline = [movie for movie, _ in counts.most_common()], [], []
    for rows in users:
        seen, held_out = {row["movie"] for row in rows[:-HELD_OUT]}, rows[-HELD_OUT:]
        context = {name: held_out[0][name] for name in CONTEXT}
        best = towers.retrieve(context, top_k=CANDIDATES, exclude=list(seen))["items"]
        usual = [movie for movie in popular if movie not in seen][:CANDIDATES]
        found += [row["movie"] in best for row in held_out]
        baseline += [row["movie"] in usual for row in held_out]
    print(f"towers: recall@{CANDIDATES} {np.mean(found):.3f}; most popular {np.mean(baseline):.3f}")


def report_auc(path: Path, training: Rows, test: Rows) -> None:
    baseline, liked = np.zeros(len(test)), [row["liked"] for row in test]
    for name in ("user", "movie"):
        rated, likes = Counter(row[name] for row in training), Counter(row[name] for row in training if row["liked"])
        baseline += [(likes[row[name]] + 2) / (rated[row[name]] + 4) for row in test]
    scores = rawserve.load(path).predict([{name: row[name] for name in (*CONTEXT, "movie")} for row in test])
    auc, plain = roc_auc_score(liked, scores), roc_auc_score(liked, baseline)
    print(f"ranker: AUC {auc:.3f}; the user's plus the movie's share of likes {plain:.3f}")


def main(data: str, out: str) -> None:
    torch.manual_seed(0)
    movies = read_movies(Path(data))
    users = read_ratings(Path(data), movies)
    counts = Counter(row["movie"] for rows in users for row in rows[:-HELD_OUT])
    training = [{**row, "ratings": counts[row["movie"]]} for rows in users for row in rows[:-HELD_OUT]]
    test = [row for rows in users for row in rows[-HELD_OUT:]]
    contexts = [{name: test[0][name] for name in CONTEXT}, {"user": -1, "history": [-1]}, {}]

    models = {"towers": train(Towers, training, "mean", 5), "ranker": train(Ranker, training, "transformer", 2)}
    for name, model in models.items():
        exported, compiled = Path(out, "exported", f"{name}.onnx"), Path(out, "compiled", f"{name}.onnx")
        for path in (exported, compiled):
            path.parent.mkdir(parents=True, exist_ok=True)
        rm.export(model, exported, examples=training[:100])
        print(compiled, *rm.compile(exported, compiled, context=CONTEXT, catalogue=movies, key="movie"), sep="\n  ")
        difference = largest_difference(exported, compiled, movies, contexts)
        print(f"  within {difference:.1e} of {exported}, for known and unknown users and movies")
        if not difference < 1e-4:
            sys.exit(f"{compiled} gives other answers")

    report_recall(Path(out, "compiled/towers.onnx"), users, counts)
    report_auc(Path(out, "compiled/ranker.onnx"), training, test)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
