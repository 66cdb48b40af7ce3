"""What a service's log holds beside the chat: its documents, its tools, its ids, and the API's reply."""

import json
import re
from contextlib import suppress
from numbers import Integral
from typing import Any

from jaxplain.inputs.rows import Id
from jaxplain.inputs.tables.cells import as_text, is_passage, passage_text, unpacked
from jaxplain.inputs.tables.chats import as_written, is_chat, read_reply
from jaxplain.inputs.tables.table import Number, RowError, Unreadable

_ID_KEYS = ("id", "chunk_id", "doc_id", "document_id", "_id", "source")
_FLAG = "--pair-column"


def _as_object(value: Any, telling_key: str) -> Any:
    """A database may have kept the object as a string."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return found if telling_key in (found := json.loads(value)) else value
    return value


def _messages_of(reply: Any) -> list[Any]:
    """Of a completion, one for each of its choices."""
    reply = reply.get("body", reply)
    if not (isinstance(reply, dict) and isinstance(reply.get("choices"), list)):
        return [reply]
    return [own.get("message") for own in reply["choices"] if isinstance(own, dict)]


def flattened(record: Any) -> Any:
    """A request and its completion, as OpenAI's API has them, become one chat that ends in the answer."""
    if not isinstance(record, dict):
        return record
    for key in ("request", "body"):
        if isinstance(request := _as_object(record.get(key), "messages"), dict) and "messages" in request:
            record = request | {name: own for name, own in record.items() if name != key}
    replies = {key: _as_object(record.get(key), "choices") for key in ("response", "completion")}
    replies["choices"] = record if any(_messages_of(record)) and "choices" in record else None
    key = next((name for name, own in replies.items() if isinstance(own, dict)), "")
    if not (key and is_chat(record.get("messages"))):
        return record
    messages, found = record["messages"], _messages_of(replies[key])
    rest = {name: own for name, own in record.items() if name != key}
    if not (is_chat(found) and len(found) == 1):
        return rest | {
            "response": Unreadable("does not hold exactly one assistant's message. Give one, or its text.")
        }
    is_repeated = all(messages[-1].get(own) == found[0].get(own) for own in ("role", "content"))
    return rest | {"messages": messages if is_repeated else messages + found}


def read_answer(response: str) -> str:
    """A table's cell may spell a whole completion."""
    reply = _as_object(response, "choices")
    return (
        read_reply(_messages_of(reply), "--response-column")
        if isinstance(reply, dict) and any(_messages_of(reply))
        else response
    )


def read_id(value: Any) -> Id | None:
    if isinstance(value, Number) and len(value) < 100 and value.lstrip("-").isdecimal():
        return int(value)
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, dict | list | tuple):
        raise RowError("holds a list or an object as an id. Give a string or a whole number.")
    return as_text(value, _FLAG) or None


def _document(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | list):
        return {"text": as_text(value, _FLAG)}
    if not (
        isinstance(value, dict) and is_passage({key: own for key, own in value.items() if own is not None})
    ):
        raise RowError(
            "holds a passage without a 'text'. Give each as a string, or as an object with its 'text'."
        )
    # LangChain and LlamaIndex keep all but the text under "metadata".
    about = value["metadata"] if isinstance(value.get("metadata"), dict) else {}
    names = [holder[key] for holder in (value, about) for key in _ID_KEYS if holder.get(key) is not None]
    title = as_text(value.get("title") or about.get("title"), _FLAG)
    fields = {"id": read_id(names[0]) if names else None, "title": title or None}
    return {name: own for name, own in fields.items() if own is not None} | {
        "text": passage_text(value, _FLAG)
    }


def read_documents(value: Any) -> list[dict[str, Any]] | None:
    if not isinstance(value := unpacked(value), list | dict) and not as_text(value, _FLAG).strip():
        return None
    return list(map(_document, value if isinstance(value, list) else [value]))


def with_ids(documents: list[dict[str, Any]] | None, ids: Any) -> list[dict[str, Any]] | None:
    """From a column of their own, as ragas has them."""
    if isinstance(ids, str) and ids.strip():
        are_numbers = re.fullmatch(r"\s*\[[\d\s,]*\]\s*", ids)  # which NumPy writes without commas
        ids = list(map(Number, re.findall(r"\d+", ids))) if are_numbers else unpacked(ids)
    if not ids:
        return documents
    if not isinstance(ids, list) or len(ids) != len(documents or ()):
        raise RowError(f"does not hold one id for each of the {len(documents or ())} passages. Mend it.")
    return [own | {"id": read_id(name)} for own, name in zip(documents or (), ids, strict=True)]


def read_tools(value: Any) -> list[dict[str, Any]] | None:
    if isinstance(value, Unreadable):
        raise RowError(value.reason)
    if not (tools := unpacked(value)):
        return None
    if not (isinstance(tools, list) and all(isinstance(own, dict) for own in tools)):
        raise RowError("is no list of tools. Give each as its JSON schema.")
    return as_written(tools)
