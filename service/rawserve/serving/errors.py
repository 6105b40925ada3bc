"""Why a well-formed request got no prediction."""


class UnauthorisedError(Exception):
    """No API key, or a wrong one."""


class UnknownModelError(LookupError):
    """No such model or version."""


class UnavailableError(RuntimeError):
    """Not now: the service is loading or overloaded, and the same request may succeed later."""


class DeadlineError(RuntimeError):
    """The request's time ran out before its answer was ready."""


class SlowClientError(Exception):
    """A request that did not arrive in time."""
