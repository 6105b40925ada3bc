"""The file's functions: standard nodes under one name, which the service's CPU kernels can take the place of."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from rawserve.artifact.manifest import FUNCTION_DOMAIN
from rawserve.artifact.rewriting.builder import Builder

Body = Callable[[Builder, Sequence[ir.Value]], Sequence[ir.Value]]
"""Appends a function's nodes, given its inputs, and returns its outputs."""


class BodyBuilder(Builder):
    """A function has no initializers, so its constants are nodes."""

    def _store(self, array: NDArray[Any]) -> ir.Value:
        return self._append(ir.node("Constant", [], {"value": ir.tensor(array)}))


class Functions:
    """Adds functions to a model. Each is called once, and has a body that suits that call's inputs and attributes.

    `kernels` names those that a kernel can run.
    """

    def __init__(self, model: ir.Model) -> None:
        self.op = Builder(model.graph)
        self.kernels: list[str] = []
        self._model = model

    def call(
        self,
        kind: str,
        inputs: Sequence[ir.Value],
        attributes: Mapping[str, Any],
        body: Body,
        floats: np.dtype[Any] | None = None,
    ) -> Sequence[ir.Value]:
        """`floats` is the type of the table that it reads, if any. The kernels take only float32."""
        taken = {function.name for function in self._model.functions.values()}
        name = next(free for number in count(len(taken)) if (free := f"{kind}_{number}") not in taken)
        formals = [ir.Value(name=f"input_{position}") for position in range(len(inputs))]
        graph = ir.Graph(formals, [], nodes=[], opset_imports={"": self._model.opset_imports[""]}, name=name)
        graph.outputs.extend(body(BodyBuilder(graph), formals))
        for domain, version in graph.opset_imports.items():  # A function must agree with its model.
            graph.opset_imports[domain] = max(version, self._model.opset_imports.get(domain, 0))
        outputs = len(graph.outputs)
        node = ir.node(name, inputs, attributes, domain=FUNCTION_DOMAIN, num_outputs=outputs, graph=self.op.graph)
        declared = [ir.Attr(each.name, each.type, None) for each in node.attributes.values()]
        function = ir.Function(FUNCTION_DOMAIN, name, graph=graph, attributes=declared)
        self._model.functions[function.identifier()] = function
        self._model.opset_imports.update({**graph.opset_imports, FUNCTION_DOMAIN: 1})
        if floats is None or floats == np.float32:
            self.kernels.append(name)
        return node.outputs
