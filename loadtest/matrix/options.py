"""What the service's options cost or gain, on the click model: each beside the same requests without it."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import onnx

from loadtest.matrix.cases import Case
from loadtest.matrix.clients import over_http
from loadtest.matrix.timing import Rounds
from loadtest.peers.encodings import JsonRows, Request
from loadtest.processes import SERVE, running
from rawserve.artifact.checksum import CHECKSUM_KEY
from rawserve.artifact.manifest import METADATA_KEY, decode_manifest, encode_manifest
from rawserve.artifact.parameters import MOST_EXPLAINED_ROWS

_ALONE, _SPLIT = "traffic = { 1 = 1 }", "traffic = { 1 = 1, 2 = 1 }"


class KeyedRows(JsonRows):
    def encode(self, request: Request) -> tuple[dict[str, str], bytes]:
        headers, body = super().encode(request)
        return headers | {"X-Routing-Key": str(request["instances"][0]["id0"])}, body


class Option(NamedTuple):
    """The server's second core, where it has one, is also the client's."""

    flags: Sequence[str] = ()
    rollout: str = _ALONE
    encoding: JsonRows = JsonRows()
    parameters: dict[str, Any] | None = None
    cores: int = 1
    has_baseline: bool = True


OPTIONS = {
    "`explain`": Option(parameters={"explain": True}),
    "A 50/50 split": Option(rollout=_SPLIT),
    "The split, with routing keys": Option(rollout=_SPLIT, encoding=KeyedRows()),
    "A shadow": Option(rollout=f"{_ALONE}\nshadow = 2"),
    "The prediction log, at a share of 0.1": Option(["--prediction-log={model}.log", "--prediction-log-share=0.1"]),
    "No drift baseline": Option(has_baseline=False),
    "`--no-kernels`": Option(["--no-kernels"]),
    "`--threads 2`": Option(["--threads=2"], cores=2),
    "`--workers 2`": Option(["--workers=2"], cores=2),
}


def measure(case: Case, model: Path, rounds: Rounds) -> Iterator[dict[str, str]]:
    row, bodies = case.rows[0], model.with_name("bodies")
    with running(SERVE, _repository(model, "plain", Option()), row) as plain:
        for title, option in OPTIONS.items():
            line = {"With": title}
            # A flag may be given only once.
            serve = [each for each in SERVE if "--threads=2" not in option.flags or each != "--threads=1"]
            with running([*serve, *option.flags], _repository(model, "other", option), row, cores=option.cores) as own:
                own.wait_for_loads(option.cores if "--workers=2" in option.flags else 1)
                for size, batches in case.requests().items():
                    if option.parameters and size > MOST_EXPLAINED_ROWS:
                        continue
                    requests: list[Request] = [{"instances": rows} for rows in batches]
                    without = over_http(plain, requests, bodies.with_suffix(".plain"))
                    requests = [
                        each | {"parameters": option.parameters} if option.parameters else each for each in requests
                    ]
                    rates = {"": without, title: over_http(replace(own, encoding=option.encoding), requests, bodies)}
                    line[f"{size:,} row{'s' * (size > 1)}"] = rounds.compare(rates)[title]
            yield line


def _repository(model: Path, name: str, option: Option) -> Path:
    shutil.rmtree(folder := model.with_name(name), ignore_errors=True)
    served = model if option.has_baseline else _without_baseline(model)
    for version in "12":
        (folder / "m" / version).mkdir(parents=True)
        (folder / "m" / version / "model.onnx").symlink_to(served)
    (folder / "m/rollout.toml").write_text(option.rollout)
    return folder


def _without_baseline(model: Path) -> Path:
    proto = onnx.load(model)
    metadata = {entry.key: entry.value for entry in proto.metadata_props if entry.key != CHECKSUM_KEY}
    manifest = msgspec.structs.replace(decode_manifest(metadata[METADATA_KEY]), baseline=msgspec.UNSET)
    onnx.helper.set_model_props(proto, metadata | {METADATA_KEY: encode_manifest(manifest)})
    onnx.save(proto, path := model.with_stem("unwatched"))
    return path
