"""Every setting of `rawserve serve`. A field is both a flag and a `RAWSERVE_*` variable."""

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from rawserve.serving.jobs import BatchLimits
from rawserve.serving.registry import Policy
from rawserve.signature.errors import show
from rawserve.signature.limits import Limits

Group = TypeVar("Group", Limits, BatchLimits)


class SettingsError(ValueError):
    """A setting that cannot be used."""


def _count(default: int, description: str) -> Any:
    return Field(default, ge=1, description=description)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="RAWSERVE_", env_ignore_empty=True, allow_inf_nan=False)

    path: Path | None = Field(
        None, description="A file, or a folder of NAME.onnx or NAME/VERSION/model.onnx. With none, the demo."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N. Only auto may fall back to the CPU.")
    threads: int = Field(0, ge=0, description="Threads that run the model; 0 takes one a core.")
    default_model: str | None = Field(None, description="The model behind /predict when there are several.")
    ignore_unknown_features: bool = Field(False, description="Skip names that the model lacks, in place of a 400.")

    max_batch_rows: int = _count(512, "Rows in one batch.")
    max_batch_values: int = _count(262_144, "Values in one batch, counting padding.")
    max_wait_ms: float = Field(0, ge=0, description="How long an idle model waits for a fuller batch.")
    max_queue_rows: int = _count(16_384, "Rows that may wait for a model.")
    max_queue_values: int = _count(4_000_000, "Values that may wait for a model.")

    max_body_bytes: int = _count(16 * 2**20, "Bytes in a request's body.")
    max_request_rows: int = _count(10_000, "Rows in a request.")
    max_request_values: int = _count(2_000_000, "Values in a request, counting the context once for each row.")
    max_list_values: int = _count(65_536, "Values in one list, or tokens in one text.")
    max_string_chars: int = _count(262_144, "Characters in one string.")
    max_nesting: int = _count(32, "Levels of JSON lists and objects.")

    def policy(self) -> Policy:
        return Policy(self._group(Limits), self._group(BatchLimits), self.ignore_unknown_features, self.default_model)

    def _group(self, group: type[Group]) -> Group:
        return group(**{field.name: getattr(self, field.name) for field in dataclasses.fields(group)})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_settings(flags: dict[str, Any]) -> Settings:
    """A flag that was given wins over its variable."""
    try:
        return Settings(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        source = flag_of(name) if name in flags else f"RAWSERVE_{name.upper()}"
        raise SettingsError(f"{source} is {show(first['input'])}: {first['msg'].lower()}") from None
