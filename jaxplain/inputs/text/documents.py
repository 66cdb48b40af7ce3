"""What a response may cite: the documents that came with a request, tool results, and other messages."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from jaxplain.basics.errors import JaxplainError, check_choice
from jaxplain.basics.limits import MOST_DOCUMENTS
from jaxplain.inputs.rows import BETWEEN_MESSAGES, Document, Id, Item, Span, Stretch, source_sequence
from jaxplain.inputs.text.encoding import check_text
from jaxplain.inputs.text.sources import whole_passage

BETWEEN_DOCUMENTS = "\n\n"
_RESULT_ROLES = ("tool", "function")
_USUAL_ROLES = ("system", "developer", "user", "assistant", *_RESULT_ROLES)
_SHORTEST_QUOTED = 20  # characters; a shorter document may stand in a message by chance


def check_id(given: Any, what: str) -> Id:
    if isinstance(given, bool) or not isinstance(given, str | Integral):
        raise JaxplainError(f"{what} is {given!r:.40}. Give a string or a whole number.")
    return check_text(given, what) if isinstance(given, str) else int(given)


def _checked(given: Any, what: str) -> Mapping[str, Any]:
    fields = {"text": given} if isinstance(given, str) else given
    if not (isinstance(fields, Mapping) and "text" in fields):
        raise JaxplainError(f"{what} is {given!r:.60}. Give a string, or a dict with its 'text'.")
    check_text(fields["text"], f"The 'text' of {what.lower()}")
    if fields.get("title") is not None:
        check_text(fields["title"], f"The 'title' of {what.lower()}")
    return fields


def _messages(item: Item) -> Iterator[tuple[str, Span]]:
    """Each one's role, and where it lies in the text."""
    start = 0
    for role, content in item.messages or [("user", item.text)]:
        yield role, (start, start + len(content))
        start += len(content) + len(BETWEEN_MESSAGES)


def _quoted_at(item: Item, text: str, taken: Sequence[Span]) -> Span | None:
    """Where a message holds this text already, as logs have it when the service pasted its chunks in."""
    for role, (start, end) in _messages(item) if len(text.strip()) >= _SHORTEST_QUOTED else ():
        first = item.text.find(text, start, end)
        is_free = all(last <= first or first + len(text) <= own for own, last in taken)
        is_question = role == "user" and end - start == len(text)
        if first >= 0 and is_free and not is_question and role != "assistant":
            return first, first + len(text)
    return None


def place_documents(item: Item) -> None:
    """Reads them in place. Those that no message holds are joined as the pair, each under its title."""
    given: Any = item.documents
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple):
        raise JaxplainError(f"The documents of text {item.row} are {given!r:.40}. Give a list for each text.")
    if len(given) > MOST_DOCUMENTS:
        raise JaxplainError(
            f"Text {item.row} has {len(given):,} documents, and the limit is {MOST_DOCUMENTS:,}. Keep the best."
        )
    if item.pair is not None or "documents" in (item.chat_options or {}):
        raise JaxplainError(f"Text {item.row} has documents beside another context. Give all as documents.")
    documents: list[Document] = []
    pair, in_pair, unnamed = "", [], set()
    for position, own in enumerate(given):
        fields = _checked(own, what := f"Document {position} of text {item.row}")
        named = [fields[key] for key in ("id", "doc_id") if fields.get(key) is not None]
        name = check_id(named[0], f"The id of {what.lower()}") if named else position
        unnamed |= set() if named else {position}
        title, text = fields.get("title"), fields["text"]
        if quoted := _quoted_at(item, text, [own.span for own in documents if own.sequence == 0]):
            documents.append(Document(name, title, 0, quoted))
            continue
        pair += BETWEEN_DOCUMENTS * bool(pair) + (f"{title}\n" if title else "") + text
        documents.append(Document(name, title, 1, (len(pair) - len(text), len(pair))))
        in_pair.append(fields)
    if clashes := unnamed & {own.id for position, own in enumerate(documents) if position not in unnamed}:
        raise JaxplainError(
            f"Document {min(clashes)} of text {item.row} has no id, and another has its position as one. Give it an id."
        )
    item.documents, item.document_fields = tuple(documents), tuple(in_pair)
    item.pair = check_text(pair, f"The context of text {item.row}") if in_pair or item.template else None


def check_roles(item: Item) -> None:
    present = [role for role, _ in _messages(item)]
    for role in item.cite_roles or ():
        check_choice("role to cite", role, dict.fromkeys([*_USUAL_ROLES, *present]))


def _cited_messages(item: Item) -> Iterator[Document]:
    for number, (role, span) in enumerate(_messages(item)):
        if role in (*_RESULT_ROLES, *(item.cite_roles or ())):
            call = item.chat[number].get("tool_call_id") if item.chat else None
            what = f"The tool_call_id of message {number} of text {item.row}"
            yield Document(f"message-{number}" if call is None else check_id(call, what), None, 0, span)


def citable(item: Item) -> tuple[Document, ...] | None:
    """None for a prompt that has no context of any kind. A plain context is one document."""
    documents = item.documents
    if documents is None and source_sequence(item.pair):
        documents = (Document(0, None, 1, (0, len(item.pair or ""))),)
    if isinstance(item.sources, tuple):  # the user's own spans
        return documents
    messages = tuple(_cited_messages(item))
    return (
        None if documents is None and not (messages or item.cite_roles) else (*(documents or ()), *messages)
    )


def stretches_of(item: Item, documents: Sequence[Document] | None) -> list[Stretch]:
    """To be divided into sources. A document inside a message takes its characters from that message."""
    if documents is None:
        return [whole_passage(item)]
    quoted, stretches = sorted(own.span for own in item.documents or () if own.sequence == 0), []
    for number, document in enumerate(documents):
        (start, end), is_message = (
            document.span,
            number >= len(item.documents or ()) and not document.sequence,
        )
        inner = [edge for span in quoted if is_message and start <= span[0] < end for edge in span]
        edges = [start, *inner, end]
        stretches += [
            Stretch(document.sequence, *span, number) for span in zip(edges[::2], edges[1::2], strict=True)
        ]
    return stretches
