"""A plain PyTorch model on row numbers, exported as usual, then wrapped to take raw values. The data is generated.

python models/recipes/wrap_existing.py OUT.onnx
"""

import json
import random
import subprocess
import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import rawserve

USERS = {10**18 + 7 * number: number + 1 for number in range(50)}
TAGS = {"jazz": 1, "rock": 2, "folk": 3, "électro": 4}


class Clicks(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users = torch.nn.Embedding(len(USERS) + 1, 8)
        self.bag = torch.nn.EmbeddingBag(len(TAGS) + 1, 8, mode="mean")
        self.head = torch.nn.Linear(17, 1)

    def forward(self, user: Tensor, tags: Tensor, starts: Tensor, price: Tensor) -> Tensor:
        joined = torch.cat([self.users(user), self.bag(tags, starts), price[:, None]], 1)
        return torch.sigmoid(self.head(joined))[:, 0]


def visits(count: int, seed: int) -> list[dict[str, Any]]:
    """Some users and tags are in no vocabulary, and some lists are empty."""
    draw, users, tags = random.Random(seed), [*USERS, *range(5)], [*TAGS, "polka"]
    return [
        {"user": draw.choice(users), "tags": draw.sample(tags, draw.randrange(4)), "price": draw.random()}
        for _ in range(count)
    ]


def tensors(rows: list[dict[str, Any]]) -> tuple[Tensor, ...]:
    """The preprocessing that the wrapped file makes needless."""
    return (
        torch.tensor([USERS.get(row["user"], 0) for row in rows]),
        torch.tensor([TAGS.get(tag, 0) for row in rows for tag in row["tags"]], dtype=torch.int64),
        torch.tensor([0, *accumulate(len(row["tags"]) for row in rows[:-1])]),
        torch.tensor([row["price"] for row in rows]),
    )


def main(out: str) -> Clicks:
    torch.manual_seed(0)
    model, rows = Clicks(), visits(500, seed=0)
    inputs, clicked = tensors(rows), torch.tensor([float("jazz" in row["tags"]) for row in rows])
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(50):
        optimiser.zero_grad()
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy(model(*inputs), clicked))
        optimiser.step()

    with tempfile.TemporaryDirectory() as folder:
        plain, users, tags = (Path(folder, name) for name in ("plain.onnx", "users.txt", "tags.json"))
        free = [{0: torch.export.Dim.DYNAMIC}] * len(inputs)
        torch.onnx.export(model.eval(), inputs, plain, dynamic_shapes=free, output_names=["score"], verbose=False)
        users.write_text("".join(f"{user}\n" for user in USERS))
        tags.write_text(json.dumps(TAGS))
        options = ["--vocabulary", f"user={users}", "--vocabulary", f"tags={tags}", "--offsets", "tags=starts"]
        subprocess.run([sys.executable, "-m", "rawmodel", "wrap", str(plain), *options, "--out", out], check=True)

    test = visits(200, seed=1)
    difference = torch.tensor(rawserve.load(out).predict(test)) - model(*tensors(test)).detach()
    print(f"largest difference from PyTorch: {difference.abs().max():.1e}")
    return model


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
