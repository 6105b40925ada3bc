"""The exported graph against its alternatives, as ratios of CPU time on one thread: `python -m loadtest.graphs`.

The model is the reference workload's, with each vocabulary cut to 20,000 keys so that two exports take seconds.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch

import rawmodel as rm
from loadtest import workload
from rawmodel.graph.export import export_model
from rawserve.artifact.devices import CUDA, Device, choose_device
from rawserve.artifact.session import open_session

ROUNDS, ROUND_S, MOST_KEYS, BAG_KEYS, BAG_WIDTH = 9, 0.04, 20_000, 200_000, 32
FAKE_CUDA = Path(__file__).parents[1] / "tests" / "fake_cuda.py"
# The inputs of these operators that the CUDA provider reads on the host.
HOST_INPUTS = {"Range": 0, "ConstantOfShape": 0} | dict.fromkeys(("Reshape", "Slice", "Expand", "Split"), 1)


def compare(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], target: float) -> bool:
    def seconds(call: Callable[[], Any]) -> float:
        start, calls = time.thread_time(), 0
        while (spent := time.thread_time() - start) < ROUND_S:
            call()
            calls += 1
        return spent / calls

    rounds = [(seconds(ours), seconds(theirs)) for _ in range(ROUNDS)]
    ratio = median(other / own for own, other in rounds)
    own, other = (median(each) * 1e6 for each in zip(*rounds, strict=True))
    print(f"{name:<36}{own:>10,.0f} µs{other:>12,.0f} µs{ratio:>8.2f}x  wanted {target:g}x", flush=True)
    return ratio >= target


def runner(path: Path) -> Callable[[dict[str, Any]], Any]:
    return partial(open_session(path, choose_device("cpu"), 1).runtime.run, None)


def fusion(folder: Path) -> list[bool]:
    with mock.patch.dict(workload.SIZES, {name: min(size, MOST_KEYS) for name, size in workload.SIZES.items()}):
        features, rows = workload.fit_features(), workload.make_rows(512)
    model = workload.ClickModel(features)
    export_model(model, folder / "fused.onnx")
    export_model(model, folder / "apart.onnx", fuse=False)
    fused, apart, met = runner(folder / "fused.onnx"), runner(folder / "apart.onnx"), []
    for count, target in ((1, 1.5), (64, 1), (256, 1), (512, 1)):
        tensors = features.signature.collate(features.spec.reader().read_rows(rows[:count])).tensors
        np.testing.assert_allclose(fused(tensors)[0], apart(tensors)[0], atol=1e-5)
        met.append(compare(f"fused / apart, {count} rows", partial(fused, tensors), partial(apart, tensors), target))
    return met


class Bags(torch.nn.Module):
    def __init__(self, features: rm.Features) -> None:
        super().__init__()
        self.encoder = rm.Encoder(features)

    def forward(self, batch: rm.Batch) -> Any:
        return self.encoder(batch)["bag"]


def pooling(folder: Path) -> list[bool]:
    """With buckets, neither graph has a vocabulary to search."""
    model = Bags(rm.Spec({"bag": rm.IdList(dim=BAG_WIDTH, buckets=BAG_KEYS, pooling="sum")}).fit([{"bag": [1]}]))
    rm.export(model, folder / "ours.onnx")
    bag = torch.nn.EmbeddingBag(BAG_KEYS, BAG_WIDTH, mode="sum", _weight=model.encoder.table("bag").weight).eval()
    example, sizes = (torch.arange(7), torch.tensor([0, 2, 5])), [{0: torch.export.Dim.DYNAMIC}] * 2
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            bag, example, folder / "torch.onnx", input_names=["rows", "starts"], dynamic_shapes=sizes, verbose=False
        )
    our_graph, their_graph = runner(folder / "ours.onnx"), runner(folder / "torch.onnx")
    random, met = np.random.default_rng(0), []
    for count in (256, 4096):
        offsets = np.concatenate([[0], random.integers(0, 41, count).cumsum()])
        rows = random.integers(0, BAG_KEYS, offsets[-1])
        ours = partial(our_graph, {"bag__values": rows, "bag__offsets": offsets})
        theirs = partial(their_graph, {"rows": rows, "starts": offsets[:-1]})
        np.testing.assert_allclose(ours()[0], theirs()[0], atol=1e-5)
        met.append(compare(f"pooling / EmbeddingBag, {count} rows", ours, theirs, 5))
    return met


def lookup() -> bool:
    random = np.random.default_rng(0)
    keys = random.integers(-(2**63), 2**63 - 1, 1_000_000)
    ids = np.where(random.random(8192) < 0.1, 7, random.choice(keys, 8192))
    rows = {key: row for row, key in enumerate(keys.tolist(), 1)}
    ours = partial(rm.Lookup(keys), torch.from_numpy(ids))
    theirs = partial(np.vectorize(lambda key: rows.get(key, 0), otypes=[np.int64]), ids)
    np.testing.assert_array_equal(ours(), theirs())
    return compare("Lookup / np.vectorize, 1M keys", ours, theirs, 5)


def print_placement(path: Path) -> None:
    """A copy is a tensor that crosses between host and card. A sync is one that the host needs in mid-run."""
    placed = open_session(path, Device(0, "stand-in"), 1).nodes
    graph = onnx.load(path).graph
    host_nodes = {node.name for node in placed if node.provider != CUDA}
    host, card = {value.name for value in graph.input}, set[str]()
    copies, syncs = set[str](), set[str]()
    for node in graph.node:
        if node.op_type in ("Shape", "Size"):
            host.update(node.output)
            continue
        first_on_host = 0 if node.name in host_nodes else HOST_INPUTS.get(node.op_type, len(node.input))
        copies |= host.intersection(node.input[:first_on_host])
        syncs |= card.intersection(node.input[first_on_host:])
        (host if node.name in host_nodes else card).update(node.output)
    print(
        f"CUDA placement, {path.stem}: {len(placed)} nodes, {len(host_nodes)} of them on the CPU; "
        f"{len(copies)} copies in, {len(graph.output)} out; {len(syncs)} syncs in mid-run"
    )


def placement(folder: Path) -> None:
    """The stand-in libraries must be found when a process starts."""
    if not all(map(shutil.which, ["gcc", "readelf", "nm", "strings"])):
        print("CUDA placement needs gcc and binutils")
        return
    subprocess.run([sys.executable, FAKE_CUDA, folder], check=True)
    command = [sys.executable, "-m", "loadtest.graphs", str(folder / "fused.onnx"), str(folder / "apart.onnx")]
    subprocess.run(command, env={**os.environ, "LD_LIBRARY_PATH": str(folder)}, check=True)


def main() -> int:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"{'':<36}{'ours':>13}{'the other':>15}")
    with tempfile.TemporaryDirectory() as name:
        met = [*fusion(Path(name)), *pooling(Path(name)), lookup()]
        placement(Path(name))
    return int(not all(met))


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print_placement(Path(argument))
    sys.exit(0 if sys.argv[1:] else main())
