"""Putting a model on a GPU in the quickest form that fits there and gives the right answers."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rawserve.artifact.devices import Device
from rawserve.artifact.errors import ModelError, OutOfMemoryError
from rawserve.artifact.largest_batches import largest_batches
from rawserve.artifact.manifest import stored_manifest
from rawserve.artifact.model import Model
from rawserve.artifact.pipeline import Form
from rawserve.artifact.warm_up import check_against, warm_up
from rawserve.signature.cutting import BatchLimits

log = logging.getLogger("rawserve")

_BATCH_DIVISORS = (1, 4, 16, 64)
"""Where the largest batch does not fit, smaller limits are tried before the tables leave the GPU."""

Opened = tuple[Model, str | None]
"""A model, and how it failed on made-up values if it did."""


def open_on_gpu(path: Path, make: Callable[..., Model], device: Device, kernels: bool, limits: BatchLimits) -> Opened:
    """`make` opens the file, given a device and a form."""

    def attempt(form: Form, reason: str, warn: bool = False) -> Opened:
        model, refusal = _open_with_room(path, make, device, form, limits)
        model.form_reason = reason
        if warn:
            log.warning("%s runs %s", path, model.placement)
        return model, refusal

    def with_tables(is_packable: bool) -> Opened:
        if not is_packable:
            return attempt("file", "the packed graph needs format 2, so export it again")
        if not kernels:
            return attempt("file", "the kernels are turned off")
        try:
            return attempt("packed", "it reproduces the probe, and its tables fit")
        except OutOfMemoryError:
            raise
        except ModelError as error:
            cause = str(error).removeprefix(f"{path}: ")
        return attempt("file", f"the packed graph failed: {cause}", warn=True)

    if (manifest := stored_manifest(path)) is None:
        return attempt("file", "a plain file always runs as it is", warn=device.embeddings == "cpu")
    if device.embeddings == "cpu":
        return attempt("host_tables", "embeddings cpu was asked for")
    try:
        return with_tables(manifest.format >= 2)
    except OutOfMemoryError:
        if device.embeddings == "gpu":
            raise
    # Only outside the handler is the failed session's memory free again.
    return attempt("host_tables", "the GPU has no room for its tables", warn=True)


def _open_with_room(path: Path, make: Callable[..., Model], device: Device, form: Form, wanted: BatchLimits) -> Opened:
    """Each try has a new session, since one that ran out of memory keeps all that it got."""
    for divisor in _BATCH_DIVISORS:
        rows, values = max(wanted.max_rows // divisor, 1), max(wanted.max_values // divisor, 1)
        model = make(device, form=form)
        try:
            refusal = _warm_up(model, make, limits := replace(wanted, max_rows=rows, max_values=values))
        except OutOfMemoryError:
            del model
            continue
        if limits != wanted:
            model.largest_batch = limits
            sizes = f"{rows} rows and {values} values"
            log.warning("%s runs batches of at most %s, because the GPU has no room for more", path, sizes)
        return model, refusal
    raise OutOfMemoryError(f"{path}: out of memory for a batch of {rows} rows and {values} values")


def _warm_up(model: Model, make: Callable[..., Model], limits: BatchLimits) -> str | None:
    """A user's graph may rightly refuse very long lists. If the packed graph does, the fault may be in the packing."""
    refusal = warm_up(model, limits.max_rows)
    if model.form != "file" and not (model.manifest.probe and model.manifest.probe.outputs):
        check_against(model, make(Device(None, "the reference for a file with no float output")))
    for columns in largest_batches(model, limits) if refusal is None else ():
        try:
            model.run(model.signature.collate_for_session(columns))
        except ModelError as error:
            if model.form == "packed" or isinstance(error, OutOfMemoryError):
                raise
            log.warning("%s fails on one of its largest batches, so no room is kept for that: %s", model.path, error)
    return refusal
