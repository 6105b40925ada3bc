"""The reference workload: a 153 MB click model made with `rawmodel`, and rows for it.

Ids are random over all of int64, popularity is log-uniform, and 5% of values are unknown.
"""

from collections.abc import Iterator
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch

import rawmodel as rm
from rawserve.artifact.manifest import FORMAT, stored_manifest

IDS = {f"id{at}": size for at, size in enumerate((1_000_000, 300_000, 100_000, 30_000, 10_000, 3_000, 1_000, 100))}
STRINGS = {f"string{at}": size for at, size in enumerate((50_000, 5_000, 200, 20))}
NUMBERS = [f"number{at}" for at in range(4)]
LISTS = {"clicked": 300_000, "bought": 100_000, "tags": 10_000}
LONGEST = {"clicked": 40, "bought": 10, "tags": 5}
SIZES = IDS | STRINGS | LISTS
UNKNOWN_SHARE = 0.05
FOLDER = Path("build/loadtest")
# The second model has these widths in turn, and these poolings, to show that speed does not hang on the first's.
MIXED_WIDTHS = (8, 13, 24, 5, 32, 50, 64)
MIXED_POOLINGS = {"clicked": "mean", "bought": "max", "tags": "sqrtn"}
# A shortlist's context holds these features, and its candidates the others.
CONTEXT = ("id0", "string0", "string1", "number0", *LISTS)
ITEM_KEY = "id1"
CANDIDATES, HISTORY, TOP_K = 500, 200, 20


class ClickModel(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features, init_std=0.5)
        self.network = torch.nn.Sequential(
            torch.nn.Linear(self.encoder.width, 256),
            torch.nn.ReLU(),
            torch.nn.Linear(256, 128),
            torch.nn.ReLU(),
            torch.nn.Linear(128, 1),
        )

    def forward(self, batch: rm.Batch) -> dict[str, torch.Tensor]:
        return {"score": self.network(self.encoder(batch).concat()).sigmoid().squeeze(1)}


def _random_keys(name: str, count: int, random: np.random.Generator) -> list[Any]:
    ids: list[Any] = random.integers(-(2**63), 2**63 - 1, count, endpoint=True).tolist()
    return [f"{id % 2**48:012x}" for id in ids] if name in STRINGS or name == "tags" else ids


@cache
def _keys(name: str) -> list[Any]:
    return _random_keys(name, SIZES[name], np.random.default_rng(list(name.encode())))


def _draw(name: str, count: int, random: np.random.Generator) -> list[Any]:
    keys, strangers = _keys(name), _random_keys(name, count, random)
    ranks = (len(keys) ** random.random(count)).astype(int) - 1
    unknown = random.random(count) < UNKNOWN_SHARE
    return [stranger if new else keys[rank] for rank, new, stranger in zip(ranks, unknown, strangers, strict=True)]


def make_items(count: int) -> list[dict[str, Any]]:
    """Candidates, each with its own `ITEM_KEY`. Past that vocabulary's size, the keys are new to the model."""
    random = np.random.default_rng(2)
    columns = {name: _draw(name, count, random) for name in IDS | STRINGS if name not in CONTEXT}
    columns |= {name: random.lognormal(size=count).round(3).tolist() for name in NUMBERS if name not in CONTEXT}
    columns[ITEM_KEY] = (_keys(ITEM_KEY) + _random_keys(ITEM_KEY, count, random))[:count]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def make_rows(count: int, seed: int = 0) -> list[dict[str, Any]]:
    random = np.random.default_rng(seed)
    columns = {name: _draw(name, count, random) for name in IDS | STRINGS}
    columns |= {name: random.lognormal(size=count).round(3).tolist() for name in NUMBERS}
    for name, longest in LONGEST.items():
        columns[name] = [_draw(name, length, random) for length in random.integers(0, longest + 1, count).tolist()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def make_shortlists(count: int) -> list[dict[str, Any]]:
    """Requests for the best few of many candidates, for one user with a long history."""
    random, requests = np.random.default_rng(1), []
    for seed in range(count):
        rows = make_rows(CANDIDATES, seed)
        context = {name: rows[0][name] for name in CONTEXT} | {"clicked": _draw("clicked", HISTORY, random)}
        candidates = [{name: value for name, value in row.items() if name not in CONTEXT} for row in rows]
        requests.append({"context": context, "instances": candidates, "parameters": {"top_k": TOP_K}})
    return requests


def _every_key() -> Iterator[dict[str, Any]]:
    for at in range(max(SIZES.values())):
        row = {name: _keys(name)[at] for name, size in SIZES.items() if at < size}
        yield {name: [key] if name in LISTS else key for name, key in row.items()}


def spec(mixed: bool = False) -> rm.Spec:
    dims = dict(zip(SIZES, cycle(MIXED_WIDTHS if mixed else [16]), strict=False))
    poolings: dict[str, Any] = MIXED_POOLINGS if mixed else dict.fromkeys(LISTS, "sum")
    return rm.Spec(
        {
            **{name: rm.Id(dim=dims[name]) for name in IDS},
            **{name: rm.Category(dim=dims[name]) for name in STRINGS},
            **{name: rm.Number(bins=0) for name in NUMBERS},
            **{name: rm.IdList(dim=dims[name], pooling=poolings[name]) for name in ("clicked", "bought")},
            "tags": rm.CategoryList(dim=dims["tags"], pooling=poolings["tags"]),
        }
    )


def fit_features(mixed: bool = False) -> rm.Features:
    numbers = ({name: row[name] for name in NUMBERS} for row in make_rows(1000))
    return spec(mixed).fit(row for rows in (_every_key(), numbers) for row in rows)


def model_file(rebuild: bool = False, mixed: bool = False) -> Path:
    path = FOLDER / ("mixed.onnx" if mixed else "clicks.onnx")
    manifest = None if rebuild else stored_manifest(path)
    if manifest is None or manifest.format != FORMAT or not manifest.baseline:
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        rm.export(ClickModel(fit_features(mixed)), path, examples=make_rows(2000, seed=2))
    return path


def plain_file(model: Path) -> Path:
    """The same graph as a plain ONNX file. The counts of unknown values go too: only a manifest explains them."""
    path = model.with_stem(f"{model.stem}-plain")
    if not path.exists() or path.stat().st_mtime < model.stat().st_mtime:
        proto = onnx.load(model)
        del proto.metadata_props[:]
        for output in [output for output in proto.graph.output if output.name != "score"]:
            proto.graph.output.remove(output)
        onnx.save(proto, path)
    return path


def hollow_file(model: Path) -> Path:
    """A plain file with the model's inputs and one `Sigmoid`, so that serving it times only the request path."""
    path, proto = model.with_name("hollow.onnx"), onnx.load(model)
    optional = {tensor.name for tensor in proto.graph.initializer}
    inputs = {tensor.name: tensor for tensor in proto.graph.input if tensor.name not in optional}
    score = onnx.ValueInfoProto(name="score", type=inputs[NUMBERS[0]].type)
    sigmoid = onnx.helper.make_node("Sigmoid", [NUMBERS[0]], ["score"])
    graph = onnx.helper.make_graph([sigmoid], "hollow", list(inputs.values()), [score])
    onnx.save(onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", 18)]), path)
    kept = {tensor.name for tensor in ort.InferenceSession(path, providers=["CPUExecutionProvider"]).get_inputs()}
    if dropped := inputs.keys() - kept:
        raise RuntimeError(f"ONNX Runtime dropped the hollow file's unused inputs: {', '.join(sorted(dropped))}")
    return path
