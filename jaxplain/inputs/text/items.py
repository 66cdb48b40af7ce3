"""One text with its pair, response and sources, checked."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import BETWEEN_MESSAGES, Item, source_sequence
from jaxplain.inputs.text.chats import BETWEEN_PARTS
from jaxplain.inputs.text.documents import check_id, check_roles, place_documents
from jaxplain.inputs.text.encoding import check_text
from jaxplain.inputs.text.prompts import texts_of
from jaxplain.inputs.text.sources import UNITS, read_division

MOST_MESSAGES = 100_000  # in a chat


def is_chat(value: object) -> bool:
    return isinstance(value, (list, tuple)) and bool(value) and isinstance(value[0], Mapping)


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


def _checked_message(message: Any, what: str) -> tuple[str, str]:
    """Its role and its text."""
    if not (isinstance(message, Mapping) and "role" in message):
        raise JaxplainError(f"{what} holds {message!r:.60}. Give each message a 'role' and a 'content'.")
    # A template writes the role among its own control tokens.
    if not (isinstance(role := message["role"], str) and role.isidentifier()):
        raise JaxplainError(f"{what} has the role {role!r:.40}. Give one such as 'user' or 'assistant'.")
    if "content" not in message and not message.get("tool_calls"):
        raise JaxplainError(f"A message of {what.lower()} has no 'content'. Give its text under that key.")
    content = message.get("content")
    for part in content if isinstance(content, list | tuple) else ():
        if not (isinstance(part, Mapping) and "text" in part):
            raise JaxplainError(
                f"A message of {what.lower()} has the part {part!r:.60}. jaxplain reads only text, so give each "
                "part as {'type': 'text', 'text': ...}."
            )
    if not isinstance(content, str | list | tuple | None):
        raise JaxplainError(
            f"A {role}'s message of {what.lower()} has the 'content' {content!r:.60}. Give a string."
        )
    texts = texts_of(message)
    return role, BETWEEN_PARTS.join(check_text(own, f"A message of {what.lower()}") for own in texts)


def _read_chat(item: Item, chat: Any, is_answered: bool) -> None:
    """Where a model answers the chat, a last turn of the assistant's is that answer."""
    if len(chat) > MOST_MESSAGES:
        raise JaxplainError(
            f"Text {item.row} has {len(chat):,} messages, and the limit is {MOST_MESSAGES:,}. Split it."
        )
    messages = [_checked_message(own, f"Text {item.row}") for own in chat]
    if is_answered and messages[-1][0] == "assistant" and not chat[-1].get("tool_calls"):
        if item.response is not None or len(messages) == 1:
            raise JaxplainError(
                f"Text {item.row} ends in the assistant's turn, which is its response. Give a turn before it, and no "
                "other response."
            )
        item.response, chat = messages.pop()[1], chat[:-1]
    is_plain = all(own.keys() == {"role", "content"} and isinstance(own["content"], str) for own in chat)
    item.text = BETWEEN_MESSAGES.join(content for _, content in messages)
    item.messages, item.chat = tuple(messages), None if is_plain else tuple(chat)


def _read_tools(tools: Any, row: int) -> list[Any]:
    if not (
        isinstance(tools, list | tuple) and all(isinstance(own, Mapping) or callable(own) for own in tools)
    ):
        raise JaxplainError(
            f"The tools of text {row} are {tools!r:.60}. Give a list of JSON schemas or functions."
        )
    if not any(map(callable, tools)):
        return list(tools)
    from transformers.utils import get_json_schema  # late, since it takes seconds

    # A saved run knows its tools by their repr, which for a function changes with the process.
    return [get_json_schema(own) if callable(own) else own for own in tools]


def _read_request(item: Item) -> None:
    """What only a model that writes takes."""
    if item.id is not None:
        item.id = check_id(item.id, f"The id of text {item.row}")
    if item.tools is not None and (tools := _read_tools(item.tools, item.row)):
        item.chat_options = {**(item.chat_options or {}), "tools": tools}
    item.tools = None
    check_roles(item)
    if (item.documents is not None or item.cite_roles) and not isinstance(item.sources, str | None):
        raise JaxplainError(
            "With documents or cite_roles, sources is a unit such as 'sentence', and not spans."
        )
    if item.documents is not None:
        place_documents(item)


def check_texts(item: Item, takes_chats: bool, writes: bool) -> Item:
    """Reads, in place, those of its fields that are texts or divide them, as the user gave them."""
    if takes_chats and is_chat(item.text):
        _read_chat(item, item.text, writes)
    item.text = check_text(item.text, f"Text {item.row}")
    if item.pair is not None:
        item.pair = check_text(item.pair, f"Pair {item.row}")
    if item.response is not None:
        item.response = check_text(item.response, f"Response {item.row}")
    if writes:
        _read_request(item)
    if item.sources is not None:
        passage, units = item.passage(source_sequence(item.pair)), (*UNITS, "document") if writes else UNITS
        item.sources = read_division(item.sources, passage, f"The sources of row {item.row}", units)
    if item.statements is not None:
        if not isinstance(item.statements, str) and item.response is None:
            raise JaxplainError("Spans of statements need the response that they lie in. Give responses too.")
        what, units = f"The statements of row {item.row}", (*UNITS, "token")
        item.statements = read_division(item.statements, item.response or "", what, units)
    return item
