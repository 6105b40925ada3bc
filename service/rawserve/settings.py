"""Every setting. A field is a flag of `rawserve serve`, a keyword of `create_app` and a `RAWSERVE_*` variable."""

import dataclasses
import difflib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rawserve.artifact.devices import CPU, CUDA
from rawserve.artifact.resources import usable_cpus
from rawserve.signature.errors import show

Group = TypeVar("Group", bound=Any)

BATCH_ROWS = {CPU: 1024, CUDA: 4096}
ONE_CORE_JOINED_ROWS = 512
"""One core gains nothing from more, and under a flood it loses, as the batch no longer fits its cache."""
BATCH_VALUES = {CPU: 2**18, CUDA: 2**21}
_SERVICE_LINK = (
    "Kubernetes sets that for a Service named rawserve; set enableServiceLinks: false in the pod, or pass --port"
)

VARIABLES_ONLY = ("api_key",)
"""Secrets have no flag, because other users can read a command line."""
SERVE_ONLY = (
    "host", "port", "grpc_port", "setup", "unguarded_grpc", "workers", "drain_s", "max_header_bytes", "max_connections",
    "max_grpc_calls", "header_timeout_s", "body_timeout_s", "idle_timeout_s", "tls_cert_file", "tls_key_file",
    "log_format", "access_log",
)  # fmt: skip
"""These are about sockets and processes, so an app on another server cannot honour them."""


class SettingsError(ValueError):
    """A setting that cannot be used."""


def _count(default: int | None, description: str) -> Any:
    return Field(default, ge=1, description=description)


def _time(default: float, description: str) -> Any:
    return Field(default, gt=0, description=description)


