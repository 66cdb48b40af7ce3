"""The routes behind their guard, and the socket that they are served on."""

import ipaddress
import socket
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from jaxplain.basics.errors import JaxplainError, summary
from jaxplain.serving.api import api_routes
from jaxplain.serving.batcher import Unavailable
from jaxplain.serving.editor import Editor, Opened
from jaxplain.serving.guard import Guard, refusal
from jaxplain.serving.service import Service

_SHORTEST_TOKEN = 16
_MOST_CONNECTIONS = 512


def listening(host: str, port: int, token: str | None) -> socket.socket:
    """Made before the model loads, so that a mistake costs no wait."""
    if token is not None and len(token) < _SHORTEST_TOKEN:
        raise JaxplainError(f"The token could be guessed. Give one of at least {_SHORTEST_TOKEN} characters.")
    try:
        family, *_, place = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        )  # IPv4 if it has both
        if token is None and not ipaddress.ip_address(place[0]).is_loopback:
            raise JaxplainError(
                f"Other machines can reach {host}, so it needs a token. Set JAXPLAIN_TOKEN to a long secret."
            )
        listener = socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        raise JaxplainError(
            f"Cannot listen on {host}, port {port}: {summary(error)}. Choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer's body waits 40 ms
    return listener


def _answer(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    if isinstance(error, Unavailable):
        return refusal(503, str(error), {"Retry-After": "1"})
    if isinstance(error, JaxplainError | ClientDisconnect):
        return refusal(422, str(error).encode(errors="replace").decode())
    return refusal(500, "The server failed on this request. Its log has the cause.")


class Server(uvicorn.Server):
    def __init__(
        self,
        service: Service,
        listener: socket.socket,
        token: str | None = None,
        opened: Opened | None = None,
    ) -> None:
        host, port, *_ = listener.getsockname()
        name = f"[{host}]" if ":" in host else host
        self.address, self._service = f"http://{name}:{port}", service
        failures = HTTPException, Unavailable, JaxplainError, ClientDisconnect, Exception
        app = Starlette(
            routes=[*api_routes(service), *Editor(service, opened).routes()],
            exception_handlers=dict.fromkeys(failures, _answer),
        )
        settings: dict[str, Any] = {"limit_concurrency": _MOST_CONNECTIONS, "timeout_graceful_shutdown": 1}
        super().__init__(
            uvicorn.Config(Guard(app, name, token), lifespan="off", ws="none", log_level="error", **settings)
        )

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.batcher.close()  # so that no client is left without an answer
        await super().shutdown(sockets)
