"""The gRPC server of a process, whose libraries are imported only if it is asked for."""

import importlib
from typing import Any, Protocol

from rawserve.server.credentials import Certificate
from rawserve.server.settings import Settings, SettingsError
from rawserve.server.sockets import address_of
from rawserve.serving.admission import Admission


class GrpcServer(Protocol):
    """What `rawserve.grpc.server.GrpcServer` is to the process."""

    pem: tuple[bytes, bytes] | None

    @property
    def is_busy(self) -> bool: ...
    def update_health(self) -> None: ...
    def refuse_new_calls(self) -> None: ...


def import_grpc() -> Any:
    try:
        return importlib.import_module("rawserve.grpc.server")
    except ModuleNotFoundError as error:
        raise SettingsError(f'--grpc-port needs the extra "grpc", as in pip install ".[grpc]": {error}') from None


async def open_grpc(settings: Settings, admission: Admission, certificate: Certificate | None) -> GrpcServer | None:
    if settings.grpc_port is None:
        return None
    module, address = import_grpc(), address_of(settings, settings.grpc_port)
    server = module.GrpcServer(admission, settings.group(module.GrpcPolicy), certificate and certificate.pem)
    try:
        await server.open(address)
    except RuntimeError:
        raise SettingsError(f"gRPC cannot listen on {address} (--grpc-port)") from None
    opened: GrpcServer = server
    return opened
