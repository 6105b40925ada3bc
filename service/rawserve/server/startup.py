"""`rawserve serve`, from its settings to its exit status."""

import asyncio
import logging
import sys
from typing import NoReturn

from rawserve.artifact.errors import ModelError
from rawserve.server.logs import start_logging
from rawserve.server.sockets import find_grpc_port, listen
from rawserve.server.supervisor import Supervisor
from rawserve.server.worker import exit_now, make_server
from rawserve.settings import Settings, SettingsError


def start(settings: Settings) -> NoReturn:
    start_logging(settings.log_format)
    try:
        if settings.grpc_port is not None:
            settings.grpc_port = find_grpc_port(settings, settings.grpc_port)
        if settings.workers == 1:
            make_server(settings).serve_until_stopped(listen(settings))
        elif sys.platform == "win32":
            raise SettingsError("--workers needs Linux or macOS")
        else:
            asyncio.new_event_loop().run_until_complete(Supervisor(settings, listen(settings)).run())
    except (ModelError, SettingsError) as error:
        logging.getLogger("rawserve").error("%s", error)
        exit_now(1)
    exit_now(0)
