"""What `--setup` adds in the tests: a middleware that every request passes, and that marks its reply."""


def setup(app):
    @app.middleware("http")
    async def mark(request, call_next):
        response = await call_next(request)
        response.headers["x-passed"] = "middleware"
        return response
