"""Running one pass after another, each from one file to the next, and saying what each did."""

import gc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from rawmodel.compiling.check import TIMED_ROWS, Check
from rawmodel.compiling.draft import Draft
from rawmodel.compiling.proof import Proof
from rawmodel.errors import ExportError
from rawmodel.graph.saving import save
from rawserve._core import Columns
from rawserve.artifact.devices import choose_device
from rawserve.artifact.errors import ModelError
from rawserve.artifact.model import Model


class Pass(Protocol):
    """One change to a graph. To add one, write it, and list it in `pipeline.py`."""

    name: str

    def apply(self, draft: Draft, samples: Sequence[Columns]) -> list[str]:
        """Edits the draft, and returns what the user should know. `samples` are rows that the graph takes."""


class PassRunner:
    """Each pass writes the file that `targets` names. `model` is the latest, and `manifest` its stored one."""

    def __init__(self, source: Model, targets: Mapping[Pass, Path], out: Path, say: Callable[[str], None]) -> None:
        self.model, self.manifest = source, source.manifest
        self._targets, self._out, self._say = targets, out, say

    def run(self, each: Pass, samples: list[Columns], check: Check, proof: Proof | None = None) -> None:
        """A pass that loses precision comes with the `proof` that measures it."""
        target, size, before = self._targets[each], _megabytes(self.model), check.seconds(self.model)
        try:
            lines = self._write(each, samples, target)
            self.model = open_on_cpu(target)
            effect = f"they differ by {check.on_made_up_rows(self.model):.1e} at most"
            if proof is not None:
                effect = f"its error is {proof.measure(each.name, self.model):.3g}"
            after = check.seconds(self.model)
        except ModelError as error:
            cause = str(error).removeprefix(f"{target}: ")
            raise ExportError(f"--{each.name} gives a graph that does not run: {cause}") from None
        self._say(
            f"{each.name}: {size:,.2f} -> {_megabytes(self.model):,.2f} MB; {TIMED_ROWS} rows take "
            f"{before * 1e3:.2f} -> {after * 1e3:.2f} ms; {effect}"
        )
        for line in lines:
            self._say(f"  {line}")

    def _write(self, each: Pass, samples: list[Columns], target: Path) -> list[str]:
        """The model's own manifest has what was read from its graph at load, which may not show in the new one."""
        draft = Draft(self.model.path.resolve(), self.model.manifest)
        lines = each.apply(draft, samples)
        self.manifest = save(draft.model, draft.finish(), target, self._out)
        return lines


def open_on_cpu(path: Path, kernels: bool = True) -> Model:
    gc.collect()  # A graph's nodes and values hold each other, and with them the last pass's tables.
    return Model(path, choose_device("cpu"), 1, kernels, map_data=True)


def _megabytes(model: Model) -> float:
    return (model.path.stat().st_size + (model.manifest.data.size if model.manifest.data else 0)) / 1e6
