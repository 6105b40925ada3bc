"""A file in each form that a GPU may run."""

from typing import get_args

import rawserve
from rawserve.artifact.devices import choose_device
from rawserve.artifact.model import Model
from rawserve.artifact.pipeline import Form

FORMS = get_args(Form)


def open_as(path, form, threads=1):
    """On the CPU provider, where its values can be checked anywhere. The form `file` runs with the kernels."""
    return Model(path, choose_device("cpu"), threads, form=form)


def load_on_cuda(path, form="packed"):
    """A form that failed would give way to another, and hide its fault from the test."""
    embeddings = "cpu" if form == "host_tables" else "gpu"
    model = rawserve.load(path, device="cuda", embeddings=embeddings, kernels=form != "file")
    assert model.form == form, model.form_reason
    return model
