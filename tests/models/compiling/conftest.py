import pytest
import torch

import rawmodel as rm
import rawserve
from tests.models.compiling.sources import MAKERS

ITEMS = [{"item": at, "brand": "ABC"[at % 3], "title": f"red shoe {at % 7}"} for at in range(1, 301)]


class Shop(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)
        self.head = torch.nn.Sequential(torch.nn.Linear(self.encoder.width, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))

    def forward(self, batch):
        return self.head(self.encoder(batch).concat()).squeeze(1)


@pytest.fixture(scope="session")
def items():
    return ITEMS


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A model of a `user` and what they have `seen`, and of the features of `items`."""
    torch.manual_seed(0)
    kinds = {"user": rm.Id(dim=4), "seen": rm.IdList(dim=4), "item": rm.Id(dim=64)}
    kinds |= {"brand": rm.Category(dim=3, lower=True), "title": rm.Text(dim=5)}
    features = rm.Spec(kinds).fit([item | {"user": item["item"] % 5, "seen": [item["item"]]} for item in ITEMS])
    rm.export(Shop(features), path := tmp_path_factory.mktemp("shop") / "shop.onnx")
    return path


@pytest.fixture(scope="session", params=MAKERS)
def source(request, tmp_path_factory):
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp(request.param) / "model.onnx"
    rows = MAKERS[request.param](path)
    return rawserve.load(path, device="cpu", threads=1), rows
