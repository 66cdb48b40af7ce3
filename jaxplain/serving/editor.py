"""The live page. Its script keeps the state, and the server draws each view with the saved page's templates."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import jinja2
import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from jaxplain.basics.errors import JaxplainError
from jaxplain.methods.scoring.registry import Method, PassMethod, all_methods
from jaxplain.results.explanation import Explanation, Output
from jaxplain.results.views.changes import Change, Removed, change_between
from jaxplain.results.views.page import environment, explanations_page, versions_page
from jaxplain.serving.api import read_body
from jaxplain.serving.body import MOST_METHODS, Body
from jaxplain.serving.limits import is_open_to_requests, names_files
from jaxplain.serving.removal import without
from jaxplain.serving.service import Service

_REMEMBERED = 16  # explanations, so that a click, Undo and Save need not make them again
_PAGE_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'", "Cache-Control": "no-store"}
_BY_METHOD = ("scores", "word_scores", "source_scores")
Scored = TypeVar("Scored", Explanation, Output)
Methods = Annotated[list[str], msgspec.Meta(min_length=1, max_length=MOST_METHODS)]


class Opened(NamedTuple):
    """The file of --input."""

    records: Sequence[Explanation]
    bodies: Sequence[dict[str, Any]]  # for each row, as the editor takes it


class View(msgspec.Struct, forbid_unknown_fields=True):
    body: Body
    shown: Methods  # of those that it names, since each other list would compile anew
    pinned: Body | None = None
    remove: tuple[Literal["word", "source"], int] | None = None


class _Drawn(NamedTuple):
    records: list[Explanation]
    change: Change | None
    body: Body  # after the removal


@cache
def _templates() -> jinja2.Environment:
    shared = environment()
    assert shared.loader
    return shared.overlay(loader=jinja2.ChoiceLoader([jinja2.PackageLoader(__package__), shared.loader]))


def _with_only(holder: Scored, methods: list[str]) -> Scored:
    kept: dict[str, Any] = {
        name: {method: own for method, own in getattr(holder, name).items() if method in methods}
        for name in _BY_METHOD
    }
    if isinstance(holder, Explanation):
        kept["outputs"] = [_with_only(own, methods) for own in holder.outputs]
    return replace(holder, **kept)


def _is_offered(method: Method, service: Service) -> bool:
    if (
        method.name in service.page_methods
        or not is_open_to_requests(method.name)
        or names_files(method.options)
    ):
        return False
    try:
        if isinstance(method, PassMethod):
            method.check_fits(service.pipeline.config)
    except JaxplainError:
        return False
    return True


def _page(content: str) -> Response:
    return HTMLResponse(content, headers=_PAGE_HEADERS)


def _json(content: Any) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json")


class Editor:
    def __init__(self, service: Service, opened: Opened | None) -> None:
        self._service, self._opened = service, opened
        self._recent = OrderedDict[bytes, Explanation]()

    def routes(self) -> list[Route]:
        return [
            Route("/", self._file if self._opened else self._editor),
            Route("/file.html", self._file),
            Route("/rows/{row:int}", self._row),
            Route("/editor", self._editor),
            Route("/editor/prepare", self._prepare, methods=["POST"]),
            Route("/editor/view", self._view, methods=["POST"]),
            Route("/editor/save", self._save, methods=["POST"]),
        ]

    def _file(self, request: Request) -> Response:
        if not self._opened:
            raise HTTPException(404, "The server has no file. Start it with --input.")
        return _page("".join(explanations_page(self._opened.records, is_served=request.url.path == "/")))

    def _row(self, request: Request) -> Response:
        if not self._opened or (row := request.path_params["row"]) >= len(self._opened.bodies):
            raise HTTPException(404, "The server's file has no such row. Open the first page again.")
        return _json(self._opened.bodies[row])

    def _editor(self, _: Request) -> Response:
        service = self._service
        others = [name for name, own in all_methods().items() if _is_offered(own, service)]
        context = {"form": service.pipeline.form(), "service": service, "others": sorted(others)}
        template = _templates().get_template("page.html")
        return _page(
            template.render(
                context, view="editor.html", title="What if?", is_live=True, has_file=bool(self._opened)
            )
        )

    async def _prepare(self, request: Request) -> Response:
        await self._service.prepare(await read_body(request, Methods))
        return _json({})

    async def _view(self, request: Request) -> Response:
        records, change, body = await self._drawn(await read_body(request, View))
        versions = environment().get_template("card.html").module.versions  # type: ignore[attr-defined]
        return _json({"html": str(versions(records, change)), "body": body})

    async def _save(self, request: Request) -> Response:
        records, change, _ = await self._drawn(await read_body(request, View))
        return _page(versions_page(records, change))

    async def _drawn(self, view: View) -> _Drawn:
        async def shown(body: Body) -> Explanation:
            return _with_only(await self._explained(body.changed(methods=view.body.methods)), view.shown)

        body, change = view.body, None
        records = [await shown(own) for own in (view.pinned, body) if own is not None]
        if view.remove:
            body = without(body, records[-1], removed := Removed(*view.remove))
            change = await self._change(records[-1], view.body, body, removed)
            records[-1] = await shown(body)
        elif view.pinned and view.pinned.changed(methods=body.methods) != body:
            change = await self._change(records[0], view.pinned, body)
        return _Drawn(records, change, body)

    async def _change(
        self, explained: Explanation, before: Body, after: Body, removed: Removed | None = None
    ) -> Change:
        """Where the model writes its own response, both versions are asked how likely the first one's is."""
        bodies = (
            own if own.has_response else own.changed(response=explained.response) for own in (before, after)
        )
        old, new = [await self._service.predicted(own) for own in bodies]
        return change_between(explained, old, new, removed)

    async def _explained(self, body: Body) -> Explanation:
        key = msgspec.json.encode(body)
        self._recent[key] = record = self._recent.pop(key, None) or await self._service.explained(body)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return record