def demo_path() -> Path:
    """A wheel holds the demo inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    packaged = package / "demo.onnx"
    return packaged if packaged.exists() else package.parents[1] / "models/demo/demo.onnx"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RAWSERVE_", env_ignore_empty=True, allow_inf_nan=False)

    path: Path | None = Field(
        None, description="A file, or a folder of NAME.onnx or NAME/VERSION/model.onnx. With none, the demo."
    )
    host: str = Field("127.0.0.1", description="The address to listen on. :: is every address, of IPv6 and IPv4.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    grpc_port: int | None = Field(
        None, ge=0, le=65535, description="Also serve gRPC, on this port; 0 takes a free one."
    )
    setup: str | None = Field(
        None, description="MODULE:FUNCTION, which each worker calls with the FastAPI app before it starts."
    )
    unguarded_grpc: bool = Field(False, description="Allow gRPC with --setup and no API key. It skips your middleware.")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N. Only auto may fall back to the CPU.")
    cpu_fallback: bool = Field(True, description="Let auto take the CPU where an NVIDIA driver or its GPU is unusable.")
    embeddings: str = Field("auto", description="Where a GPU keeps the tables: gpu, cpu, or auto (gpu if they fit).")
    workers: int = _count(1, "Serving processes. On Linux they share the models' embedding tables.")
    threads: int = Field(0, ge=0, description="Threads that run a worker's model; 0 shares out the CPU quota.")
    kernels: bool = Field(True, description="Look up and pool with our kernels or packed graph, not standard nodes.")
    default_model: str | None = Field(None, description="The model behind /predict when there are several.")
    model_name: str | None = Field(None, description="The model's name, where the path is one file.")
    require_all_models: bool = Field(False, description="Not ready until every model found at the start has loaded.")
    check_rows: bool = Field(True, description="Test that a model's rows are independent, and if not, run them singly.")
    map_data: bool = Field(
        False, description="Memory-map a model's data file, for tables larger than memory. Never overwrite that file."
    )
    ignore_unknown_features: bool = Field(False, description="Skip names that the model lacks, in place of a 400.")
    poll_s: float = Field(2, ge=0, description="How often to poll models, keys and certificate; with 0, on SIGHUP.")
    drain_s: float = Field(5, ge=0, description="How long to keep serving after SIGTERM, while /readyz says 503.")
    stuck_s: float = _time(60, "How long a batch may run before readiness fails. It also bounds loading a model.")

    max_batch_rows: int | None = _count(
        None,
        f"Rows in one batch: {BATCH_ROWS[CPU]} on the CPU, {BATCH_ROWS[CUDA]} on CUDA. If it is not set, a worker with "
        f"one CPU core joins requests only up to {ONE_CORE_JOINED_ROWS} rows.",
    )
    max_batch_values: int | None = _count(
        None, "Values in one batch, counting padding: {} on the CPU, {} on CUDA.".format(*BATCH_VALUES.values())
    )
    max_wait_ms: float = Field(0, ge=0, description="How long an idle model waits for a fuller batch.")
    max_queue_rows: int = _count(16_384, "Waiting rows at which a model's queue is full.")
    max_queue_values: int = _count(4_000_000, "Waiting values at which a queue is full.")
    max_queue_bytes: int = _count(128 * 2**20, "Waiting bytes, of decompressed bodies, at which a queue is full.")
    timeout_ms: float = _time(30_000, "Time from a request's last byte to its answer, after which it gets 504.")

    max_body_bytes: int = _count(16 * 2**20, "Bytes in a body, before and after decompression.")
    max_header_bytes: int = _count(65_536, "Bytes in a request's line and headers.")
    max_request_rows: int = _count(10_000, "Rows in a request.")
    max_request_values: int = _count(
        2_000_000, "Values in a request. A context counts for each row, unless it is pooled once."
    )
    max_retrieve_items: int = _count(1_000_000, "Items in a catalogue that /retrieve scores.")
    max_list_values: int = _count(65_536, "Values in one list, or tokens in one text.")
    max_string_chars: int = _count(262_144, "Characters in one string.")
    max_nesting: int = _count(32, "Levels of JSON lists and objects.")
    max_connections: int = _count(4096, "Open connections to a worker. Health and metrics still answer past it.")
    max_grpc_calls: int = _count(128, "Unfinished gRPC predictions in a worker. Each may hold the largest body.")
    max_upload_bytes: int = _count(256 * 2**20, "Bytes that a worker holds of all the bodies not yet decoded.")
    max_reply_bytes: int = _count(512 * 2**20, "Bytes that a worker holds for all the replies not yet sent.")
    header_timeout_s: float = _time(10, "Time to send a request's headers.")
    body_timeout_s: float = _time(60, "Time to send a body, or to read a reply.")
    idle_timeout_s: float = _time(75, "Time between requests, after which a connection is closed.")

    api_key_file: Path | None = Field(None, description="API keys, one a line. Health routes need none.")
    api_key: str | None = Field(None, description="API keys, separated by commas.", repr=False)
    tls_cert_file: Path | None = Field(None, description="A PEM certificate chain. With it, the port speaks HTTPS.")
    tls_key_file: Path | None = Field(None, description="Its PEM key, unless the certificate's file holds that too.")
    log_format: str = Field("text", pattern="^(text|json)$", description="text, or json for one object a line.")
    access_log: bool = Field(False, description="Log each request's method, path, status, time and X-Request-ID.")
    prediction_log: Path | None = Field(None, description="A folder for every scored row. It will hold users' data.")
    prediction_log_share: float = Field(1, ge=0, le=1, description="The share of requests that go into that log.")
    prediction_log_file_bytes: int = _count(128 * 2**20, "The size at which one of its files is finished.")
    prediction_log_file_s: float = _time(300, "The age at which one of its files is finished.")

    def model_path(self) -> Path:
        if (name := self.model_name) is not None and (name[:1] in ("", ".") or "/" in name or not name.isprintable()):
            raise SettingsError(f"--model-name is {show(name)}: give printable text with no slash, and no dot first")
        if name is not None and self.path is not None and self.path.is_dir():
            raise SettingsError(f"--model-name is for one file, but {self.path} is a folder, which names its models")
        return self.path or demo_path()

    def cores(self) -> int:
        """How many cores each worker has to itself."""
        return max(1, usable_cpus() // self.workers)

    def group(self, group: type[Group]) -> Group:
        """Fills in a dataclass whose fields are named after settings."""
        made: Group = group(**{field.name: getattr(self, field.name) for field in dataclasses.fields(group)})
        return made


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _misspelt_variables() -> Iterator[tuple[str, str]]:
    """Each variable that is nearly a setting, with that setting. Kubernetes adds others that share the prefix."""
    for variable in os.environ:
        name = variable.lower().removeprefix("rawserve_")
        if name != variable.lower() and name not in Settings.model_fields:
            for nearest in difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0.8):
                yield variable, f"RAWSERVE_{nearest.upper()}"


def read_settings(given: dict[str, Any], spell: Callable[[str], str] = flag_of) -> Settings:
    """A setting that was given wins over its variable. `spell` is how an error names one that was given."""
    for variable, meant in _misspelt_variables():
        raise SettingsError(f"{variable} is not a setting; the nearest is {meant}")
    try:
        return Settings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        source = spell(name) if name in given else f"RAWSERVE_{name.upper()}"
        is_link = name == "port" and str(first["input"]).startswith(("tcp://", "udp://", "sctp://"))
        cause = _SERVICE_LINK if is_link else first["msg"].lower()
        shown = "" if name in VARIABLES_ONLY else f" is {show(first['input'])}"
        raise SettingsError(f"{source}{shown}: {cause}") from None


def read_app_settings(keywords: dict[str, Any]) -> Settings:
    """Those of an app that runs on a server of the user's choice."""
    for name in keywords.keys() - Settings.model_fields.keys():
        nearest = difflib.get_close_matches(name, Settings.model_fields, n=1, cutoff=0)[0]
        raise SettingsError(f"{name} is not a setting; the nearest is {nearest}")
    settings = read_settings(keywords, str)
    for name in settings.model_fields_set.intersection(SERVE_ONLY):
        source = name if name in keywords else f"RAWSERVE_{name.upper()}"
        raise SettingsError(
            f"{source} is set, but only `rawserve serve` can honour it; leave it to the server that runs the app, "
            "or run `rawserve serve --setup`"
        )
    return settings
