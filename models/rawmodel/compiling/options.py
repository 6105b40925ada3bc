"""What `rawmodel compile` is asked to do, and whether that fits the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rawmodel.compiling.items import Items, check_weights
from rawmodel.compiling.tables import TABLE_TYPES
from rawmodel.errors import SpecError, nearest
from rawmodel.readers.dialect import USUAL_DIALECT, Dialect
from rawserve.artifact.independence import find_dependence
from rawserve.artifact.manifest import COMPILED_FORMAT, FORMAT
from rawserve.artifact.model import Model


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `rawmodel.compile`, and how its text files are written."""

    context: Sequence[str] = ()
    catalogue: Any = None
    key: str | None = None
    tables: str | None = None
    network: str | None = None
    standalone: bool = False
    check: Any = None
    tolerance: float | None = None
    dialect: Dialect = USUAL_DIALECT

    @property
    def ask_for_passes(self) -> bool:
        given = (self.catalogue, self.key, self.tables, self.network, self.tolerance)
        return bool(self.context) or any(each is not None for each in given)


def check_options(source: Model, options: Options) -> None:
    manifest, context = source.manifest, options.context
    if not source.has_manifest:
        raise SpecError(f"{source.path} is a plain ONNX file; give it features with `rawmodel wrap` first")
    if manifest.format == COMPILED_FORMAT:
        raise SpecError(f"{source.path} is compiled already; compile the file that it came from, with all the options")
    if manifest.format < FORMAT:
        raise SpecError(f"{source.path} has format {manifest.format}; export or wrap the model again")
    if (options.catalogue is None) != (options.key is None):
        raise SpecError("a catalogue and a key go together: a file of items, and its column that requests will send")
    if not options.ask_for_passes:
        raise SpecError("there is nothing to do; give --context, --catalogue, --tables, --network or --standalone")
    _check_precision(source, options)
    for name in context:
        if name not in source.signature.positions:
            raise SpecError(
                f"the context names {name!r}, which is no feature; {nearest(name, source.signature.positions)}"
            )
    if len(set(context)) < len(context):
        raise SpecError(f"the context names {next(name for name in context if context.count(name) > 1)!r} twice")
    check_weights(manifest.features, set(context), "the context")


def _check_precision(source: Model, options: Options) -> None:
    for name, given, choices in (("tables", options.tables, TABLE_TYPES), ("network", options.network, ("int8",))):
        if given is not None and given not in choices:
            raise SpecError(f"{name} is {given!r}; it must be {' or '.join(choices)}")
        if given is not None and options.check is None:
            raise SpecError(f"--{name} loses precision, so give --check with rows of your own to measure that on")
    if options.tolerance is not None and not (options.tables or options.network):
        raise SpecError("a tolerance is for --tables and --network; the other options must agree to 1e-5")
    if options.tolerance is not None and not options.tolerance > 0:
        raise SpecError(f"the tolerance is {options.tolerance:g}; it must be more than 0")
    if options.network and (cause := find_dependence(source)):
        raise SpecError(f"--network needs a model whose rows are independent, but {cause}")


def check_overlap(items: Items, context: Sequence[str]) -> None:
    for name in context:
        if name in items.signature.positions or name == items.key.name:
            raise SpecError(f"{name!r} is in both the context and the catalogue; leave it out of one")
