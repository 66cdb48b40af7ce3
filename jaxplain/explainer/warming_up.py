"""Made-up requests that between them need every program that a service's single requests do."""

from collections.abc import Iterator
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.models.targets.target import at
from jaxplain.runtime.packing import padded_width
from jaxplain.runtime.prefix_tree import capacity_for
from jaxplain.tasks.parts import PartsPipeline
from jaxplain.tasks.pipeline import Pipeline


def _words(count: int) -> str:
    return " ".join(["a"] * count)


def _request(pipeline: Pipeline, words: int) -> dict[str, Any]:
    if pipeline.config.predicts_next_token:
        return {"texts": "a", "pairs": _words(words), "responses": " a"}
    if pipeline.needs_context:
        return {"texts": "a", "pairs": _words(words)}
    return {"texts": _words(words)} | ({"target": at([0])} if isinstance(pipeline, PartsPipeline) else {})


def requests_up_to(pipeline: Pipeline, most_tokens: int) -> Iterator[dict[str, Any]]:
    """Arguments of `explain`: a text for each width of a row, and a response to write for each size of cache."""
    if most_tokens > pipeline.max_length:
        raise JaxplainError(f"The model takes {pipeline.max_length:,} tokens at a time. Lower max_tokens.")
    shortest, next_shortest = (
        pipeline.tokens_needed(Item(0, own["texts"], own.get("pairs"), response=own.get("responses")))
        for own in (_request(pipeline, 1), _request(pipeline, 2))
    )
    # The longest text of each kind, since a later one takes an earlier one's place.
    sizes = dict(enumerate(range(shortest, most_tokens + 1, next_shortest - shortest), 1))
    by_width = {padded_width(tokens): words for words, tokens in sizes.items()}
    by_capacity = {capacity_for(tokens): words for words, tokens in sizes.items()}
    for words in by_width.values():
        yield _request(pipeline, words)
    writes = pipeline.config.predicts_next_token and not pipeline.config.decoding.refused
    for words in by_capacity.values() if writes else ():
        yield {"texts": "a", "pairs": _words(words), "max_new_tokens": 1}
