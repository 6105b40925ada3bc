"""Graphs to wrap, and ways to wrap them."""

import warnings

import onnx
import onnx.parser

import rawmodel as rm
import rawserve
from tests.graphs import HEADER
from tests.models.commands import run


def parse(graph):
    return onnx.parser.parse_model(graph if graph.startswith("<") else HEADER + graph)


def echo(*inputs):
    """A graph that returns each input, such as `float[B, 3] x`, as `x_out`."""
    outputs, names = ", ".join(f"{each}_out" for each in inputs), [each.split()[-1] for each in inputs]
    return (
        f"g ({', '.join(inputs)}) => ({outputs}) {{ {' '.join(f'{name}_out = Identity({name})' for name in names)} }}"
    )


def wrap(folder, model, features, inputs=None, outputs=None, device="cpu", **options):
    spec = {"features": features, "inputs": inputs, "outputs": outputs}
    with warnings.catch_warnings(action="ignore"):
        rm.wrap(parse(model) if isinstance(model, str) else model, spec, folder / "out.onnx", **options)
    return rawserve.load(folder / "out.onnx", device=device)


def command(folder, graph, spec, *options):
    onnx.save(parse(graph) if isinstance(graph, str) else graph, folder / "plain.onnx")
    (folder / "wrap.yaml").write_text(spec, encoding="utf-8")
    return run("wrap", folder / "plain.onnx", "--spec", folder / "wrap.yaml", "--out", folder / "out.onnx", *options)
