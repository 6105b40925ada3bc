"""Models for the worst request bodies. Their graphs do little, so a measurement shows the request path."""

from pathlib import Path

import torch

import rawmodel as rm
from loadtest.workload import FOLDER

ROW = {"user": 1, "ids": [10_000], "name": "a", "tags": ["a"], "text": "a", "price": 1.0, "vector": [0.0] * 2}
WIDE_OUTPUT = 768


class _Linear(torch.nn.Module):
    def __init__(self, features: rm.Features, outputs: int) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)
        self.head = torch.nn.Linear(self.encoder.width, outputs)

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        return {"score": self.head(self.encoder(batch).concat()).sigmoid()}


def model_file(name: str, rebuild: bool = False) -> Path:
    """`narrow` answers one float a row, and `wide` answers 768. Both take the features of `ROW`."""
    path = FOLDER / "worst" / f"{name}.onnx"
    if rebuild or not path.exists():
        spec = rm.Spec(
            {
                "user": rm.Id(dim=1),
                "ids": rm.IdList(dim=1),
                "name": rm.Category(dim=1, tidy=True),
                "tags": rm.CategoryList(dim=1, tidy=True, lower=True),
                "text": rm.Text(dim=1),
                "price": rm.Number(bins=0),
                "vector": rm.Vector(size=2),
            }
        )
        features = spec.fit(ROW | {"user": at, "ids": [10_000 + 90 * at], "price": at} for at in range(1000))
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        rm.export(_Linear(features, {"narrow": 1, "wide": WIDE_OUTPUT}[name]), path)
    return path
