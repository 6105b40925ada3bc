"""What a process imports only when a flag asks for it: the gRPC server, and a user's `--setup` function."""

import importlib
import inspect
import os
import pkgutil
import sys
import traceback
from typing import Any, Protocol

from rawserve.api.app import App
from rawserve.server.sockets import address_of
from rawserve.server.tls import Certificate
from rawserve.serving.service import Service
from rawserve.settings import Settings, SettingsError


class GrpcServer(Protocol):
    """What `rawserve.grpc.server.GrpcServer` is to the process."""

    def update_health(self) -> None: ...
    def use_certificate(self, pem: tuple[bytes, bytes] | None) -> None: ...
    def close(self) -> None: ...
    async def wait_closed(self) -> None: ...


def import_grpc(service: Service) -> Any:
    if service.settings.setup is not None and not (service.keys.required or service.settings.unguarded_grpc):
        raise SettingsError(
            "gRPC calls pass none of the middleware and dependencies that --setup adds; guard them with "
            "--api-key-file, or pass --unguarded-grpc"
        )
    try:
        return importlib.import_module("rawserve.grpc.server")
    except ModuleNotFoundError as error:
        raise SettingsError(f'--grpc-port needs the extra "grpc", as in pip install ".[grpc]": {error}') from None


async def open_grpc(service: Service, certificate: Certificate | None) -> GrpcServer | None:
    if (port := service.settings.grpc_port) is None:
        return None
    server = import_grpc(service).GrpcServer(service, certificate and certificate.pem)
    try:
        await server.open(address := address_of(service.settings, port))
    except RuntimeError:
        raise SettingsError(f"gRPC cannot listen on {address} (--grpc-port)") from None
    opened: GrpcServer = server
    return opened


def run_setup(settings: Settings, app: App) -> None:
    """A function that would leave the app as it was is an error, since it may have been meant to guard it."""
    if (name := settings.setup) is None:
        return
    module, _, function = name.partition(":")
    if not (module and function) or module.endswith(".py"):
        raise SettingsError(f"--setup {name}: give MODULE:FUNCTION, such as my_app:setup for my_app.py")
    sys.path.insert(0, os.getcwd())
    try:
        result = pkgutil.resolve_name(name)(app)
        app.check_routes()
    except SettingsError as error:
        raise SettingsError(f"--setup {name}: {error}") from None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if os.path.isfile(frame.filename)]
        own = [frame for frame in frames if frame.filename not in (__file__, pkgutil.__file__, importlib.__file__)]
        place = f", at {own[0].filename} line {own[0].lineno}" if own else ""
        raise SettingsError(f"--setup {name} failed with {type(error).__name__}: {error}{place}") from None
    if inspect.iscoroutine(result):
        result.close()
        raise SettingsError(f"--setup {name} is async; make it a plain function, which may add a lifespan to await in")
    if result not in (None, app):
        raise SettingsError(f"--setup {name} returns another object, which would not be served; use app.add_middleware")
