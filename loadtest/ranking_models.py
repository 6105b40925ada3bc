"""Models as a user would write them for ranking: a network over a history, and two towers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

import rawmodel as rm
from loadtest.workload import CANDIDATES, HISTORY, TOP_K

ITEMS, WIDTH, TOWER_WIDTH = 100_000, 32, 64


class OverHistory(torch.nn.Module):
    """`layer` is "transformer" or "GRU". It is the model's own, so the exporter cannot know to run it once."""

    def __init__(self, features: rm.Features, layer: str) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)
        self.layer = (
            torch.nn.GRU(WIDTH, WIDTH, batch_first=True)
            if layer == "GRU"
            else torch.nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, batch_first=True)
        )
        self.head = torch.nn.Sequential(torch.nn.Linear(2 * WIDTH, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        encoded = self.encoder(batch)
        history = encoded.sequence("history")
        if isinstance(self.layer, torch.nn.GRU):
            _, user = rm.recur(self.layer, history)
        else:
            states = self.layer(history.values, src_key_padding_mask=torch.where(history.mask, 0.0, -1e9))
            user = (states * history.mask[:, :, None]).sum(1) / history.lengths.clamp(min=1)[:, None]
        return {"score": self.head(torch.cat([user, encoded["item"]], 1)).sigmoid().squeeze(1)}


class TwoTowers(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)
        self.user, self.item = (
            torch.nn.Sequential(torch.nn.Linear(WIDTH, 128), torch.nn.ReLU(), torch.nn.Linear(128, TOWER_WIDTH))
            for _ in range(2)
        )

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        encoded = self.encoder(batch)
        return {"score": (self.user(encoded["history"]) * self.item(encoded["item"])).sum(1)}


def export(path: Path, layer: str | None) -> Path:
    """With no `layer`, the two towers."""
    torch.manual_seed(0)
    history = rm.IdList(share="item", pooling="none" if layer else "mean")
    features = rm.Spec({"item": rm.Id(dim=WIDTH), "history": history}).fit([*catalogue(), {"history": [0]}])
    rm.export(OverHistory(features, layer) if layer else TwoTowers(features), path)
    return path


def catalogue() -> list[dict[str, Any]]:
    return [{"item": item} for item in range(ITEMS)]


def make_requests(count: int) -> list[dict[str, Any]]:
    random = np.random.default_rng(0)
    return [
        {
            "context": {"history": random.integers(ITEMS, size=HISTORY).tolist()},
            "instances": [{"item": item} for item in random.integers(ITEMS, size=CANDIDATES).tolist()],
            "parameters": {"top_k": TOP_K},
        }
        for _ in range(count)
    ]
