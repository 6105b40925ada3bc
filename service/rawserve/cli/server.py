"""One serving process: its socket, its event loop and its models."""

import asyncio
import gc
import logging
import socket
from pathlib import Path

import uvicorn

from rawserve.api.app import create_app
from rawserve.api.exchange import Gate
from rawserve.artifact.devices import choose_device
from rawserve.cli.settings import Settings, SettingsError
from rawserve.serving.cells import CellStore
from rawserve.serving.loader import Loader
from rawserve.serving.metrics import Metrics
from rawserve.serving.registry import Registry

log = logging.getLogger("rawserve")


def demo_path() -> Path:
    """A wheel holds the demo inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    packaged = package / "demo.onnx"
    return packaged if packaged.exists() else package.parents[1] / "models/demo/demo.onnx"


def serve(settings: Settings) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    registry = Registry(settings.policy(), Metrics(CellStore()))
    loader = Loader(settings.path or demo_path(), choose_device(settings.device), settings.threads, registry)
    config = uvicorn.Config(
        create_app(Gate(registry, settings.max_body_bytes)),
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
    )
    with listen(settings) as listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        runner.run(_run(uvicorn.Server(config), listener, loader))


def listen(settings: Settings) -> socket.socket:
    host = settings.host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(f"cannot listen on --host {host} --port {settings.port}: {error.strerror}") from None
    log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
    return listener


async def _run(server: uvicorn.Server, listener: socket.socket, loader: Loader) -> None:
    # The models load behind the open port, so that /healthz answers meanwhile.
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await loader.start()
        gc.freeze()
        log.info("ready")
    except BaseException:
        server.should_exit = True
        raise
    finally:
        await serving
