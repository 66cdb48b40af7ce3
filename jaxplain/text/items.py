"""One text with its pair, response and sources, checked."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from jaxplain.errors import JaxplainError
from jaxplain.records import source_sequence
from jaxplain.text.encoding import check_text
from jaxplain.text.prompts import BETWEEN_MESSAGES
from jaxplain.text.sources import UNITS, read_division


def is_chat(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def one_with_many(texts: Any, pairs: Any) -> tuple[Any, Any]:
    """One string goes with each of the other argument's texts."""

    def are_many(column: Any) -> bool:
        return isinstance(column, Iterable) and not (isinstance(column, str) or is_chat(column))

    def sized(column: Any) -> Any:
        return column if isinstance(column, Sized) else list(column)

    if isinstance(texts, str) and are_many(pairs):
        pairs = sized(pairs)
        return [texts] * len(pairs), pairs
    if isinstance(pairs, str) and are_many(texts):
        texts = sized(texts)
        return texts, [pairs] * len(texts)
    return texts, pairs


def _messages(chat: Any, what: str) -> tuple[tuple[str, str], ...]:
    for message in chat:
        if not (isinstance(message, Mapping) and set(message) == {"role", "content"}):
            raise JaxplainError(
                f"{what} holds {message!r:.60}. Give each message a 'role' and a 'content' only."
            )
        # A template writes the role among its own control tokens.
        if not (isinstance(role := message["role"], str) and role.isidentifier()):
            raise JaxplainError(f"{what} has the role {role!r:.40}. Give one such as 'user' or 'assistant'.")
    return tuple((own["role"], check_text(own["content"], f"A message of {what.lower()}")) for own in chat)


def checked_texts(fields: dict[str, Any], row: int, takes_chats: bool) -> dict[str, Any]:
    """Those fields of an `Item` that are texts, or divide them."""
    fields = dict(fields)
    if takes_chats and is_chat(fields["text"]):
        fields["messages"] = _messages(fields["text"], f"Text {row}")
        fields["text"] = BETWEEN_MESSAGES.join(content for _, content in fields["messages"])
    for name in ("text", "pair", "response"):
        if name == "text" or fields.get(name) is not None:
            fields[name] = check_text(fields[name], f"{name.title()} {row}")
    if fields.get("sources") is not None:
        passage = fields["pair" if source_sequence(fields.get("pair")) else "text"]
        fields["sources"] = read_division(fields["sources"], passage, f"The sources of row {row}")
    if (statements := fields.get("statements")) is not None:
        if not isinstance(statements, str) and fields.get("response") is None:
            raise JaxplainError("Spans of statements need the response that they lie in. Give responses too.")
        what, units = f"The statements of row {row}", (*UNITS, "token")
        fields["statements"] = read_division(statements, fields.get("response") or "", what, units)
    return fields
