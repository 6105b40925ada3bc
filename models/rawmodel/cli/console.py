"""What the commands print: progress from one process, and errors as one line."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import typer

from rawmodel.errors import ExportError, MismatchError, SpecError
from rawserve import InputError, ModelError
from rawserve.terminal import echo

_TRAIN_EXTRA = {"torch", "onnx", "onnx_ir", "onnxscript", "pyarrow", "yaml", "rich"}


def is_leader() -> bool:
    """Whether this process prints and writes files. Under `torchrun`, only rank 0 does."""
    return "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0"


def say(line: str, file: TextIO | None = None) -> None:
    if is_leader():
        echo(line, file)


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAIN_EXTRA:
            raise
        message = f"this needs {error.name}, from the train extra: in the project's folder, pip install '.[train]'"
    except MismatchError as error:
        message = str(error)
    except (InputError, ModelError, SpecError, ExportError, OSError) as error:
        message = " ".join(str(error).splitlines())
    else:
        return
    echo(f"error: {message}", sys.stderr)
    raise typer.Exit(1)
