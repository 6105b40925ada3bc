"""A user's routes, of each kind that our protocol class must carry."""

import asyncio
from contextvars import ContextVar

from fastapi import BackgroundTasks, Request, Response, WebSocket
from fastapi.responses import StreamingResponse

USER = ContextVar("user", default=None)


def setup(app):
    events = []

    async def warm():
        events.append((await app.state.service.answer({"x": 4}))["predictions"])

    app.router.on_startup.append(warm)
    app.router.on_shutdown.append(lambda: print("the user's shutdown ran", flush=True))
    app.get("/events")(lambda: events)

    @app.get("/stream")
    async def stream(pieces: int, size: int = 1, fails: bool = False):
        async def body():
            try:
                for at in range(pieces):
                    yield b"%d" % (at % 10) * size
                    await asyncio.sleep(0)
            finally:
                events.append(f"stream ended at {at}")
            if fails:
                raise KeyError("a secret")

        return StreamingResponse(body())

    @app.post("/echo")
    async def echo(request: Request):
        return {
            "size": len(await request.body()),
            "own": request.headers.getlist("x-own"),
            "client": request.client.host,
        }

    @app.get("/user/{name}")
    async def user(name: str):
        before = USER.get()
        USER.set(name)
        return before

    @app.get("/header")
    async def header(value: str):
        return Response(status_code=204, headers={"x-own": value})

    @app.get("/fail")
    async def fail():
        raise KeyError("a secret")

    @app.get("/later")
    async def later(tasks: BackgroundTasks):
        tasks.add_task(asyncio.sleep, 0.5)
        tasks.add_task(print, "the background task ran", flush=True)

    @app.websocket("/socket")
    async def score(socket: WebSocket):
        await socket.accept()
        async for row in socket.iter_json():
            await socket.send_json(await app.state.service.answer(row))


def fails(app):
    raise KeyError("TOKENS")


async def is_async(app):
    pass


def wraps(app):
    return lambda scope, receive, send: app(scope, receive, send)


def fails_to_start(app):
    app.router.on_startup.append(lambda: 1 / 0)
