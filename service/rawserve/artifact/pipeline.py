"""A model in two stages, one on the host and one on its device, with the steps that pack a batch between them."""

from collections.abc import Sequence
from mmap import mmap
from typing import Any, Literal, NamedTuple

import onnxruntime as ort

from rawserve.artifact.counted_indices import expose_indices
from rawserve.artifact.devices import Device
from rawserve.artifact.external_data import Weights
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.packing import CountUnknown, Step
from rawserve.artifact.session import Node, start_session
from rawserve.signature.features import Tensors

Form = Literal["file", "packed", "host_tables"]
FORM_WORDS: dict[Form, str] = {
    "file": "the file's own nodes",
    "packed": "the packed graph, with any embeddings on the GPU",
    "host_tables": "the network on the GPU, with any embeddings on the CPU",
}

_HOST = Device(None, "the host's stage")


class Stage(NamedTuple):
    """A serialised graph, the names of its inputs and outputs, and the functions in it that kernels run."""

    graph: bytes
    inputs: list[str]
    outputs: list[str]
    on_host: bool
    kernels: Sequence[str]


class Plan(NamedTuple):
    """A file as it was rewritten. Its graphs' weights are in `contents`, by file name, or else in its data file."""

    manifest: Manifest
    steps: list[Stage | Step]
    contents: dict[str, mmap]


class _Session(NamedTuple):
    runtime: Any
    inputs: list[str]
    outputs: list[str]
    optional_outputs: frozenset[str]


class Pipeline:
    """Runs a plan's steps in order, and is called as a session is.

    A run may also ask for the `indices`: for each counted feature, an array that is 0 where a value is unknown.
    """

    def __init__(self, plan: Plan, weights: Weights, device: Device, threads: int) -> None:
        self.nodes: list[Node] = []
        self.kernels: list[str] = []
        self.indices: list[str] = []
        self._steps: list[_Session | Step] = []
        for step in plan.steps:
            if isinstance(step, Stage):
                where = _HOST if step.on_host else device
                graph, indices = expose_indices(step.graph)
                runtime, nodes, _ = start_session(graph, where, threads, step.kernels, weights)
                self.nodes += nodes
                self.kernels += step.kernels
                self.indices += indices
                optional = frozenset(indices).difference(step.outputs)
                self._steps.append(_Session(runtime._sess, step.inputs, step.outputs, optional))
            else:
                self.indices += step.indices if isinstance(step, CountUnknown) else ()
                self._steps.append(step)

    def run(self, names: Sequence[str], tensors: Tensors, options: ort.RunOptions | None) -> list[Any]:
        values = dict(tensors)
        for step in self._steps:
            if isinstance(step, _Session):
                feed = {name: values[name] for name in step.inputs if name in values}  # A spread is optional.
                outputs = [*step.outputs, *step.optional_outputs.intersection(names)]
                values.update(zip(outputs, step.runtime.run(outputs, feed, options), strict=True))
            else:
                step(values)
        return [values[name] for name in names]
