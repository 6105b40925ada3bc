"""A model in two stages, one on the host and one on its device, with the steps that pack a batch between them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from rawserve.artifact.devices import Device
from rawserve.artifact.manifest import Manifest
from rawserve.artifact.packing import Step, Values
from rawserve.artifact.session import Node, Weights, start_session
from rawserve.artifact.stopping import RUN_OPTIONS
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
    contents: dict[str, bytes]


class Pipeline:
    """Runs a plan's steps in order, and is called as a session is."""

    def __init__(self, plan: Plan, weights: Weights, device: Device, threads: int) -> None:
        self.nodes: list[Node] = []
        self.kernels: list[str] = []
        self._steps: list[Step] = []
        for step in plan.steps:
            if isinstance(step, Stage):
                where = _HOST if step.on_host else device
                runtime, nodes = start_session(step.graph, where, threads, step.kernels, weights)
                self.nodes += nodes
                self.kernels += step.kernels
                self._steps.append(_session_step(runtime._sess, step.inputs, step.outputs))
            else:
                self._steps.append(step)

    def run(self, names: Sequence[str], tensors: Tensors, options: object) -> list[Any]:
        values = dict(tensors)
        for step in self._steps:
            step(values)
        return [values[name] for name in names]


def _session_step(session: Any, inputs: list[str], outputs: list[str]) -> Step:
    def run(values: Values) -> None:
        feed = {name: values[name] for name in inputs if name in values}  # A spread is optional.
        values.update(zip(outputs, session.run(outputs, feed, RUN_OPTIONS.get()), strict=True))

    return run
