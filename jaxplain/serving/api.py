"""The JSON API."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from jaxplain.basics.version import VERSION
from jaxplain.serving.body import Body, Decoded, decoded
from jaxplain.serving.limits import MOST_BODY_BYTES, MOST_WAITING
from jaxplain.serving.service import Service

# Some clients read no answer until they have sent all, and would see a broken pipe in the place of the 413.
_MOST_DRAINED = 16 * MOST_BODY_BYTES
_FAILURES = {
    "401": "The token is missing or wrong.",
    "403": "The Host or the Origin is another site's.",
    "413": f"The body has more than {MOST_BODY_BYTES:,} bytes.",
    "422": "The request is malformed, passes a limit, or does not fit the model.",
    "503": f"{MOST_WAITING} requests are waiting, or the server is stopping.",
}


async def read_body(request: Request, kind: type[Decoded]) -> Decoded:
    too_large = HTTPException(413, f"{_FAILURES['413']} Shorten it.")
    if int(request.headers.get("content-length", 0)) > _MOST_DRAINED:
        raise too_large
    content, size = bytearray(), 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > _MOST_DRAINED:
            break
        content += chunk if size <= MOST_BODY_BYTES else b""
    if size > MOST_BODY_BYTES:
        raise too_large
    return decoded(bytes(content), kind)


def _described(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def description() -> dict[str, Any]:
    (body,), schemas = msgspec.json.schema_components([Body], ref_template="#/components/schemas/{name}")
    error = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
    explain = {
        "operationId": "explain",
        "requestBody": _described("One text or chat.", body) | {"required": True},
        "responses": {"200": _described("The fields of a row in a .jsonl file.", {"type": "object"})}
        | {status: _described(own, error) for status, own in _FAILURES.items()},
        "security": [{}, {"token": []}],
    }
    health = {"operationId": "health", "responses": {"200": _described("It is ready.", {"type": "object"})}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "jaxplain", "version": VERSION},
        "paths": {"/explain": {"post": explain}, "/health": {"get": health}},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def api_routes(service: Service) -> list[Route]:
    async def explain(request: Request) -> Response:
        return JSONResponse((await service.explained(await read_body(request, Body))).to_dict())

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def openapi(_: Request) -> Response:
        return JSONResponse(description())

    return [
        Route("/explain", explain, methods=["POST"]),
        Route("/health", health),
        Route("/openapi.json", openapi),
    ]
