"""Files of predictions. Each appears whole or not at all."""

import csv
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from rawserve.artifact.manifest import Manifest
from rawserve.artifact.predictions import Arrays, by_row
from rawserve.signature.errors import InputError

Writer = Callable[[Path, Manifest, Iterable[Arrays]], None]


def check_output(out: Path, *inputs: Path | None) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    if out.is_dir():
        raise InputError("is a folder; --out names the file to write", str(out))
    if not out.parent.is_dir():
        raise InputError(f"the folder {out.parent} does not exist", str(out))
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError("is an input of this command; give --out another name", str(out))
    if out.exists() and not out.is_file():
        raise InputError("is not a regular file; give --out another name", str(out))
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"the folder {out.parent} is not writable", str(out))


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    draft = out.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield draft
        draft.replace(out)
    finally:
        draft.unlink(missing_ok=True)


def choose_writer(out: Path) -> Writer:
    writers = {".jsonl": _write_jsonl, ".csv": _write_csv, ".parquet": _write_parquet}
    if out.suffix.lower() not in writers:
        raise InputError("its name must end in .jsonl, .csv or .parquet", str(out))
    return writers[out.suffix.lower()]


def _write_jsonl(path: Path, manifest: Manifest, batches: Iterable[Arrays]) -> None:
    encoder = msgspec.json.Encoder()
    with path.open("wb") as file:
        for arrays in batches:
            file.write(encoder.encode_lines(by_row(manifest.outputs, arrays)))


def _write_csv(path: Path, manifest: Manifest, batches: Iterable[Arrays]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_cell(output.name) for output in manifest.outputs)
        for arrays in batches:
            writer.writerows(zip(*(map(_cell, array.tolist()) for array in arrays), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, list | bool):
        return msgspec.json.encode(value).decode()
    # A spreadsheet would run such text as a formula. A class such as -1 is only a number.
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) and not value[1:].replace(".", "").isdecimal():
        return "'" + value
    return value


def _write_parquet(path: Path, manifest: Manifest, batches: Iterable[Arrays]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    fields = []
    for output in manifest.outputs:
        kind = pa.type_for_alias(output.dtype)
        for _ in output.shape:
            kind = pa.list_(kind)
        fields.append((output.name, kind))
    schema = pa.schema(fields)
    with pq.ParquetWriter(path, schema) as writer:
        for arrays in batches:
            writer.write_batch(pa.record_batch([a if a.ndim == 1 else a.tolist() for a in arrays], schema=schema))
