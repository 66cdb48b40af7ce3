"""Made-up requests that between them need every program that a service's single requests do."""

from collections.abc import Iterator
from typing import Any

from jaxplain.basics.errors import JaxplainError
from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.tokens import length
from jaxplain.runtime.packing import padded_width
from jaxplain.runtime.prefix_tree import capacity_for
from jaxplain.tasks.generation.pipeline import GenerationPipeline
from jaxplain.tasks.pipeline import Pipeline

_QUESTION, _RESPONSE = "a", " a"


def _context(words: int) -> str:
    return " ".join(["a"] * words)


def requests_up_to(pipeline: Pipeline, most_tokens: int) -> Iterator[dict[str, Any]]:
    """Arguments of `explain`: a given response for each width of a row, and a written one for each size of cache."""
    if not isinstance(pipeline, GenerationPipeline):
        raise JaxplainError(
            f"warm_up is for a model that writes, unlike {pipeline.config.name}. Explain some usual texts instead."
        )
    if most_tokens > pipeline.max_length:
        raise JaxplainError(f"The model takes {pipeline.max_length:,} tokens at a time. Lower max_tokens.")
    shortest, next_shortest = (
        length(pipeline.encoder.prompt(Item(0, _QUESTION, _context(words), response=_RESPONSE)).tokens)
        for words in (1, 2)
    )
    # The longest context of each kind, since a later one takes an earlier one's place.
    sizes = dict(enumerate(range(shortest, most_tokens + 1, next_shortest - shortest), 1))
    by_width = {padded_width(tokens): words for words, tokens in sizes.items()}
    by_capacity = {capacity_for(tokens): words for words, tokens in sizes.items()}
    for words in by_width.values():
        yield {"texts": _QUESTION, "pairs": _context(words), "responses": _RESPONSE}
    for words in () if pipeline.config.decoding.refused else by_capacity.values():
        yield {"texts": _QUESTION, "pairs": _context(words), "max_new_tokens": 1}
