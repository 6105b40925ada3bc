"""Writes a file so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

MakeError = Callable[[str], Exception]


@contextmanager
def replacing(target: Path, make_error: MakeError) -> Iterator[Path]:
    """Yields the path of a draft, which replaces `target` if the block ends without an error.

    The draft is in a hidden folder on the target's file system, so a server that watches for models does not load
    it. Files written beside the draft keep their names, and reach the target's folder before it does. Files are only
    ever renamed, so a process that has the old one open or mapped keeps its content.
    """
    with writing(target, make_error):
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".draft-", dir=target.parent)
    with folder:
        draft = Path(folder.name, "draft")
        yield draft
        with writing(target, make_error):
            companions = [path for path in draft.parent.iterdir() if path != draft]
            for path in (*companions, draft):
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            for path in companions:
                path.replace(target.with_name(path.name))
            draft.replace(target)


@contextmanager
def writing(target: Path, make_error: MakeError) -> Iterator[None]:
    """Reports a failure of the file system under the target's name, since the user never sees the draft's."""
    try:
        yield
    except OSError as error:
        raise make_error(f"cannot write {target}: {os.strerror(error.errno) if error.errno else error}") from None
