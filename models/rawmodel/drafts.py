"""Writes a file so that it appears whole or not at all, and is no more public than the one that it replaces."""

import fcntl
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

MakeError = Callable[[str], Exception]

_PREFIX, _LOCK, _UNLOCKED = ".draft-", ".lock", ".unlocked"
_ABANDONED_S = 24 * 3600


@contextmanager
def atomic_write(target: Path, make_error: MakeError) -> Iterator[Path]:
    """Yields the path of a draft, which replaces `target` if the block ends without an error.

    The draft is in a hidden, private folder on the target's file system, so a server that watches for models does not
    load it. Files written beside the draft keep their names, and reach the target's folder before it does. Files are
    only ever renamed, so a process that has the old one open or mapped keeps its content.
    """
    with ExitStack() as stack:
        with writing(target, make_error):
            target.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(target)
            draft = stack.enter_context(_draft_folder(target)) / "draft"
        yield draft
        with writing(target, make_error):
            beside = (path for path in draft.parent.iterdir() if path.name not in (draft.name, _LOCK, _UNLOCKED))
            companions = {path: target.with_name(path.name) for path in beside}
            moves = {**companions, draft: target}
            for path, final in moves.items():
                with path.open("r+b") as file:
                    if replaced := _replaced_files(final, target):
                        _copy_access(min(replaced, key=_openness), path)
                    os.fsync(file.fileno())
            for path, final in moves.items():
                path.replace(final)


@contextmanager
def writing(target: Path, make_error: MakeError) -> Iterator[None]:
    """Reports a failure of the file system under the target's name, since the user never sees the draft's."""
    try:
        yield
    except OSError as error:
        raise make_error(f"cannot write {target}: {_reason(error)}") from None


@contextmanager
def writing_temporary(what: str, make_error: MakeError) -> Iterator[None]:
    """Reports a failure to keep `what` in the temporary folder, which is often on another disk than the user's."""
    try:
        yield
    except OSError as error:
        raise make_error(
            f"cannot write {what} in the temporary folder {tempfile.gettempdir()}: {_reason(error)}; "
            "make room there, or name another folder in TMPDIR"
        ) from None


def _reason(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


@contextmanager
def _draft_folder(target: Path) -> Iterator[Path]:
    """It holds a lock file with the target's name, which the system unlocks however this process ends."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX, dir=target.parent)))
        lock = stack.enter_context((folder / _UNLOCKED).open("wb", buffering=0))
        lock.write(os.fsencode(target.name))
        with suppress(OSError):  # Where there are no locks, the file keeps a name that `_remove_abandoned` passes over.
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(folder / _LOCK)
        yield folder


def _remove_abandoned(target: Path) -> None:
    """Removes the drafts of killed runs. Some shared disks hide other hosts' locks, so another file's get a day."""
    for path in target.parent.glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), path.open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if lock.read() == os.fsencode(target.name) or time.time() - path.stat().st_mtime > _ABANDONED_S:
                shutil.rmtree(path.parent)


def _replaced_files(final: Path, target: Path) -> list[Path]:
    """A companion is named after its content, as in `model.DIGEST.data`, so the last one has another middle part."""

    def family(path: Path) -> tuple[str, str]:
        return Path(path.stem).stem, path.suffix

    earlier = [] if final == target else [path for path in target.parent.iterdir() if family(path) == family(final)]
    return [path for path in (target, *earlier) if path.is_file()]


def _openness(path: Path) -> int:
    return (path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)).bit_count()


def _copy_access(old: Path, new: Path) -> None:
    """The owner, group, mode and access list. If the group cannot be kept, the new one gets no more than anyone."""
    wanted = old.stat()
    for owner, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError):  # Only root gives a file away, and only a member gives it to a group.
            os.chown(new, owner, group)
    try:
        shutil.copystat(old, new)
        os.utime(new)
    except OSError:  # A mount that gives every file one mode refuses to set even that.
        if new.stat().st_mode != wanted.st_mode:
            raise
    if new.stat().st_gid != wanted.st_gid:
        mode = stat.S_IMODE(wanted.st_mode)
        new.chmod(mode & (~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3))
