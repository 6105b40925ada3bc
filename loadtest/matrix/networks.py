"""The matrix's PyTorch models. Their weights are random, which changes no timing."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import rawmodel as rm
from loadtest import workload
from loadtest.matrix.cases import ROWS, Case, as_rows, draw, draw_lists, random_ids
from loadtest.peers.libraries import PyTorch, PyTorchBags, Rows

_BAGS, _DENSE, _BAG_KEYS, _WIDTH = 26, 13, 20_000, 16


def _exported(features: rm.Features, rows: Rows) -> Case:
    torch.manual_seed(0)
    model = workload.ClickModel(features).eval().requires_grad_(False)
    return Case(rows, PyTorch(model, features), "`export`", partial(rm.export, model, examples=rows[:2000]))


def click() -> Case:
    return _exported(workload.fit_features(), workload.make_rows(ROWS))


def text() -> Case:
    """A title and a review of up to 60 words, from 30,000."""
    random, letters = np.random.default_rng(0), list("etaoinshrdlcumwfgypbé")
    words = ["".join(random.choice(letters, length)) for length in random.integers(2, 11, 30_000)]
    lengths = {"title": random.integers(1, 8, ROWS), "review": random.integers(5, 61, ROWS)}
    rows = as_rows(
        {
            name: [" ".join(each).capitalize() + "." for each in draw_lists(words, own, random)]
            for name, own in lengths.items()
        }
    )
    return _exported(rm.Spec({name: rm.Text(dim=32) for name in lengths}).fit(rows[: ROWS // 2]), rows)


def sequence() -> Case:
    """An item, and a GRU over a history of up to 50."""
    random = np.random.default_rng(0)
    items = random_ids(100_000, random)
    histories = draw_lists(items, random.integers(0, 51, ROWS), random)
    rows = as_rows({"item": draw(items, ROWS, random), "history": histories})
    spec = rm.Spec({"item": rm.Id(dim=32), "history": rm.IdList(share="item", pooling="gru")})
    return _exported(spec.fit(rows[: ROWS // 2]), rows)


def wide() -> Case:
    """800 numbers and 200 categories. The default limits on a request leave room for a tenth of the rows."""
    random, count = np.random.default_rng(0), ROWS // 10
    numbers = {f"n{at}": random.lognormal(size=count).round(2).tolist() for at in range(800)}
    categories = {f"c{at}": draw([f"v{key}" for key in range(30)], count, random) for at in range(200)}
    kinds: Any = {name: rm.Number(bins=0) for name in numbers} | {name: rm.Category(dim=4) for name in categories}
    return _exported(rm.Spec(kinds).fit(rows := as_rows(numbers | categories)), rows)


class Dlrm(torch.nn.Module):
    """A bag of embeddings for each list, a bottom network for the numbers, and the dot products of all pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.bags = torch.nn.ModuleList(
            torch.nn.EmbeddingBag(_BAG_KEYS + 1, _WIDTH, mode="sum", include_last_offset=True) for _ in range(_BAGS)
        )
        self.bottom = torch.nn.Sequential(torch.nn.Linear(_DENSE, 64), torch.nn.ReLU(), torch.nn.Linear(64, _WIDTH))
        self.left, self.right = torch.triu_indices(_BAGS + 1, _BAGS + 1, 1)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(_WIDTH + len(self.left), 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)
        )

    def forward(self, dense: torch.Tensor, *sparse: torch.Tensor) -> Any:
        bottom = self.bottom(dense)
        pooled = [bag(*pair) for bag, *pair in zip(self.bags, sparse[::2], sparse[1::2], strict=True)]
        vectors = torch.stack([bottom, *pooled], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.left, self.right] / _WIDTH
        return self.top(torch.cat([bottom, products], 1)).sigmoid()[:, 0]


def dlrm() -> Case:
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    numbers = {f"n{at}": random.random(ROWS).round(3).tolist() for at in range(_DENSE)}
    keys = {f"s{at}": random_ids(_BAG_KEYS, random) for at in range(_BAGS)}
    lists = {name: draw_lists(own, random.choice([0, 1, 1, 1, 3], ROWS), random) for name, own in keys.items()}
    vocabularies = {name: {key: index for index, key in enumerate(own, 1)} for name, own in keys.items()}
    library = PyTorchBags(Dlrm().eval().requires_grad_(False), list(numbers), vocabularies)
    features: dict[str, Any] = {name: {"kind": "number"} for name in numbers}
    inputs: dict[str, Any] = {"dense": list(numbers)}
    for at, name in enumerate(keys):
        features[name] = {"kind": "id_list", "vocabulary": vocabularies[name]}
        inputs |= {f"sparse_{2 * at}": name, f"sparse_{2 * at + 1}": {"offsets": name}}
    check = (rows := as_rows(numbers | lists))[:2000]

    def export_and_wrap(path: Path) -> None:
        free = {0: torch.export.Dim.DYNAMIC}
        names, shapes = list(inputs), (free, (free,) * 2 * _BAGS)
        example, plain = library.tensors(check), path.with_stem("plain")
        torch.onnx.export(library.model, example, plain, input_names=names, dynamic_shapes=shapes, verbose=False)
        rm.wrap(plain, {"features": features, "inputs": inputs}, path, check=check, against=library(check))

    return Case(rows, library, "`torch.onnx.export`, `wrap`", export_and_wrap)
