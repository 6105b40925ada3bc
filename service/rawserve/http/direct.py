"""The way from a connection straight to the service, for a prediction when no user's code is in the app."""

from rawserve.api.predictions import submit_request
from rawserve.api.replies import error_reply
from rawserve.http.client import Client
from rawserve.http.head import Head
from rawserve.serving.errors import CLIENT_LEFT, log_if_unexpected
from rawserve.serving.jobs import Body, Job


class DirectExchange(Job):
    """A prediction that skips the app, with no task or future. Under overload, a refusal then costs little."""

    __slots__ = ("_client", "_is_over", "_query")

    def __init__(self, client: Client, head: Head, began: float) -> None:
        Job.__init__(self, head.route, head.headers, began)
        self._client, self._query, self._is_over = client, head.query, False

    def admit(self, length: int) -> None:
        """Raises if the head alone shows the request to be hopeless."""
        self.body_bytes = length
        self._client.context.service.admit(self, length)

    def start(self, body: bytes, now: float) -> None:
        self.body_bytes = len(body)
        submit_request(self._client.context.service, self, self._query, body, now)

    def answer(self, answer: Body) -> None:
        if not self._is_over:
            self._is_over = True
            self._client.reply(200, self.encoder.headers, answer, self.reservation)

    def refuse(self, error: Exception) -> None:
        if not self._is_over:
            log_if_unexpected(error)
            self._end((reply := error_reply(error)).status)
            self._client.refuse(reply, self.body_bytes)

    def abandon(self) -> None:
        """The client left, so its rows need not run."""
        if not self._is_over:
            self._end(CLIENT_LEFT)

    def resume(self) -> None:
        pass

    def _end(self, status: int) -> None:
        self._is_over = True
        self._client.context.service.abandon(self, status)
