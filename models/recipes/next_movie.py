"""The next ten movies for a viewing history: a causal Transformer whose one item table also scores the catalogue.

python models/recipes/next_movie.py ml-latest-small/ratings.csv next_movie.onnx [EPOCHS]
rawserve serve next_movie.onnx
curl localhost:8000/predict --json '{"recent": [260, 1196], "seen": [1, 260, 1196]}'

The data is GroupLens's ml-latest-small, for non-commercial use: https://grouplens.org/datasets/movielens/
"""

import csv
import random
import sys
from collections import Counter, defaultdict

import torch

import rawmodel as rm
import rawserve

LENGTH, DIM = 16, 48


def histories(path: str) -> list[list[int]]:
    with open(path, encoding="utf-8", newline="") as file:
        ratings = list(csv.DictReader(file))
    random.Random(0).shuffle(ratings)  # The file's order within one second is by movie id, which a model could learn.
    users = defaultdict(list)
    for rating in sorted(ratings, key=lambda rating: int(rating["timestamp"])):
        users[rating["userId"]].append(int(rating["movieId"]))
    return list(users.values())


class NextMovie(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, unknown_dropout=0, init_std=0.05)  # Rare movies train row 0.
        self.positions = torch.nn.Parameter(torch.zeros(LENGTH, DIM))
        self.transformer = torch.nn.TransformerEncoderLayer(DIM, 2, 2 * DIM, dropout=0, batch_first=True)

    def states(self, movies: torch.Tensor) -> torch.Tensor:
        """A state sees only earlier movies, so padding on the right needs no mask."""
        later = torch.ones(LENGTH, LENGTH, dtype=torch.bool, device=movies.device).triu(1)
        states: torch.Tensor = self.transformer(movies + self.positions, later, is_causal=True)
        return states

    def loss(self, windows: rm.Batch) -> torch.Tensor:
        window = self.encoder(windows).sequence("seen", length=LENGTH + 1)
        states, targets = self.states(window.values[:, :-1]), window.rows[:, 1:]
        known = targets > 0
        return torch.nn.functional.cross_entropy(states[known] @ self.encoder.table("seen").weight.T, targets[known])

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        encoded = self.encoder(batch)
        recent = encoded.sequence("recent", length=LENGTH)
        last = (recent.lengths - 1).clamp(min=0)[:, None, None].expand(-1, 1, DIM)
        scores = self.states(recent.values).gather(1, last)[:, 0] @ self.encoder.table("seen").weight.T
        scores = scores.scatter(1, encoded.sequence("seen").rows, -1e9)
        return {"movies": self.encoder.decode("seen", scores[:, 1:].topk(10).indices + 1)}  # Row 0 is no movie.


def main(data: str, out: str, epochs: str = "3") -> None:
    torch.manual_seed(0)
    users = [(movies[:-1], movies[-1]) for movies in histories(data)]
    requests = [{"recent": seen[-LENGTH:], "seen": seen} for seen, _ in users]
    recent = rm.IdList(share="seen", pooling="none", max_length=LENGTH, overflow="keep_last")
    features = rm.Spec({"seen": rm.IdList(dim=DIM, min_count=10, pooling="none"), "recent": recent}).fit(requests)
    windows = features.collate(
        {"seen": seen[start : start + LENGTH + 1]} for seen, _ in users for start in range(0, len(seen) - 1, LENGTH)
    )
    model = NextMovie(features)
    optimiser = torch.optim.AdamW(model.parameters(), 0.005, weight_decay=0.1)
    for _ in range(int(epochs)):
        for index in torch.split(torch.randperm(windows.rows), 64):
            optimiser.zero_grad()
            torch.autograd.backward(model.loss(windows.take(index)))
            optimiser.step()
    rm.export(model, out, examples=requests[:20])

    ranking = [movie for movie, _ in Counter(movie for seen, _ in users for movie in seen).most_common()]
    popular = [[movie for movie in ranking if movie not in seen][:10] for seen in (set(seen) for seen, _ in users)]
    for name, tops in {out: rawserve.load(out).predict(requests), "most popular": popular}.items():
        hits = sum(last in top for (_, last), top in zip(users, tops, strict=True))
        print(f"{name}: recall@10 {hits / len(users):.3f} on each user's last rating, among movies not yet seen")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
