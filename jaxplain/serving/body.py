"""The JSON body of a request, and the call of `Explainer.explain` that several make together."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from jaxplain.basics.errors import JaxplainError, summary
from jaxplain.models.targets.target import contrast

MOST_METHODS, MOST_CANDIDATES = 8, 64
Decoded = TypeVar("Decoded")
Spans = list[tuple[int, int]]
_COLUMNS = {"pair": "pairs", "documents": "documents", "response": "responses"}
_SHARED = (
    "candidates",
    "template",
    "max_new_tokens",
    "chat_options",
    "rendered",
    "tools",
    "cite_roles",
    "seed",
)


class Body(msgspec.Struct, kw_only=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One text or chat. The other fields are the arguments of `Explainer.explain`, in the singular."""

    text: str | None = None
    messages: Annotated[list[dict[str, Any]], Meta(min_length=1)] | None = None
    pair: str | None = None
    documents: list[str | dict[str, Any]] | None = None
    response: str | None = None
    id: str | int | None = None
    methods: str | Annotated[list[str], Meta(min_length=1, max_length=MOST_METHODS)] | None = None
    target: str | int | tuple[int, int] | None = None
    against: str | int | None = None
    label: str | int | None = None
    candidates: Annotated[list[str], Meta(max_length=MOST_CANDIDATES)] | None = None
    sources: str | Spans | None = None
    statements: str | Spans | None = None
    template: str | None = None
    max_new_tokens: int | None = None
    chat_options: dict[str, bool | int | float | str | None] | None = None
    rendered: bool = False
    tools: list[dict[str, Any]] | None = None
    cite_roles: list[str] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.text is None) == (self.messages is None):
            raise ValueError("Give either `text` or `messages`")
        if self.against is not None and not isinstance(self.target, str | int):
            raise ValueError("`against` needs a class or a word as the `target`")
        if "chat_template" in (self.chat_options or {}):  # which is a program
            raise ValueError("A request cannot change the chat template. Leave out `chat_template`")

    @property
    def method_list(self) -> list[str] | None:
        return [self.methods] if isinstance(self.methods, str) else self.methods

    @property
    def has_response(self) -> bool:
        return self.response is not None or (self.messages or [{}])[-1].get("role") == "assistant"

    def changed(self, **fields: Any) -> "Body":
        return msgspec.structs.replace(self, **fields)

    def options(self) -> bytes:
        """Equal for bodies that one call can take."""
        columns = {name: getattr(self, name) is not None for name in _COLUMNS}
        return msgspec.json.encode(self.changed(text="", messages=None, id=None, **columns))


def decoded(content: bytes, kind: type[Decoded]) -> Decoded:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise JaxplainError(
            f"Cannot read the request: {summary(error)}. /openapi.json describes it."
        ) from None


def arguments_of(bodies: Sequence[Body]) -> dict[str, Any]:
    """But for the methods. The bodies have equal `options`."""
    first, count = bodies[0], len(bodies)
    arguments = {name: getattr(first, name) for name in _SHARED}
    arguments["texts"] = [own.messages or own.text for own in bodies]
    for field, name in _COLUMNS.items():
        arguments[name] = None if getattr(first, field) is None else [getattr(own, field) for own in bodies]
    for name in ("sources", "statements", "target"):
        value = getattr(first, name)
        arguments[name] = [value] * count if isinstance(value, list | tuple) else value
    if first.against is not None:
        arguments["target"] = contrast(arguments["target"], first.against)
    if first.label is not None:
        arguments |= {"labels": [first.label] * count, "label_map": {first.label: first.label}}
    return arguments
