"""A cell that holds a chat: its messages, and the assistant's last turn."""

import json
from typing import Any

from jaxplain.inputs.tables.cells import as_text, checked, unpacked
from jaxplain.inputs.tables.table import Number, Options, RowError

Message = dict[str, Any]
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_CALLS = ("tool_calls", "function_call")


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def read_chat(value: Any, flag: str) -> list[Message] | str:
    """A cell without messages gives its text."""
    if not isinstance(value := unpacked(value), list):
        return as_text(value, flag)
    if not value:
        return ""
    if not is_chat(value):
        raise RowError("holds a message without a 'role'. Give each a 'role' and a 'content'.")
    messages = [own if "role" in own else _from_sharegpt(own) for own in as_written(value)]
    # The API takes a tool's result as a string, and a log may have kept the object.
    for message in (own for own in messages if own["role"] == "tool" and _is_data(own.get("content"))):
        message["content"] = checked(json.dumps(message["content"], ensure_ascii=False, default=str))
    return messages


def _is_data(content: Any) -> bool:
    if isinstance(content, list):
        return not all(isinstance(own, dict) and "type" in own for own in content)
    return not isinstance(content, str | None)


def as_written(value: Any) -> Any:
    strings: list[str] = []
    try:
        copy = _as_written(value, strings)
    except (RecursionError, ValueError):
        raise RowError("holds a message that is nested too deeply, or too long a number. Mend it.") from None
    checked("".join(strings))
    return copy


def split_chat(
    chat: list[Message] | str, response: str | None, options: Options, title: str
) -> tuple[list[Message] | str, str | None]:
    """What the model is given, and its response. `response` comes from the column of that `title`."""
    if isinstance(chat, str):
        return chat, response
    reply, is_guessed = _last_reply(chat), options.response_column is None
    if is_guessed and reply and response and reply.strip() != response.strip():
        raise RowError(
            f"the chat ends in one response, and {title} holds another. "
            "Name that column with --response-column, or remove it."
        )
    if reply is not None and len(chat) == 1:
        raise RowError("the chat has only the assistant's turn. Put the user's before it.")
    is_replaced = not is_guessed and chat[-1]["role"] == "assistant" and len(chat) > 1
    prompt = chat[:-1] if reply is not None or is_replaced else chat
    if options.wants_response:
        # "none" asks for a new response in place of the logged one.
        return prompt, reply if is_guessed and not response and reply is not None else response
    # A model that does not write, such as a reward model, reads the response as the last turn.
    if not response or (is_guessed and reply):
        return chat, None
    return [*prompt, {"role": "assistant", "content": response}], None


def _last_reply(messages: list[Message]) -> str | None:
    """The words of an assistant's turn at the end. None if there is none, or it is more than words."""
    last = messages[-1]
    if last["role"] != "assistant" or any(map(last.get, _CALLS)):
        return None
    content = last.get("content") or ""
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        return "\n".join(part["text"] for part in content)
    return content if isinstance(content, str) else None


def read_reply(value: Any, flag: str) -> str:
    """A response that is written as a chat of the assistant's turn alone."""
    if isinstance(chat := read_chat(value, flag), str):
        return chat
    if len(chat) > 1 or (reply := _last_reply(chat)) is None:
        raise RowError(f"holds more than the words of one assistant's turn. Flatten it, or set {flag}.")
    return reply


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        isinstance(value.get("role"), str) or (isinstance(value.get("from"), str) and "value" in value)
    )


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _from_sharegpt(message: Message) -> Message:
    role, content = message.pop("from"), message.pop("value")
    return {"role": _SHAREGPT_ROLES.get(role, role), "content": content, **message}


def _as_written(value: Any, strings: list[str]) -> Any:
    """A copy in which numbers are numbers again, as a template needs a tool's arguments."""
    if isinstance(value, Number):
        return value.value()
    if isinstance(value, dict):
        return {key: _as_written(own, strings) for key, own in value.items()}
    if isinstance(value, list):
        return [_as_written(own, strings) for own in value]
    if isinstance(value, str):
        strings.append(value)
    return value
