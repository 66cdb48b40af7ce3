"""How far a statement rests on its sources at all, and which of them it then cites."""

import numpy as np
from jaxtyping import Float

from jaxplain.inputs.rows import Item
from jaxplain.inputs.text.tokens import Encoded
from jaxplain.results.explanation import Citation

LEAST_SUPPORT = 0.2  # chosen by `python -m bench.citing choosing`
_LEAST_SHARE = 0.25  # of the best source's score
_MOST_CITATIONS = 3


def support(with_sources: Float[np.ndarray, " M"], without: Float[np.ndarray, " M"]) -> float:
    """From each token's log-probability: the share of the statement's surprise that the sources take away.

    A token that they make less likely counts for 0. Such losses come from wording, and would hide a copied fact.
    """
    return float(np.maximum(with_sources - without, 0).sum() / max(-without.sum(), 1e-6))


def citations(item: Item, text: Encoded, scores: Float[np.ndarray, "*layers sources"]) -> list[Citation]:
    """Of a statement that has support."""
    scores, found = np.atleast_2d(scores).sum(0), []
    for source in np.argsort(-scores, stable=True)[:_MOST_CITATIONS]:
        if scores[source] > 0 and scores[source] >= _LEAST_SHARE * scores.max():
            document = (text.documents or ())[text.source_stretches[source].document]
            (start, end), origin = text.source_spans[source], document.span[0]
            words = item.passage(document.sequence)[start:end]
            found.append(Citation(document.id, words, (start - origin, end - origin), float(scores[source])))
    return found
