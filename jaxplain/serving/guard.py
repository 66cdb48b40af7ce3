"""Who may send a request. Any page in a browser on this machine can reach a port on loopback."""

import base64
import secrets
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)


def _offered_token(authorization: str) -> bytes:
    """A program sends it as a bearer, and a browser as the password that it asks for."""
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""


class Guard:
    """Without a `token` it answers only to the names of loopback, and to its own `name`."""

    def __init__(self, app: ASGIApp, name: str, token: str | None) -> None:
        self._app, self._names, self._token = app, {*_LOOPBACK_NAMES, name.lower()}, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = self._refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        await (refused or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers, path: str) -> Response | None:
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if self._token is None and (name if port.isdecimal() else host) not in self._names:
            return refusal(
                403, "The Host is no name of loopback. Use localhost, or start the server with a token."
            )
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "The request comes from another site's page. Send it from a program.")
        if self._token is None or path == "/health":
            return None
        if secrets.compare_digest(_offered_token(headers.get("authorization", "")), self._token.encode()):
            return None
        message = (
            "The token is missing or wrong. Send 'Authorization: Bearer TOKEN', or give it as the password."
        )
        return refusal(401, message, {"WWW-Authenticate": 'Basic realm="jaxplain", charset="UTF-8"'})
