"""What a method has to say about its own scores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

# A completeness error is large past this share of the change in the output, and past this absolute size.
_LARGE_SHARE, _LARGE_ERROR = 0.05, 0.01


class Diagnostics(NamedTuple):
    """Each has a number for every text, or is None where the method has no such thing."""

    dead: Any = None  # no relevance left the head
    rounding: Any = None  # the scores are within rounding error of 0
    change: Any = None  # in the output, from a baseline
    completeness_error: Any = None
    sums_to: Any = None  # what the scores should add up to
    merged: Any = None  # such scores come from several windows


class Diagnosed(NamedTuple):
    """What a formula returns in place of bare scores."""

    scores: Any
    diagnostics: Diagnostics = Diagnostics()

    def cautions(self, text: int) -> Iterator[str]:
        own = Diagnostics(*(0 if values is None else values[text] for values in self.diagnostics))
        if own.dead:
            yield (
                "all relevance is zero (the dead case), since no input of the head supports this output. "
                "Use a gradient method."
            )
        if own.completeness_error > max(_LARGE_SHARE * abs(own.change), _LARGE_ERROR):
            remedy = "Scores merged from windows do not sum to it." if own.merged else "Raise steps."
            yield f"the completeness error is over 5% of the change in the output. {remedy}"
        if own.rounding:
            yield (
                "the scores are mostly rounding error, since LayerNorm ignores the scale of this layer's "
                "states. Choose an earlier layer."
            )
        if not np.isfinite(self.scores[text]).all():
            yield "some scores are not finite. Check the model's weights, or use float32."
        elif not (self.scores[text].any() or own.dead):
            yield "all scores are zero, so they rank nothing. Try another method or target."
